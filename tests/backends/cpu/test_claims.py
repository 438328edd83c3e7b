"""Products claim what brief kernels write later."""

import numpy as np

import mlpcore
from mlpcore.backends.cpu import codegen, host
from mlpcore.backends.cpu.layout import Layout
from mlpcore.training.update import build_update


def claimed(widths, norm=None):
    """For each claim of a training step, the product's form and the value's operation and shape."""
    x = np.ones((8, widths[0]))
    problem = mlpcore.MLP(widths, norm=norm)._problem(x, "mse", None, None)
    task = problem.task(problem.dataset(x, np.ones((8, widths[-1]))))
    update = build_update(task, mlpcore.Adam())
    layout = Layout(codegen.plan(update.graph, update.in_place), frozenset(), host.target())
    assert all(n in layout.buffers for nodes in layout.claims.values() for n in nodes)
    return {(k.head.attr, n.op, n.width) for k, nodes in layout.claims.items() for n in nodes}


def test_an_update_claims_the_packed_copy_of_its_weight():
    assert {("tn", "panels", 200), ("tn", "panels", 300)} <= claimed([200, 300, 400, 2])


def test_a_product_claims_the_activation_that_follows_its_norm():
    assert ("nt", "maximum", 300) in claimed([200, 300, 400, 2], "batch")


def test_products_of_few_terms_claim_nothing():
    assert not claimed([20, 30, 40, 2], "batch")
