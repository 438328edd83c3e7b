LOADING = """
import gc, llvmlite.binding as llvm
from mlpcore.backends.cpu import host, jit
target = host.target()
code = jit.assemble("", target)
gc.disable()
"""


def test_a_library_in_a_cycle_is_freed_whatever_the_collectors_order(run_python):
    source = """
create_context = llvm.create_context
# The library is then a generation older than its parts, and is finalized after them.
llvm.create_context = lambda: (gc.collect(0), create_context())[1]
for _ in range(20):
    library = jit.Library(code, target, [])
    library.cycle = library
    del library
    gc.collect()
print("alive")
"""
    assert run_python(LOADING + source) == "alive"


def test_the_collector_never_calls_llvm(run_python):
    """A fork would not wait for that call, and the child would find LLVM's lock held."""
    source = """
library, calls = jit.Library(code, target, []), []
library.cycle = library
llvm.ffi.register_lock_callback(lambda: calls.append(None), lambda: None)
del library
gc.collect()
print(len(calls))
"""
    assert run_python(LOADING + source) == "0"
