"""LLVM text to machine code, and machine code into this process."""

import weakref
from contextlib import ExitStack

import llvmlite.binding as llvm

from mlpcore.backends.cpu.host import Target
from mlpcore.backends.locks import fork_waits

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()

_loaded: dict["weakref.ref[Library]", ExitStack] = {}
_unused: list["weakref.ref[Library]"] = []


def _machine(target: Target) -> llvm.TargetMachine:
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=2, jit=True
    )


def assemble(text: str, target: Target) -> bytes:
    """An object file. The text is already vectorized and unrolled, so no optimizer runs."""
    with (
        fork_waits,
        llvm.create_context() as context,
        _machine(target) as machine,
        llvm.parse_assembly(text, context) as module,
    ):
        module.triple, module.data_layout = target.triple, str(machine.target_data)
        module.verify()
        return bytes(machine.emit_object(module))


class Library:
    """Loaded code, which stays in memory as long as this object does.

    The next load frees it. The collector would free LLVM's objects in any order, which crashes,
    and at moments that a fork does not wait for.
    """

    def __init__(self, code: bytes, target: Target, names: list[str]) -> None:
        parts = _loaded[weakref.ref(self, _unused.append)] = ExitStack()
        with fork_waits:
            while _unused:
                _loaded.pop(_unused.pop()).close()
            context = parts.enter_context(llvm.create_context())
            empty = parts.enter_context(llvm.parse_assembly("", context))
            engine = parts.enter_context(llvm.create_mcjit_compiler(empty, _machine(target)))
            engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            engine.finalize_object()
            self.addresses: list[int] = [engine.get_function_address(name) for name in names]
