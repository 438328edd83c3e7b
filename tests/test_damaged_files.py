"""Saved models of every kind, damaged in every way: a clear error, within a memory cap.

The checksum catches accidents. Damage to the structure is written without one, as a hostile file
could be. MLPCORE_FUZZ multiplies the cases.
"""

import copy
import json
import os
import random
import warnings
from dataclasses import dataclass

import numpy as np
import pytest
from memory_kit import memory_below
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from table_kit import shop

import mlpcore as m
from mlpcore import container
from mlpcore.estimators import MLPClassifier, MLPRegressor
from mlpcore.layers import Expression

CASES = 40 * int(os.environ.get("MLPCORE_FUZZ", "1"))
MEMORY_CAP = 128 << 20  # recording a layer of the greatest width takes most of this
X = np.float32([[0, 1], [1, 0], [2, 2], [1, 2]])
TABLE, TARGET = shop(64)
ROWS = TABLE.to_numpy(object)
KINDS = ["network", "group", "ensemble", "recipe", "plain", "checkpoint"]
JUNK = [None, True, False, 0, 1, -1, 2.5, "", "text", [], [0], [[]], {}, {"layer": 1}, float("nan")]
ABSURD = [2**20, 2**31, 2**63, 10**400, 1e308, "x" * 100_000, [1] * 20_000]


@dataclass
class Mix(m.Layer):
    n_in: int
    n_out: int

    def init(self, rng):
        return {"weight": np.ones((self.n_out, self.n_in))}

    def forward(self, xp, weights, h):
        return xp.sin(h @ weights["weight"].T)


def network(seed=0):
    inner = [m.LayerNorm(4), m.Activation("gelu"), m.Dropout(0.25), m.Linear(4, 4, bias=False)]
    layers = [m.Embedding(3, 2, [0]), Mix(3, 4), m.BatchNorm(4), m.Residual(inner), m.Linear(4, 1)]
    imported = Expression("shift", 1, [["add", 0, "bias"], ["multiply", 1, 2.0]], {"bias": [1]})
    return m.Sequential([*layers, imported], seed=seed, compile=False)


def trained(epochs=2, **options):
    net, optimizer = network(), m.Adam(m.Cosine(0.1, 9))
    net.fit(X, X[:, :1], None, optimizer, epochs, validation=(X, X[:, :1]), patience=5, **options)
    return net


def write_original(kind, path):
    with warnings.catch_warnings(action="ignore"):
        match kind:
            case "network":
                trained().save(path)
            case "group":
                m.Group(a=trained(), b=m.MLP([2, 1], seed=0), rate=[1.0, 2.0]).save(path)
            case "ensemble":
                m.Ensemble([trained(), network(1)]).save(path)
            case "recipe":
                model = MLPRegressor(n_members=2, quantiles=[0.1, 0.9], random_state=0)
                model.fit(TABLE, TARGET).save(path, training_state=False)
            case "plain":
                model = MLPClassifier(hidden_layer_sizes=3, max_iter=2, random_state=0)
                model.fit(TABLE, np.array(["a", "b", "c"])[TARGET.astype(int) % 3]).save(path)
            case "checkpoint":
                trained(checkpoint=path)


def opened(kind, path):
    """A checkpoint is opened by training on from it."""
    if kind == "checkpoint":
        return trained(3, checkpoint=path)
    return m.load(path, code=[Mix], compile=False)


def answers(model):
    repr(model)
    if isinstance(model, m.Group):
        return [np.asarray(weight).tolist() for weight in model.state_dict().values()]
    if isinstance(model, MLPRegressor):
        return [model.predict(ROWS).tolist(), model.predict_quantiles(ROWS).tolist()]
    if isinstance(model, MLPClassifier):
        return [model.predict(ROWS).tolist(), model.predict_proba(ROWS).tolist()]
    return model(X).tolist()


class Saved:
    def __init__(self, kind, path):
        write_original(kind, path)
        self.kind, self.path, self.content = kind, path, path.read_bytes()
        with safe_open(path, "numpy") as file:
            self.header = json.loads(file.metadata()["mlpcore"])
        self.tensors = {name: array.copy() for name, array in load_file(path).items()}
        self.answers = answers(opened(kind, path))

    def outcome(self):
        """The answers of the model that is now in the file, or None if it is refused."""
        try:
            with memory_below(MEMORY_CAP):
                model = opened(self.kind, self.path)
        except ValueError as error:
            is_another_run = self.kind == "checkpoint" and "It is left as it was" in str(error)
            assert isinstance(error, m.FileFormatError) or is_another_run
            assert self.path.name in str(error) and len(str(error)) < 600
            return None
        with np.errstate(all="ignore"):
            return answers(model)

    def of_bytes(self, content):
        self.path.write_bytes(content)
        return self.outcome()

    def of_parts(self, text=None, tensors=None):
        metadata = {"mlpcore": text or json.dumps(self.header)}
        save_file(self.tensors if tensors is None else tensors, self.path, metadata)
        return self.outcome()

    def with_value(self, place, value):
        header = parent = copy.deepcopy(self.header)
        for key in place[:-1]:
            parent = parent[key]
        parent[place[-1]] = value
        return json.dumps(header)


@pytest.fixture(scope="module", params=KINDS)
def saved(request, tmp_path_factory):
    return Saved(request.param, tmp_path_factory.mktemp("damaged") / "model.safetensors")


def places(value, place=()):
    """Every place in a header, with its value. Two items stand for a long collection."""
    if place:
        yield place, value
    if isinstance(value, dict | list):
        keys = list(value) if isinstance(value, dict) else range(len(value))
        is_uniform = len(keys) > 7 and len({type(value[key]) for key in keys}) == 1
        for key in keys[:2] if is_uniform else keys:
            yield from places(value[key], (*place, key))


def sample(cases):
    return random.Random(0).sample(cases, min(CASES, len(cases)))


def test_without_a_checksum_it_opens_as_before(saved):
    assert saved.of_parts() == saved.answers


def test_cut_short_or_lengthened(saved):
    for length in sample(range(len(saved.content))):
        assert saved.of_bytes(saved.content[:length]) is None
    assert saved.of_bytes(saved.content + bytes(8)) is None


def test_flipped_bytes(saved):
    rng, header_end = random.Random(0), 8 + int.from_bytes(saved.content[:8], "little")
    for case in range(CASES):
        content = bytearray(saved.content)
        at = rng.randrange(header_end) if case % 3 else rng.randrange(header_end, len(content))
        content[at] ^= rng.choice([1 << rng.randrange(8), rng.randrange(1, 256)])
        # Padding and the checksum's own name can change without harm.
        assert saved.of_bytes(content) in (None, *[saved.answers] * (at < header_end)), at


def test_wrong_shapes_and_dtypes(saved):
    changes = [
        lambda a: a[None],
        lambda a: np.stack([a, a], axis=-1),
        lambda a: np.resize(a, a.size + 1),
        lambda a: np.resize(a, (1 << 14, 1)),
        lambda a: np.zeros((0, 1 << 40), a.dtype),
        lambda a: np.zeros((1 << 40, 0), a.dtype),
        *(lambda a, t=t: np.ones(a.shape, t) for t in ("f2", "u1", "i4", "?", "c8")),
    ]
    names = sorted(saved.tensors.keys() - {"rate"})  # a free parameter may have any shape
    if saved.kind == "checkpoint":  # a run brings its own code, and reads no probe
        names = [name for name in names if not name.startswith("probe")]
    for name, change in sample([(name, change) for name in names for change in changes]):
        changed = saved.tensors | {name: np.ascontiguousarray(change(saved.tensors[name]))}
        assert saved.of_parts(tensors=changed) is None, (name, changes.index(change))


def test_wrong_types_anywhere_in_the_header(saved):
    def is_other_type(new, old):
        numbers = {type(new), type(old)} == {int, float}
        return type(new) is not type(old) and not numbers and None not in (new, old)

    cases = [(p, new) for p, old in places(saved.header) for new in JUNK if is_other_type(new, old)]
    # An operand of an Expression's step may be a position, a number or a name.
    for place, new in sample([case for case in cases if case[0][-3:-2] != ("steps",)]):
        assert saved.of_parts(saved.with_value(place, new)) in (None, saved.answers), (place, new)


def test_absurd_values_anywhere_in_the_header(saved):
    """Some describe another model that is sound. That one must then run."""
    cases = [(place, new) for place, _ in places(saved.header) for new in JUNK + ABSURD]
    outcomes = [saved.of_parts(saved.with_value(place, new)) for place, new in sample(cases)]
    assert outcomes.count(None) > len(outcomes) / 2


@pytest.mark.parametrize("depth", [300, 900, 100_000])
def test_deep_nesting_anywhere_in_the_header(saved, depth):
    nests = (
        "[" * depth + "]" * depth,
        '[{"layer": "Residual", "layers": ' * depth + "[]" + "}]" * depth,
    )
    cases = [(place, nest) for place, _ in places(saved.header) for nest in nests]
    for place, nest in sample(cases)[: CASES // 10]:
        text = saved.with_value(place, "NEST").replace('"NEST"', nest)
        assert saved.of_parts(text) in (None, saved.answers), place


def test_a_layer_class_is_not_asked_for_weights_of_the_size_that_a_file_claims(tmp_path):
    saved = Saved("network", tmp_path / "model.safetensors")
    text = saved.with_value(("model", "layers", 1, "settings"), {"n_in": 10**4, "n_out": 10**4})
    assert saved.of_parts(text) is None


@pytest.mark.parametrize(("slot", "shape"), [("mean", (1, 1)), ("mean_weight", (3, 2))])
def test_optimizer_state_with_the_shape_of_another_slot(slot, shape, tmp_path):
    net, path = m.MLP([2, 3], compile=False), tmp_path / "net.safetensors"
    net.step(X, X[:, [0, 1, 0]], optimizer=m.Adam(0.1))
    net.save(path)
    contents = container.read(path)
    contents.tensors[f"0.weight/{slot}"] = np.ones(shape, np.float32)
    container.write(path, contents)
    with pytest.raises(ValueError, match=f"state '0.weight/{slot}' has shape .* damaged"):
        m.load(path, compile=False).step(X, X[:, [0, 1, 0]], optimizer=m.Adam(0.1))


def test_one_long_label_among_many_is_refused(tmp_path):
    saved = Saved("plain", tmp_path / "model.safetensors")
    labels = ["x" * 10**4, *map(str, range(10**4))]
    place = "estimator", "task", "classes", 0, "values"
    assert saved.of_parts(saved.with_value(place, labels)) is None
