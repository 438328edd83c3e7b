"""A CPython built-in function, as LLVM, that takes an array through a plan and returns an array.

At one row, checking an array in Python and calling through ctypes would cost more than the network.
Anything but a plain, contiguous array of the right dtype and width gets None, and runs no kernel.
"""

from mlpcore.backends.cpu.ir import NULL, Function, Module, Value
from mlpcore.backends.cpu.threads import MOST_THREADS, OUT_OF_MEMORY, Record, word

# The function's `self` is an int64 array of these.
BINDING = (
    *("array_type", "descr", "none", "new_array", "pool", "plan", "frame", "frame_words"),
    *("in_width", "out_width", "in_slot", "out_slot", "rows_slot", "most_rows", "brief_rows"),
)
# The start of NumPy's PyArrayObject, after the object header: part of its stable binary interface.
_ARRAY = ("data", "nd", "dimensions", "strides", "base", "descr", "flags")
FIELDS_OFFSET = object.__basicsize__
_CONTIGUOUS_AND_ALIGNED = 0x101
_MOST_DIMENSIONS = 64
NEW_FROM_DESCR = 94  # the position of PyArray_NewFromDescr in NumPy's table of C functions


def _array(f: Function, pointer: Value) -> Record:
    return Record(f, f.offset(pointer, "i8", FIELDS_OFFSET), _ARRAY)


def define_entry(module: Module) -> None:
    f = Function(module, "ptr")
    bound, argument = (
        Record(f, _array(f, f.parameter("ptr")).address("data"), BINDING),
        f.parameter("ptr"),
    )

    def decline_if(condition: Value) -> None:
        none = bound.address("none")
        with f.when(condition):
            f.call("void", "Py_IncRef", none)
        f.return_if(condition, none)

    # An object's type is the last word of its header.
    type_ = f.load("i64", f.offset(argument, "i8", FIELDS_OFFSET - 8))
    decline_if(f.compare("ne", type_, bound["array_type"]))
    x = _array(f, argument)
    flags = f.binary("and", f.load("i32", x.at("flags")), _CONTIGUOUS_AND_ALIGNED)
    ndim = f.load("i32", x.at("nd"))
    decline_if(f.compare("ne", x["descr"], bound["descr"]))
    decline_if(f.compare("ne", flags, _CONTIGUOUS_AND_ALIGNED))
    decline_if(f.compare("ugt", f.binary("sub", ndim, 1), _MOST_DIMENSIONS - 1))
    last, dimensions = f.add(f.convert("zext", ndim, "i64"), -1), x.address("dimensions")
    decline_if(f.compare("ne", word(f, dimensions, last), bound["in_width"]))

    shape, rows = f.allocate("i64", _MOST_DIMENSIONS), [Value("i64", "1")]
    with f.loop(0, last, carried=rows) as axis:
        f.store(length := word(f, dimensions, axis), f.offset(shape, "i64", axis))
        rows[0] = f.binary("mul", rows[0], length)
    f.store(bound["out_width"], f.offset(shape, "i64", last))
    decline_if(f.compare("ugt", rows[0], bound["most_rows"]))
    f.call("void", "Py_IncRef", descr := bound.address("descr"))
    options = NULL, NULL, Value("i32", "0"), NULL
    new_array, array_type = bound.address("new_array"), bound.address("array_type")
    result = f.call("ptr", new_array, array_type, descr, ndim, shape, *options)
    f.return_if(f.compare("eq", result, NULL), NULL)

    # A frame of its own lets several threads call at once.
    frame = f.let("ptr", f"alloca i64, {bound['frame_words']}")
    with f.loop(0, bound["frame_words"]) as index:
        f.store(word(f, bound.address("frame"), index), f.offset(frame, "i64", index))
    given = {"in_slot": x["data"], "out_slot": _array(f, result)["data"], "rows_slot": rows[0]}
    for slot, value in given.items():
        f.store(value, f.offset(frame, "i64", bound[slot]))

    long, saved = f.compare("sgt", rows[0], bound["brief_rows"]), f.allocate("ptr")
    with f.when(long):
        f.store(f.call("ptr", "PyEval_SaveThread"), saved)
    plan = bound.address("pool"), bound.address("plan"), frame
    done = f.call("i64", "execute", *plan, NULL, 1, MOST_THREADS, declare=False)
    with f.when(long):
        f.call("void", "PyEval_RestoreThread", f.load("ptr", saved))
    f.return_if(f.compare("ne", done, OUT_OF_MEMORY), result)
    f.call("void", "Py_DecRef", result)
    f.finish(f.call("ptr", "PyErr_NoMemory"))
    module.define(f, "entry")
