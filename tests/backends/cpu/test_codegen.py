"""Code for processors other than this one."""

from dataclasses import replace

import llvmlite.binding as llvm
import pytest
from textbook import assert_matches, forward, generated

from mlpcore.backends.cpu import entry, host, jit, threads
from mlpcore.backends.cpu.codegen import generate
from mlpcore.backends.cpu.ir import Module

ELF_AARCH64 = 183


@pytest.fixture(scope="module")
def arm():
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    chip = {"triple": "aarch64-unknown-linux-gnu", "cpu": "neoverse-n1", "features": ""}
    return replace(host.target(), **chip, vector_bits=128, registers=32)


@pytest.mark.parametrize("seed", range(8))
def test_networks_assemble_for_aarch64(seed, arm):
    text, _ = generate(generated(seed)[1]._architecture().forward, frozenset(), frozenset(), arm)
    assert jit.assemble(text, arm)[18] == ELF_AARCH64


def test_the_runtime_assembles_for_aarch64(arm):
    threads.define_pool(module := Module(), arm)
    entry.define_entry(module)
    assert jit.assemble(str(module), arm)[18] == ELF_AARCH64


@pytest.mark.parametrize("processor", ["sse2"], indirect=True)
@pytest.mark.parametrize("seed", range(8))
def test_networks_run_on_sse2(seed, processor):
    layers, net, draw = generated(seed)
    x = draw(31)
    assert_matches(net(x), forward(layers, net.state_dict(), x))
