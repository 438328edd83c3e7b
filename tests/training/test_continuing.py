import copy
import pickle

import numpy as np
import pytest
from training_kit import everything, small, through_a_file, values, weights

import mlpcore
from mlpcore import SGD, Adam, AdamW, Muon

X, Y = values()


CARRIERS = {
    "itself": lambda net, folder: net,
    "file": through_a_file,
    "pickle": lambda net, folder: pickle.loads(pickle.dumps(net)),
    "copy": lambda net, folder: net.copy(),
    "copy.copy": lambda net, folder: copy.copy(net),
}


@pytest.mark.parametrize("carrier", CARRIERS)
@pytest.mark.parametrize(
    "optimizer",
    [
        AdamW(mlpcore.OneCycle(0.02, 70), average=0.9),
        SGD(lambda step: 0.1 / (1 + step), momentum=0.9),
        Muon(mlpcore.Cosine(0.01, 70, warmup=5), clip=1),
    ],
    ids=lambda optimizer: type(optimizer).__name__,
)
def test_five_epochs_and_five_more_are_ten(optimizer, carrier, compile, tmp_path):
    whole, halves = (small(norm="batch", dropout=0.2, compile=compile) for _ in range(2))
    options = {"optimizer": optimizer, "batch_size": 7, "validation": 0.2}
    expected = whole.fit(X, Y, epochs=10, **options)
    first = halves.fit(X, Y, epochs=5, **options)
    halves = CARRIERS[carrier](halves, tmp_path)
    second = halves.fit(X, Y, epochs=5, **options)
    assert everything(halves) == everything(whole)
    assert first.loss + second.loss == expected.loss
    assert first.validation_loss + second.validation_loss == expected.validation_loss


def test_a_new_rate_continues_the_state():
    changed, scheduled = small(), small()
    for lr in (0.01, 0.002):
        changed.fit(X, Y, optimizer=Adam(lr), epochs=3)
    scheduled.fit(X, Y, optimizer=Adam(lambda step: 0.01 if step < 3 else 0.002), epochs=6)
    assert weights(changed) == weights(scheduled)


@pytest.mark.parametrize("between", [SGD(0.1, momentum=0.9), AdamW(), mlpcore.LBFGS()])
def test_another_kind_starts_afresh(between):
    net, fresh, optimizer = small(), small(), Adam(mlpcore.Warmup(0.01, 10))
    net.fit(X, Y, optimizer=optimizer, epochs=3)
    net.fit(X, Y, optimizer=between, epochs=3)
    fresh.load_state_dict(net.state_dict())
    for each in (net, fresh):
        each.fit(X, Y, optimizer=optimizer, epochs=3)
    assert everything(net)[0] == everything(fresh)[0]


def test_a_file_without_training_state_starts_afresh(tmp_path):
    net, fresh = small(), small()
    net.fit(X, Y, batch_size=7)
    net.save(tmp_path / "net.safetensors", training_state=False)
    fresh.load_state_dict(net.state_dict())
    assert everything(mlpcore.load(tmp_path / "net.safetensors")) == everything(fresh)


def test_loaded_weights_replace_the_hidden_ones_of_averaging():
    net, other, still = small(), small(seed=1), SGD(0, average=0.9)
    net.step(X, Y, optimizer=still)
    net.load_state_dict(other.state_dict())
    net.step(X, Y, optimizer=still)
    assert weights(net) == weights(other)


def test_training_a_copy_leaves_the_original():
    net = small()
    net.fit(X, Y)
    before, output = everything(net), net(X)
    net.copy().fit(X, Y)
    assert everything(net) == before
    np.testing.assert_array_equal(net(X), output)


def test_an_interrupted_change_of_optimizer_still_starts_afresh(monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    net = small()
    net.step(X, Y, optimizer=Adam())
    twin = net.copy()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("mlpcore.store.Store.replace", interrupt)
        net.step(X, Y, optimizer=AdamW())
    for each in (net, twin):
        each.step(X, Y, optimizer=AdamW())
    assert weights(net) == weights(twin)
