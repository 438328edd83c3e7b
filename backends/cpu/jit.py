"""LLVM text to machine code, and machine code into this process."""

import os
import threading

import llvmlite.binding as llvm

from mlpcore.backends.cpu.host import Target

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()

# A child forked in the middle of a compilation would inherit LLVM's locks, held for ever.
_in_llvm = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_in_llvm.acquire,
        after_in_parent=_in_llvm.release,
        after_in_child=_in_llvm._at_fork_reinit,  # type: ignore[attr-defined]
    )


def _machine(target: Target) -> llvm.TargetMachine:
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=2, jit=True
    )


def assemble(text: str, target: Target) -> bytes:
    """An object file. The text is already vectorized and unrolled, so no optimizer runs."""
    with (
        _in_llvm,
        llvm.create_context() as context,
        _machine(target) as machine,
        llvm.parse_assembly(text, context) as module,
    ):
        module.triple, module.data_layout = target.triple, str(machine.target_data)
        module.verify()
        return bytes(machine.emit_object(module))


class Library:
    """Loaded code, which stays in memory as long as this object does."""

    def __init__(self, code: bytes, target: Target, names: list[str]) -> None:
        with _in_llvm:
            context = llvm.create_context()
            empty = llvm.parse_assembly("", context)
            self._engine = llvm.create_mcjit_compiler(empty, _machine(target))
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            self._engine.finalize_object()
            self.addresses: list[int] = [self._engine.get_function_address(n) for n in names]

    def __del__(self) -> None:
        with _in_llvm:
            self.__dict__.clear()
