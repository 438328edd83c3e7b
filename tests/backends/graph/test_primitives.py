"""Every primitive has its rule in every table."""

from mlpcore.backends.cpu import arithmetic, codegen, expansions
from mlpcore.backends.graph import gradients, interpreter
from mlpcore.backends.graph import primitives as prim


def test_the_interpreter_has_every_primitive():
    assert interpreter.RULES.keys() == prim.PRIMITIVES - {"input"}


def test_every_operation_has_a_derivative():
    assert {*gradients.RULES, *gradients.FLAT} >= prim.PRIMITIVES - prim.GIVEN - prim.IMPLICIT


def test_the_cpu_has_every_operation():
    elementwise = {*arithmetic.RULES, *expansions.EXPANSIONS}
    its_own = {"fma", "reinterpret", "scale"}
    assert elementwise - its_own == prim.ELEMENTWISE - {"stop_gradient"}
    assert codegen.WRITERS.keys() >= prim.MOVES | {"matmul"}


def test_a_product_with_equal_rows_is_worked_out_for_one():
    row, weight = prim.input_("row", (1, 2), "float32"), prim.input_("w", (5, 2), "float32")
    product = prim.matmul("nt", prim.broadcast(row, (7, 2)), weight)
    assert product is prim.broadcast(prim.matmul("nt", row, weight), (7, 5))
