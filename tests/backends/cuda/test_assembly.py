"""Changes to Triton's PTX keep every fence and wait that has a purpose."""

import pytest

from mlpcore.backends.cuda import assembly

FENCE, WAIT = "fence.proxy.async.shared::cta;\n", "wgmma.wait_group.sync.aligned 0;\n"
STOPS = ["st.shared.b32 [%r7], %r8;\n", "bar.sync 0;\n", "$L__BB0_2:\n", "@%p1 bra $L__BB0_2;\n"]
HARMLESS = "add.s32 %r10, %r11, 1; // not %r1\n"


def product(sums):
    return f"wgmma.mma_async.sync.aligned.m64n8k8 {{{sums}}}, {{%r5, %r6}}, %rd8, 1, 1, 1;\n"


def test_descriptors_are_offset_in_32_bits_and_other_additions_are_left_alone():
    first, second = 0x8000002000000002 - 2**64, 0x4000004000000100
    ptx = f"""add.s64 %rd7, %rd3, {first};
        add.s64 %rd8, %rd3, {second};
        add.s64 %rd70, %rd3, {second};
        wgmma.mma_async.sync.aligned.m64n64k8.f32.tf32.tf32 {{%r1}}, %rd7, %rd8, 0, 1, 1;"""
    mended = assembly.with_safe_descriptors(ptx).splitlines()
    assert mended[0].endswith(f"low, 2; mov.b64 %rd7, {{low, {0x80000020}}}; }}")
    assert mended[1].endswith(f"low, 256; mov.b64 %rd8, {{low, {0x40000040}}}; }}")
    assert mended[2:] == ptx.splitlines()[2:]


def test_a_fence_goes_only_if_nothing_can_have_been_written_since_the_last():
    assert assembly.mended(FENCE + HARMLESS + FENCE + FENCE) == FENCE + HARMLESS
    for between in STOPS:
        assert assembly.mended(FENCE + between + FENCE) == FENCE + between + FENCE


def test_products_into_the_same_sums_wait_only_at_the_end():
    first = product("%r1,%r2")
    found = assembly.mended(first + WAIT + HARMLESS + first + WAIT + first + WAIT)
    assert found == first + HARMLESS + first + first + WAIT


@pytest.mark.parametrize(
    "between",
    [
        *STOPS,
        "add.f32 %r9, %r2, %r9;\n",
        "mov.b32 %r9, %r4;\n",
        "mov.b32 %r6, 0;\n",
        product("%r3,%r4"),
    ],
)
def test_a_wait_stays_if_any_sums_may_be_needed(between):
    ptx = product("%r3, %r4") + product("%r1,%r2") + WAIT + between + product("%r1,%r2") + WAIT
    assert assembly.mended(ptx) == ptx
