"""docs/reference.md has every public name, with the signature that it really has."""

import inspect
from pathlib import Path

import pytest

import mlpcore
from mlpcore import estimators

REFERENCE = (Path(__file__).parent.parent / "docs" / "reference.md").read_text("utf-8")


def entry(name, value):
    is_error = isinstance(value, type) and issubclass(value, Exception)
    if is_error or not callable(value):
        return f"{name}`"
    signature = inspect.signature(value)
    plain = [
        p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"
    ]
    listed = signature.replace(parameters=plain, return_annotation=signature.empty)
    return f"{name}{listed}`".replace("'", '"')


def entries():
    for module in (mlpcore, mlpcore.formulas):
        yield from ((name, getattr(module, name)) for name in module.__all__ if name != "History")
    for owner in (mlpcore.Sequential, mlpcore.Ensemble):
        names = (name for name in dir(owner) if name[0] != "_" and name not in ("count", "index"))
        yield from ((name, getattr(owner, name)) for name in names)


@pytest.mark.parametrize(
    ("name", "value"), list(entries()), ids=lambda x: x if isinstance(x, str) else ""
)
def test_each_name_is_there_with_its_signature(name, value):
    assert entry(name, value) in REFERENCE


def test_history_and_the_estimators_are_there():
    names = ["History", *vars(mlpcore.History()), *estimators.__all__]
    assert [name for name in names if f"{name}`" not in REFERENCE] == []
