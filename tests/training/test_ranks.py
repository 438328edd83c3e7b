"""Several ranks learn what one process learns from the same batches, or all give one error."""

import pickle
from itertools import pairwise

import numpy as np
import pytest
import rank_cases as cases
from mpi_kit import run_ranks
from training_kit import distance, permutation

from mlpcore import SGD, Adam, Group
from mlpcore.backends.cpu.host import core_count
from mlpcore.randomness import order_keys


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """For each case, what each rank found. One job runs many, since starting takes longest."""
    found = {}
    for count in (2, 3):
        folder = tmp_path_factory.mktemp("ranks")
        job = run_ranks(count, cases.__file__, folder, cwd=folder, threads="")
        assert job.returncode == 0, job.stdout
        for path in sorted(folder.glob("rank *")):
            for name, result in pickle.loads(path.read_bytes()).items():
                found.setdefault(name, []).append(result)
    return found


def agreed(ranks):
    first, *others = ranks
    assert others
    for other in others:
        assert other["bits"] == first["bits"]
        assert other["history"].loss == first["history"].loss
        assert other["history"].validation_loss == first["history"].validation_loss
    return first


def assert_alike(ranks, expected, tolerance=1e-12):
    found = agreed(ranks)
    assert distance(found["weights"], expected["weights"]) < tolerance
    for losses in ("loss", "validation_loss"):
        ours, theirs = (getattr(each["history"], losses) for each in (found, expected))
        assert ours == pytest.approx(theirs, rel=tolerance)


def batch_order(shards, batch_size, joins_last_row):
    """The rows as the manual deals them into batches."""
    total = sum(map(len, shards))
    ends = [*range(0, total - joins_last_row, batch_size), total]

    def given(taken):
        left = total
        for shard in shards:
            yield (count := taken * len(shard) // left)
            taken, left = taken - count, left - len(shard)

    return np.concatenate(
        [
            shard[first:last]
            for start, stop in pairwise(ends)
            for shard, first, last in zip(shards, given(start), given(stop), strict=True)
        ]
    )


@pytest.mark.parametrize("name", cases.TRAINING)
def test_ranks_give_the_weights_of_one_process(results, name):
    case = cases.TRAINING[name]
    net = case.make()
    shards = [case.rows_of(rank) for rank in range(len(case.shards))]
    has_statistics = any("mean" in key for key in net.state_dict()) and name != "frozen"
    order = batch_order(shards, case.options.get("batch_size", 12), has_statistics)
    expected = cases.outcome(net, case.fit(net, order, shuffle=False))
    assert distance(expected["weights"], case.make().state_dict()) > 0.01
    assert_alike(results[name], expected, 2e-6 if name == "float32" else 1e-12)


def test_each_rank_shuffles_its_rows_anew_in_each_epoch(results):
    case = cases.TRAINING["compiled"]
    net = case.make()
    for epoch in range(2):
        shards = [
            np.asarray(rows)[permutation(len(rows), order_keys(0, epoch, rank, 1))]
            for rank, rows in enumerate(map(case.rows_of, range(2)))
        ]
        case.fit(net, batch_order(shards, 12, True), shuffle=False, epochs=1)
    assert distance(agreed(results["shuffled"])["weights"], net.state_dict()) < 1e-12


@pytest.mark.parametrize("name", ["early stopping", "validation on the batch", "rows"])
def test_options_see_the_rows_of_all_ranks(results, name):
    assert_alike(results[name], cases.OTHERS[name](None), 1e-10)


def test_sums_on_the_stand_in_for_a_card_go_through_the_host(results):
    held_out = [array[:9] for array in cases.HELD]
    expected = cases.fit(None, cases.network(norm="batch", dropout=0.25), validation=held_out)
    assert results["card"][0]["history"].device == "cuda:0"
    assert_alike(results["card"], expected, 1e-9)


def test_patience_runs_out_on_all_ranks(results):
    for rank in results["early stopping"]:
        assert len(rank["history"].loss) == rank["history"].best_epoch + 3 < 30


def test_a_large_validation_set_is_one_weighted_mean(results):
    (x, labels), weights = cases.HELD, cases.HELD_WEIGHTS
    logits = cases.wide()(x).astype(float)
    each = np.logaddexp.reduce(logits, axis=1) - logits[np.arange(len(x)), labels]
    found = agreed(results["validation in pieces"])["history"].validation_loss
    assert found == pytest.approx([np.average(each, weights=weights)], rel=1e-6)


def test_a_fraction_parts_each_ranks_rows(results):
    history = agreed(results["fraction"])["history"]
    whole = cases.fit(None, optimizer=SGD(0), epochs=1)["history"].loss[0]
    held = round(0.2 * 25) + round(0.2 * 36)
    both = (61 - held) * history.loss[0] + held * history.validation_loss[0]
    assert both == pytest.approx(61 * whole, rel=1e-12)


def test_shorter_entries_repeat_on_each_rank(results):
    model = Group(u=cases.network(activation="tanh"), nu=0.1)
    for batch in [0, 1, 2] * 2:
        own = np.arange(4 * batch, 4 * batch + 4)
        inside, edge = np.r_[own, own + 12], np.r_[own % 5, own % 5 + 5]
        data = {"inside": cases.X[inside], "edge": (cases.X[edge], cases.TARGETS[edge]), "share": 2}
        model.step(data, objective=cases.physics, optimizer=Adam())
    for rank in results["entries"]:
        assert distance(rank, model.state_dict()) < 1e-12


def test_all_take_the_weights_and_seed_of_rank_0(results):
    assert_alike(results["own seeds"], cases.fit(None, cases.network(seed=0, dropout=0.25)))
    assert len(agreed(results["no seeds"])["history"].loss) == 3


def test_one_rank_can_stop_all(results):
    assert_alike(results["callback"], cases.fit(None, epochs=2))
    stopped = agreed(results["stop"])
    assert stopped["bits"][1]["step"] == 3 and not stopped["history"].loss


def test_ctrl_c_on_one_rank_ends_all_after_the_step(results):
    expected = cases.fit(None, cases.network(norm="batch"), epochs=3, optimizer=SGD(0.1))
    assert distance(agreed(results["interrupted"])["weights"], expected["weights"]) < 1e-12


@pytest.mark.parametrize("name", ["Ctrl-C between steps", "error between steps"])
def test_a_step_that_never_began_is_not_counted(results, name):
    found, expected = agreed(results[name]), cases.fit(None, epochs=2, optimizer=SGD(0.1))
    assert found["bits"][1]["step"] == 2
    assert distance(found["weights"], expected["weights"]) < 1e-12


def test_a_communicator_may_hold_some_of_the_ranks_in_another_order(results):
    expected = cases.fit(None, cases.network(norm="batch"), optimizer=SGD(0.1))
    assert_alike(results["two of three"], expected)


def test_a_single_rank_trains_as_without_comm(results):
    assert agreed(results["by itself"])["bits"] == cases.fit(None, batch_size=9)["bits"]


def test_ranks_share_the_cores_while_they_train(results):
    assert results["threads"] == [[max(1, core_count() // 2), core_count()]] * 2


@pytest.mark.parametrize("name", cases.ERRORS)
def test_every_rank_gets_the_error(results, name):
    _, kind, words = cases.ERRORS[name]
    assert len(results[name]) == 2
    for error in results[name]:
        assert isinstance(error, kind) and words in str(error), repr(error)


def test_an_error_from_elsewhere_names_its_rank(results):
    assert str(results["NaN"][0]).startswith("rank 1 failed with ValueError: x has nan in row 0")
