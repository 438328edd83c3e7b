"""A large result's memory is used again, but never while any part of it is held."""

import numpy as np
import pytest

import mlpcore
from mlpcore.backends.cpu import results

X = np.random.default_rng(0).standard_normal((3000, 3), np.float32)


@pytest.fixture
def net(monkeypatch):
    monkeypatch.setattr(results, "LEAST_BYTES", 1 << 20)
    results._blocks.clear()
    yield mlpcore.MLP([3, 1001], device="cpu", seed=0)
    results._blocks.clear()


def test_a_loop_takes_turns_with_two_blocks(net):
    addresses = set()
    for scale in range(6):
        y = net(scale * X)
        addresses.add(y.ctypes.data)
        np.testing.assert_allclose(y, net.eager(scale * X), 1e-5, 1e-5, strict=True)
    assert addresses == {block.ctypes.data for block, _ in results._blocks}


@pytest.mark.parametrize("part", [lambda y: y, lambda y: y[5:, ::2].T[7], memoryview])
def test_what_is_held_never_changes(net, part):
    held = part(net(X))
    before = np.array(held)
    for _ in range(3):
        net(-X)
    np.testing.assert_array_equal(held, before)


def test_a_dropped_block_serves_only_results_of_about_its_size(net):
    first = net(X).ctypes.data
    assert net(X[:2500]).ctypes.data == first
    assert first not in (net(X[:1100]).ctypes.data, net(np.tile(X, (2, 1))).ctypes.data)
