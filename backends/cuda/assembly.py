"""Changes to the PTX that Triton writes for sm_90's products."""

import re

# After these, a thread or its block may have written shared memory since the last fence.
_UNFENCING = re.compile(r"st\.shared|stmatrix|cp\.async|\bbar\.|barrier|\bbra\b|^\$L__BB")
_REGISTER = re.compile(r"%\w+")
_SUMS = re.compile(r"wgmma\.mma_async\S* \{(.*?)\}")


def mended(ptx: str) -> str:
    return without_inner_waits(without_repeated_fences(with_safe_descriptors(ptx)))


def with_safe_descriptors(ptx: str) -> str:
    """Add offsets to the descriptors of sm_90's tiles in 32 bits, which has the same result.

    Triton 3.6 adds them in 64 bits. Then ptxas derives each descriptor from the last, and may
    drop a step: on an H100, the product then read the wrong part of shared memory.
    """
    descriptors = set(re.findall(r"%rd\d+", "".join(re.findall(r"wgmma\.mma_async.*", ptx))))

    def in_32_bits(addition: re.Match[str]) -> str:
        result, address, constant = addition.groups()
        layout, offset = divmod(int(constant) % 2**64, 2**32)
        if result not in descriptors or layout in (0, 2**32 - 1):
            return addition[0]
        low = f".reg .b32 low; cvt.u32.u64 low, {address}; add.s32 low, low, {offset};"
        return f"{{ {low} mov.b64 {result}, {{low, {layout}}}; }}"

    return re.sub(r"add\.s64\s+(%rd\d+), (%rd\d+), (-?\d+);", in_32_bits, ptx)


def without_repeated_fences(ptx: str) -> str:
    """Triton fences shared memory before each product, and each fence waits for all stores."""
    kept, is_fenced = [], False
    for line in ptx.splitlines(keepends=True):
        is_fence = "fence.proxy.async" in line
        if not (is_fence and is_fenced):
            kept.append(line)
        is_fenced = is_fence or (is_fenced and not _UNFENCING.search(line))
    return "".join(kept)


def without_inner_waits(ptx: str) -> str:
    """A product that adds to the sums of the last needs no wait, if nothing between touches them.

    Nor may it touch other sums, or operands that a product may still be reading.
    """
    watched = set(_REGISTER.findall(" ".join(_SUMS.findall(ptx))))
    lines, sums, wait = ptx.splitlines(keepends=True), "", None
    for position, line in enumerate(lines):
        code = line.partition("//")[0]
        if product := _SUMS.search(code):
            if wait is not None and product[1] == sums:
                lines[wait] = ""
            sums, wait = product[1], None
            watched.update(_REGISTER.findall(" ".join(re.findall(r"\{.*?\}", code))))
        elif "wgmma.wait_group.sync.aligned 0;" in code:
            wait = position
        elif _UNFENCING.search(code) or watched.intersection(_REGISTER.findall(code)):
            sums, wait = "", None
    return "".join(lines)
