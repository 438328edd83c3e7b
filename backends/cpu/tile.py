"""A kernel's view of memory: the rows of its tile in each buffer."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from mlpcore.backends.cpu import ir
from mlpcore.backends.cpu.ir import Function, Int, Module, Value
from mlpcore.backends.cpu.layout import ColumnJob, Layout, blocking_of
from mlpcore.backends.graph.nodes import Axis, Node, Rows
from mlpcore.backends.graph.schedule import GRAIN, Job, Kernel

Operand = Node | Rows | tuple[Kernel, Node]
Mask = Value | None


@dataclass(frozen=True)
class _FirstLanes(Value):
    """A mask whose length is known."""

    count: int


def _plain_lanes(mask: Mask) -> int:
    """Its length if a shorter vector fits it, else 0. A load must wait for a masked store."""
    return mask.count if isinstance(mask, _FirstLanes) and mask.count.bit_count() == 1 else 0


def stored_type(dtype: str) -> str:
    return "i8" if dtype == "bool" else ir.SCALARS[dtype]


class Tile:
    """One kernel's function. It takes the tile's number, first row and rows, then `operands`."""

    def __init__(self, module: Module, layout: Layout, job: Job, kernel: Kernel) -> None:
        self.f = Function(module)
        self.layout, self.kernel, self.axis = layout, kernel, job.rows
        self.number = self.f.parameter("i64")
        self.start: Int = self.f.parameter("i64")
        self.rows: Int = self.f.parameter("i64")
        if isinstance(job.rows, int) and job.rows == 1:
            self.start, self.rows = 0, 1
        self.operands: dict[Operand, Value] = {}
        self.share: tuple[Int, Int] | None = None
        """In a `ColumnJob`, the bounds of the columns that come in place of the rows."""
        if isinstance(job, ColumnJob):
            self.share = self.start, self.f.add(self.start, self.rows)
            self.start, self.rows = 0, self.length(job.rows)
        self.blocking = blocking_of(kernel, layout.target)
        self.lanes = self.blocking.lanes

    def operand(self, key: Operand) -> Value:
        if key not in self.operands:
            self.operands[key] = self.f.parameter("i64" if isinstance(key, Rows) else "ptr")
        return self.operands[key]

    def length(self, axis: Axis) -> Int:
        return axis if isinstance(axis, int) else self.operand(axis)

    def anywhere(self, node: Node, row: Int, column: Int = 0) -> Value:
        """The address of an element, with rows counted from the start of its buffer."""
        f, type_ = self.f, stored_type(node.dtype)
        line = f.offset(self.operand(node), type_, f.times(row, self.layout.stride(node)))
        return f.offset(line, type_, column)

    def address(self, node: Node, row: Int, column: Int = 0) -> Value:
        """The address of an element, with rows counted from the start of the tile."""
        if node.op == "tile_product":
            row = self.f.add(self.f.times(self.number, node.args[0].width), row)
        elif node in self.layout.buffers:
            row = 0 if node.rows == 1 else self.f.add(self.start, row)
        return self.anywhere(node, self.f.over(row, GRAIN) if node.op == "partial" else row, column)

    def mask(self, count: Int) -> Mask:
        """The first `count` lanes, or None for all of them."""
        if isinstance(count, int):
            if count >= self.lanes:
                return None
            bits = ir.integers("i1", [i < count for i in range(self.lanes)])
            return _FirstLanes(bits.type, bits.text, max(0, count))
        limit = self.f.spread(self.f.convert("trunc", count, "i32"), self.lanes)
        return self.f.compare("slt", ir.integers("i32", range(self.lanes)), limit)

    def load(self, dtype: str, pointer: Value, mask: Mask = None) -> Value:
        """A vector. Lanes outside the mask are zero, and their memory is not touched."""
        f, type_ = self.f, ir.vector_type(self.lanes, stored_type(dtype))
        if mask is None:
            loaded = f.load(type_, pointer)
        elif count := _plain_lanes(mask):
            short = f.load(ir.vector_type(count, stored_type(dtype)), pointer)
            order = [min(lane, count) for lane in range(self.lanes)]
            loaded = f.shuffle(short, Value(short.type, "zeroinitializer"), order)
        else:
            name, zeros = f"llvm.masked.load.{ir.suffix(type_)}.p0", Value(type_, "zeroinitializer")
            loaded = f.call(type_, name, pointer, Value("i32", "1"), mask, zeros)
        return f.convert("trunc", loaded, ir.vector_type(self.lanes, ir.SCALARS[dtype]))

    def load_spread(self, dtype: str, pointer: Value) -> Value:
        f, item = self.f, self.f.load(stored_type(dtype), pointer)
        if dtype != "bool":
            return f.spread(item, self.lanes)
        # As a comparison of whole lanes, it meets other masks with no repacking before AVX-512.
        wide = f"i{self.layout.target.vector_bits // self.lanes}"
        spread = f.spread(f.convert("zext", item, wide), self.lanes)
        return f.compare("sgt", spread, ir.splat(self.lanes, wide, 0))

    def store(self, value: Value, pointer: Value, mask: Mask = None) -> None:
        if value.scalar == "i1":
            value = self.f.convert("zext", value, ir.vector_type(self.lanes, "i8"))
        if mask is None:
            self.f.store(value, pointer)
        elif count := _plain_lanes(mask):
            self.f.store(self.f.shuffle(value, value, range(count)), pointer)
        else:
            name = f"llvm.masked.store.{ir.suffix(value.type)}.p0"
            self.f.call("void", name, value, pointer, Value("i32", "1"), mask)

    def pieces(self, width: int, step: int) -> Iterator[tuple[Int, int]]:
        """The first column and width of each piece: a loop for whole ones, then the remainder."""
        whole = width - width % step
        if whole:
            with self.count(0, whole, step) as column:
                yield column, step
        if whole < width:
            yield whole, width - whole

    def columns(self, step: int) -> Iterator[tuple[Int, int]]:
        """The `pieces` of the kernel's width that are in this tile."""
        if self.share is None:
            yield from self.pieces(self.kernel.width, step)
            return
        f, (first, stop), remainder = self.f, self.share, self.kernel.width % step
        whole = self.kernel.width - remainder
        with f.loop(first, f.least(stop, whole), step) as column:
            yield column, step
        if remainder:
            with f.when(f.compare("sgt", stop, whole)):
                yield whole, remainder

    @contextmanager
    def count(self, start: Int, stop: Int, step: int = 1) -> Iterator[Int]:
        """A loop, unless it is known to run once."""
        if isinstance(start, int) and isinstance(stop, int) and start < stop <= start + step:
            yield start
        else:
            with self.f.loop(start, stop, step) as index:
                yield index
