import os
import signal
import subprocess
import sys
import time
from functools import partial

import numpy as np
import pytest
from training_kit import everything, small, values

import mlpcore
from mlpcore import Adam
from mlpcore.training.identity import described

X, Y = values()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


def stop_at(epoch):
    return lambda history: len(history.loss) == epoch


SCRIPT = """
import sys
import numpy as np
import mlpcore
from mlpcore.training import checkpoint, trainer

checkpoint._PATIENCE, trainer._MOST_STEPS = 0, 3  # a save after every three steps
announced = []

def announce(history):
    print(flush=True)
    announced.append(history)
    if len(announced) == 8:
        sys.stdin.read()  # a run that is to be killed waits here, however late that comes
        checkpoint._PATIENCE = 1

x = np.random.default_rng(0).standard_normal((400, 4))
net = mlpcore.MLP([4, 8, 3], norm="batch", dropout=0.2, seed=0)
optimizer = mlpcore.AdamW(mlpcore.OneCycle(0.02, 2000), average=0.9)
history = net.fit(
    x, np.sin(x[:, :3]), optimizer=optimizer, epochs=50, batch_size=8, validation=0.2,
    patience=50, checkpoint=sys.argv[2] if sys.argv[2:] else None, callback=announce,
)
net.save(sys.argv[1])
print(history.loss, history.validation_loss)
"""


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_a_run_killed_at_random_moments_ends_like_an_unbroken_one(tmp_path, path):
    command = [sys.executable, "-c", SCRIPT]
    whole = subprocess.check_output([*command, tmp_path / "whole"], input=b"")
    command += [tmp_path / "resumed", path]
    for pause in np.random.default_rng(0).uniform(0, 0.02, 5):
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            process.stdout.readline(), process.stdout.readline()  # so an epoch has been saved
            time.sleep(pause)
            process.kill()
        assert process.returncode == -signal.SIGKILL
    resumed = subprocess.check_output(command, input=b"")
    assert resumed.strip() == whole.strip()
    assert len(resumed) < len(whole)  # it had fewer epochs left to announce
    assert everything(mlpcore.load(tmp_path / "resumed")) == everything(
        mlpcore.load(tmp_path / "whole")
    )


@pytest.mark.parametrize("resumer", ["same object", "built again", "loaded"])
@pytest.mark.parametrize("seed", [0, None])
def test_a_stopped_run_goes_on_to_the_total_of_epochs(resumer, seed, path):
    net, options = small(seed=seed), {"batch_size": 7, "validation": 0.2}
    whole = net.copy()
    expected = whole.fit(X, Y, **options)
    net.fit(X, Y, checkpoint=path, callback=stop_at(3), **options)
    for epochs in (6, 10, 10):
        net = {"built again": small(seed=seed), "loaded": mlpcore.load(path)}.get(resumer, net)
        history = net.fit(X, Y, epochs=epochs, checkpoint=path, **options)
    assert history.loss == expected.loss
    assert everything(net) == everything(whole)


def test_a_run_that_lost_patience_stays_finished(path):
    options = {"validation": (X, small()(X)), "patience": 2, "checkpoint": path}
    first, second = small(), small()
    assert len(first.fit(X, Y, **options).loss) == len(second.fit(X, Y, **options).loss) == 3
    assert everything(first) == everything(second)


def test_an_iterable_resumes(path):
    batches, whole, net = [(X[:30], Y[:30]), (X[30:], Y[30:])], small(), small()
    whole.fit(batches, epochs=4)
    small().fit(batches, epochs=2, checkpoint=path)
    net.fit(batches, epochs=4, checkpoint=path)
    assert everything(net) == everything(whole)


def given(source, seed):
    net = small(seed=seed)
    net.load_state_dict(source.state_dict())
    return net


@pytest.mark.parametrize(
    ("net", "change", "other"),
    [
        (mlpcore.MLP([4, 9, 3], seed=0), {}, "network"),
        (small(activation="tanh"), {}, "network"),
        (small(dtype="float64"), {}, "network"),
        (small(seed=1), {}, "seed"),
        (given(small(seed=1), seed=0), {}, "set of starting weights"),
        (small(), {"optimizer": mlpcore.SGD()}, "optimizer"),
        (small(), {"optimizer": Adam(0.5)}, "optimizer"),
        (small(), {"optimizer": Adam(mlpcore.Cosine(1e-3, 9))}, "optimizer"),
        (small(), {"x": X[::-1]}, "data set"),
        (small(), {"y": Y + (np.arange(60) == 59)[:, None]}, "data set"),
        (small(), {"sample_weight": np.arange(60)}, "data set"),
        (small(), {"validation": 0.2}, "validation set"),
        (small(), {"train": "0"}, "choice of weights"),
        (small(), {"batch_size": 5}, "batch_size"),
        (small(), {"loss": "mae"}, "loss"),
    ],
)
def test_another_runs_checkpoint_is_refused_and_kept(net, change, other, path):
    small().fit(X, Y, epochs=1, checkpoint=path)
    content, before = path.read_bytes(), everything(net)
    with pytest.raises(ValueError, match=f"made with another {other}.*left as it was"):
        net.fit(**{"x": X, "y": Y} | change, checkpoint=path)
    assert (path.read_bytes(), everything(net)) == (content, before)


ADAM = "'mean_rate': 0.5, 'square_rate': 0.25, 'eps': 1e-08"


@pytest.mark.parametrize(
    ("optimizer", "text"),
    [
        (mlpcore.SGD(0.1), "('SGD', None, {'lr': 0.1}, False)"),
        (mlpcore.SGD(0.1, 0.9, nesterov=True), "('SGD', None, {'lr': 0.1, 'momentum': 0.9}, True)"),
        (Adam(0.1, (0.5, 0.75)), f"('Adam', None, {{'lr': 0.1, {ADAM}}}, None)"),
        (
            mlpcore.Muon(0.1, (0.5, 0.75), weight_decay=0),
            f"('Muon', None, {{'lr': 0.1, {ADAM}, 'momentum': 0.95}}, True)",
        ),
    ],
)
def test_an_optimizer_is_described_as_in_the_checkpoints_that_users_have(optimizer, text):
    assert described(optimizer) == text


def test_fine_tuning_resumes_only_from_the_same_pretrained_weights(path):
    given(small(seed=1), seed=None).fit(X, Y, epochs=1, checkpoint=path)
    with pytest.raises(ValueError, match="another set of starting weights"):
        given(small(seed=2), seed=None).fit(X, Y, checkpoint=path)
    assert len(given(small(seed=1), seed=None).fit(X, Y, checkpoint=path).loss) == 10


@pytest.mark.parametrize(
    ("write", "message"),
    [(small().save, "a model, not a checkpoint"), (lambda p: p.write_text("notes"), "damaged")],
)
def test_another_kind_of_file_is_refused_and_kept(write, message, path):
    write(path)
    content = path.read_bytes()
    with pytest.raises(ValueError, match=message):
        small().fit(X, Y, checkpoint=path)
    assert path.read_bytes() == content


def test_an_unwritable_path_fails_before_training(path):
    net = small()
    with pytest.raises(FileNotFoundError):
        net.fit(X, Y, checkpoint=path / "inside")
    assert everything(net) == everything(small())


def test_a_refused_call_leaves_no_checkpoint_behind(path):
    with pytest.raises(ValueError, match="batch_size of at least 2"):
        small(norm="batch").fit(X, Y, batch_size=1, checkpoint=path)
    assert not path.exists()


def pretrained(epochs):
    net = small()
    net.fit(X, -Y, epochs=epochs)
    return net


def test_a_network_of_the_same_seed_that_was_trained_elsewhere_is_not_overwritten(path):
    pretrained(1).fit(X, Y, epochs=1, checkpoint=path)
    net = pretrained(5)
    with pytest.raises(ValueError, match="another set of starting weights"):
        net.fit(X, Y, checkpoint=path)
    assert everything(net) == everything(pretrained(5))
    assert len(pretrained(1).fit(X, Y, checkpoint=path).loss) == 10


def test_training_since_the_checkpoint_is_not_undone(path):
    net = small()
    net.fit(X, Y, epochs=1, checkpoint=path)
    net.fit(X, Y)
    with pytest.raises(ValueError, match="another set of starting weights"):
        net.fit(X, Y, checkpoint=path)


def test_other_frozen_weights_are_refused(path):
    small().fit(X, Y, epochs=1, train="2", checkpoint=path)
    net = small()
    net.load_state_dict({"0.bias": np.ones(8)}, strict=False)
    with pytest.raises(ValueError, match="another set of starting weights"):
        net.fit(X, Y, train="2", checkpoint=path)


def test_a_network_that_ctrl_c_left_ahead_of_its_file_resumes(path, monkeypatch):
    def interrupt(history):
        raise KeyboardInterrupt

    monkeypatch.setattr("mlpcore.training.checkpoint._PATIENCE", 1e9)
    net, whole = small(), small()
    whole.fit(X, Y)
    with pytest.raises(KeyboardInterrupt):
        net.fit(X, Y, checkpoint=path, callback=interrupt)
    for resumer in (net.copy(), net):
        resumer.fit(X, Y, checkpoint=path)
        assert everything(resumer) == everything(whole)


def test_a_network_that_went_back_to_its_best_weights_resumes(path):
    net, options = small(), {"validation": (X, small()(X)), "patience": 9, "checkpoint": path}
    assert net.fit(X, Y, epochs=3, **options).best_epoch == 0
    assert len(net.fit(X, Y, epochs=5, **options).loss) == 5


@pytest.mark.parametrize(
    "change",
    [{"loss": partial(mlpcore.formulas.cross_entropy, smoothing=0.1)}, {"class_weight": [1, 2, 3]}],
)
def test_the_settings_of_a_loss_on_an_iterable_are_compared(change, path):
    batches, options = [(X, Y.argmax(axis=1))], {"loss": "cross_entropy", "checkpoint": path}
    small().fit(batches, epochs=1, **options | change)
    with pytest.raises(ValueError, match="another loss"):
        small().fit(batches, **options)
    assert len(small().fit(batches, **options | change).loss) == 10
