"""LLVM text to machine code, and machine code into this process."""

import llvmlite.binding as llvm

from mlpcore.backends.cpu.host import Target
from mlpcore.backends.locks import fork_waits

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()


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
    """Loaded code, which stays in memory as long as this object does."""

    def __init__(self, code: bytes, target: Target, names: list[str]) -> None:
        with fork_waits:
            context = llvm.create_context()
            empty = llvm.parse_assembly("", context)
            self._engine = llvm.create_mcjit_compiler(empty, _machine(target))
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            self._engine.finalize_object()
            self.addresses: list[int] = [self._engine.get_function_address(n) for n in names]

    def __del__(self) -> None:
        with fork_waits:
            self.__dict__.clear()
