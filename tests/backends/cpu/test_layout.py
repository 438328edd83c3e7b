import itertools

import pytest
from textbook import generated

import mlpcore
from mlpcore.backends.cpu import host
from mlpcore.backends.cpu.codegen import plan
from mlpcore.backends.cpu.layout import Layout, itemsize, padded_stride
from mlpcore.backends.graph.nodes import Rows


def laid_out(net):
    planned = plan(net._architecture().forward)
    return planned, Layout(planned, frozenset(), host.target())


def test_padded_rows_start_on_cache_lines_and_avoid_powers_of_two():
    strides = [padded_stride(width, "float32") for width in (1, 4, 5, 17, 128, 1024)]
    assert strides == [1, 4, 16, 32, 144, 1040]


@pytest.mark.parametrize("seed", range(20))
def test_inference_keeps_only_its_input_and_output_for_every_row(seed):
    _, layout = laid_out(generated(seed)[1])
    assert {b.name for b in layout.buffers.values() if isinstance(b.rows, Rows)} == {"x", "y"}


@pytest.mark.parametrize("seed", range(20))
def test_values_in_use_together_lie_apart_and_inside_the_scratch(seed):
    planned, layout = laid_out(generated(seed)[1])
    for job, kernel in planned.kernels():
        tiling = layout.tilings[job]
        spans = sorted(
            (layout.offsets[n], tiling.rows * layout.stride(n) * itemsize(n.dtype))
            for n in {*kernel.reads(), *kernel.stores} - layout.buffers.keys()
        )
        for (start, size), (following, _) in itertools.pairwise(
            [*spans, (tiling.scratch_bytes, 0)]
        ):
            assert start + size <= following


def test_depth_needs_no_more_scratch_for_a_row():
    def scratch(depth):
        _, layout = laid_out(mlpcore.MLP([64] * depth))
        return max(tiling.scratch_bytes // tiling.rows for tiling in layout.tilings.values())

    assert scratch(40) == scratch(5)
