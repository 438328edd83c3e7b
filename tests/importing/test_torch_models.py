import copy
import threading
import warnings
from collections import OrderedDict

import numpy as np
import pytest
from import_kit import (
    answer,
    assert_matches,
    assert_saves_and_trains,
    generated_module,
    names,
    randomized,
    rows,
)

import mlpcore
from mlpcore import ConversionError, from_torch

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional
pytestmark = pytest.mark.filterwarnings("error::UserWarning")
X = rows(33, 6)


class Custom(nn.Module):
    """Some parts to write a forward with."""

    def __init__(self, forward):
        super().__init__()
        self.a, self.b, self.c = (nn.Linear(6, 6) for _ in range(3))
        self.wide, self.norm = nn.Linear(12, 2), nn.BatchNorm1d(6)
        self.gain, self.shift = nn.Parameter(torch.ones(6)), nn.Parameter(torch.ones(6))
        self.register_buffer("mean", torch.ones(6))
        self.register_buffer("table", torch.ones(6, 6))
        self.function = forward
        randomized(self)

    def forward(self, x):
        return self.function(self, x)


def checked(module, x=X, **options):
    net = from_torch(module, compile=False, **options)
    assert_matches(net, x, answer(module, x))
    return net


@pytest.mark.parametrize("seed", range(3))
def test_generated_modules_become_built_in_layers(seed):
    module, width, expected = generated_module(seed)
    net, x = from_torch(module), rows(33, width)
    assert names(net) == expected
    assert_matches(net, x, answer(module, x))


def test_it_is_the_network_that_would_be_built_here():
    """The same graph, so the same compiled code and speed."""
    hidden = [nn.Linear(6, 8), nn.BatchNorm1d(8), nn.GELU(), nn.Dropout(0.25)]
    net = from_torch(nn.Sequential(*hidden, nn.Linear(8, 2)))
    built = mlpcore.MLP([6, 8, 2], "gelu", "batch", dropout=0.25)
    for ours, theirs in zip(net._architecture().parts, built._architecture().parts, strict=True):
        assert ours.description == theirs.description
    assert str(net._architecture().forward) == str(built._architecture().forward)


def unusual_sequential():
    modules = [
        nn.Flatten(), nn.Linear(6, 8), nn.Identity(), nn.LeakyReLU(0.2, inplace=True),
        nn.BatchNorm1d(8, affine=False), nn.PReLU(8), nn.LayerNorm(8, bias=False), nn.ELU(0.3),
        nn.Linear(8, 8, bias=False), nn.PReLU(), nn.RMSNorm(8), nn.CELU(0.5), nn.BatchNorm1d(8),
        nn.LayerNorm(8, elementwise_affine=False), nn.Hardswish(), nn.Softplus(2, threshold=1),
        nn.Linear(8, 8), nn.RMSNorm(8, 1e-3, elementwise_affine=False), nn.Softsign(),
        nn.Hardtanh(-0.4, 0.5), nn.LogSigmoid(), nn.Tanhshrink(), nn.ReLU6(),
        nn.Linear(8, 4), nn.GLU(), nn.Softmin(1),
    ]  # fmt: skip
    return randomized(nn.Sequential(*modules))


def test_a_sequential_keeps_its_keys_and_trains_as_in_pytorch(tmp_path):
    module, x, y = unusual_sequential().double(), X.astype(float), rows(33, 2, dtype=float)
    module[4].num_batches_tracked += 50
    module[12].num_batches_tracked += 50
    net = checked(module, x)
    assert_saves_and_trains(net, x, tmp_path)
    optimizer = torch.optim.SGD(module.train().parameters(), lr=0.5)
    for _ in range(3):
        net.step(x, y, loss="mse", optimizer=mlpcore.SGD(0.5))
        optimizer.zero_grad()
        F.mse_loss(module(torch.tensor(x)), torch.tensor(y)).backward()
        optimizer.step()
    ours, theirs = net.state_dict(), module.state_dict()
    assert list(ours) == list(theirs)
    for key in ours:
        np.testing.assert_allclose(ours[key], theirs[key], rtol=1e-10, atol=1e-12, strict=True)


def by_hand_layer_norm(m, x):
    centered = x - x.mean(-1, keepdim=True)
    return m.gain * centered / (x.var(-1, unbiased=False, keepdim=True) + 1e-3).sqrt() + m.shift


def in_place(m, x):
    h = m.a(x)
    h.relu_()
    h += m.b(torch.tanh(h))
    return h.mul_(2)


def with_python(m, x):
    assert isinstance(x, torch.Tensor) and x.shape[-1] == 6
    return m.a(x.flatten(1) if x.dim() > 2 else x)


FORWARDS = {
    "functional": (
        lambda m, x: F.log_softmax(m.b(F.dropout(m.a(x).relu(), 0.1, m.training)), dim=1),
        ["Linear", "relu", "Dropout", "Linear", "log_softmax"],
    ),
    "views": (lambda m, x: m.a(x.float().view(x.size(0), 2, 3).reshape(-1, 6)), ["Linear"]),
    "by its length": (lambda m, x: m.a(x.view(len(x), -1)).view_as(x), ["Linear"]),
    "products": (lambda m, x: x @ m.a.weight.T + m.a.bias, ["Linear"]),
    "nested residuals": (
        lambda m, x: m.b((h := m.a(x)) + m.c(F.silu(h))) + x,
        ["Residual", "Linear", "Residual", "silu", "Linear", "Linear"],
    ),
    "swish by hand": (lambda m, x: (h := m.a(x)) * h.sigmoid(), ["Linear", "silu"]),
    "softmax, then log": (lambda m, x: m.a(x).softmax(-1).log(), ["Linear", "log_softmax"]),
    "layer norm by hand": (by_hand_layer_norm, ["LayerNorm"]),
    "rms norm by hand": (
        lambda m, x: x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * m.gain,
        ["RMSNorm"],
    ),
    "scaled": (lambda m, x: 2 * m.a((x - m.mean) / 3).tanh(), None),
    "in place": (in_place, ["Linear", "relu", "Residual", "tanh", "Linear", "multiply"]),
    "python": (with_python, ["Linear"]),
    "gated": (lambda m, x: m.c(F.silu(m.a(x)) * m.b(x)), ["Expression", "Linear"]),
    "projected shortcut": (lambda m, x: m.c(x) + m.norm(F.dropout(m.a(x), 0.1, m.training)), None),
    "joined": (lambda m, x: m.wide(torch.hstack([x, m.a(x)]))[:, 0], None),
    "fourier": (lambda m, x: m.wide(torch.cat([(h := x @ m.table).sin(), h.cos()], -1)), None),
    "dueling": (lambda m, x: m.a(x)[:, :1] + (h := m.b(x)) - h.mean(1, keepdim=True), None),
    "unit length": (lambda m, x: F.normalize(m.a(x)), None),
    "split": (lambda m, x: torch.sub(*m.a(x).split([3, 3], -1), alpha=2).clamp(max=1), None),
    "hard sigmoid": (lambda m, x: F.hardsigmoid(m.a(x)), ["Linear", "multiply, add, clip"]),
    "twin critics": (lambda m, x: torch.min(m.a(x), m.b(x)), ["linear, linear, minimum"]),
    "range": (lambda m, x: (h := m.a(x)).max(1)[0] - h.min(dim=-1).values, None),
    "stacked": (lambda m, x: torch.stack([(h := m.a(x))[:, 1], h[:, 0].exp()], dim=-1), None),
    "zeros": (lambda m, x: torch.where((h := m.a(x)) > 1, h, torch.zeros_like(h)), None),
    "ones": (lambda m, x: torch.ones_like(x) - m.a(x * (x != float(X[0, 0]))), None),
    "where": (lambda m, x: torch.where((h := m.a(x)) > 0, h, 0.1 - h.abs().sqrt()), None),
}


@pytest.mark.parametrize("case", FORWARDS)
def test_a_forward_of_its_own(case, tmp_path):
    forward, expected = FORWARDS[case]
    net = checked(Custom(forward))
    assert expected in (None, names(net))
    assert_saves_and_trains(net, X, tmp_path)


def test_an_expression_goes_on_to_onnx(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    module = unusual_sequential()
    from_torch(module).to_onnx(tmp_path / "net.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "net.onnx")
    found = session.run(None, {session.get_inputs()[0].name: X})[0]
    np.testing.assert_allclose(found, answer(module, X), atol=1e-5)


def test_buffers_and_detached_branches_do_not_learn():
    module = Custom(lambda m, x: m.a((x - m.mean) @ m.table) * m.b(x).detach() * m.gain)
    net = checked(module)
    before = net.state_dict()
    net.step(X, X, loss="mse", optimizer=mlpcore.SGD(0.1))
    after = net.state_dict()
    moved = [before[key] for key in before if not np.array_equal(before[key], after[key])]
    learned = module.a.weight, module.a.bias, module.gain
    for found, expected in zip(moved, learned, strict=True):
        np.testing.assert_array_equal(found, expected.detach())


def test_dropout_in_an_expression_drops_in_training_only():
    def forward(m, x):
        return torch.cat([F.dropout(x, 0.25, m.training), F.dropout(x, 0.25, m.training)], 1)

    net, x = checked(Custom(forward)), np.ones((2000, 6), np.float32)
    first, second = np.split(net.activations(x, training=True)[-1], 2, axis=1)
    np.testing.assert_allclose(np.unique(first), [0, 4 / 3])
    assert (first + second == 0).mean() == pytest.approx(0.25**2, abs=0.01)


def test_images_sequences_and_names():
    layers = OrderedDict(flat=nn.Flatten(), norm=nn.LayerNorm(6), out=nn.Linear(6, 2))
    images = checked(randomized(nn.Sequential(layers)), rows(9, 1, 2, 3), input_shape=(1, 2, 3))
    assert (images.n_in, names(images)) == (6, ["LayerNorm", "Linear"])
    module, x = Custom(lambda m, x: m.a(x).softmax(2)), rows(4, 7, 6)
    np.testing.assert_allclose(checked(module, x, input_shape=(7, 6))(x), answer(module, x), 1e-5)


def test_the_slopes_of_prelu_lie_along_the_channels():
    module = nn.PReLU(3)
    module.weight.data += torch.tensor([0, 1e-3, 2e-3])  # too close for the last guard to tell
    checked(module, rows(5, 3, 3), input_shape=(3, 3))


def test_a_module_may_refuse_one_row_or_split_many():
    def forward(m, x):
        assert len(x) > 1
        return m.a(x) if len(x) < 1000 else torch.cat([m.a(part) for part in x.split(1000)])

    checked(Custom(forward))


def test_the_source_is_left_as_it_was():
    def forward(m, x):
        m.last = m.norm(m.a(x))
        return F.dropout(m.last, 0.5, m.training)

    module = Custom(forward).train()
    module(torch.tensor(X))
    last, state = module.last, copy.deepcopy(module.state_dict())
    randomness = torch.get_rng_state()
    net = from_torch(module, compile=False)
    net.step(X, X, loss="mse", optimizer=mlpcore.SGD(0.1))
    assert (
        module.training and module.last is last and torch.equal(randomness, torch.get_rng_state())
    )
    torch.testing.assert_close(module.state_dict(), state, rtol=0, atol=0)


def test_a_closure_cannot_reach_the_source():
    """Its weights would come as constants that never learn, and its statistics would move."""
    module = Custom(lambda _, x: module.norm(x)).train()
    state = copy.deepcopy(module.state_dict())
    with pytest.raises(ConversionError, match=r"use of 'norm\..*' by a lambda"):
        from_torch(module)
    torch.testing.assert_close(module.state_dict(), state, rtol=0, atol=0)


def test_a_train_method_that_returns_nothing():
    class Forgetful(nn.Sequential):
        def train(self, mode=True):
            super().train(mode)

    assert names(from_torch(Forgetful(nn.Linear(6, 2), nn.Dropout()))) == ["Linear", "Dropout"]


def test_wrappers_are_seen_through_and_nothing_is_compiled():
    def backend(graph, inputs):
        raise AssertionError("compiling takes long, and needs a C compiler")

    module = Custom(lambda m, x: m.a(x).relu())
    for wrapped in nn.DataParallel(module), torch.compile(module, backend=backend):
        assert_matches(from_torch(wrapped), X, answer(module, X))


@pytest.mark.gpu
def test_a_module_on_a_card_comes_over_and_takes_its_tensors():
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    module = nn.Sequential(nn.Linear(6, 20), nn.BatchNorm1d(20), nn.GELU(), nn.Linear(20, 3)).eval()
    expected, x = answer(module, X), torch.as_tensor(X, dtype=torch.float32).cuda()
    for given in module.cuda(), nn.DataParallel(module):
        found = from_torch(given)(x)
        assert found.is_cuda and module[0].weight.is_cuda
        np.testing.assert_allclose(found.cpu(), expected, 1e-4, 1e-5)


@pytest.mark.parametrize("kind", ["float16", "bfloat16"])
def test_half_precision_weights_come_exactly(kind):
    module = nn.Linear(6, 3).to(getattr(torch, kind))
    weight = from_torch(module).state_dict()["0.weight"]
    np.testing.assert_array_equal(weight, module.weight.detach().float(), strict=True)


def test_a_subclass_is_converted_by_its_own_forward():
    class Doubled(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    assert names(checked(nn.Sequential(Doubled(6, 2)))) == ["Linear", "multiply"]


@pytest.mark.parametrize("key", [1, "value"])
def test_one_of_several_outputs(key):
    def forward(m, x):
        results = {"label": m.a(x).argmax(1), "none": None, "value": m.b(x)}
        return results if key == "value" else ([results["label"], None, x], results["value"])

    module = Custom(forward)
    assert_matches(from_torch(module, output=key), X, answer(module.b, X))
    with pytest.raises(ConversionError, match=rf"output= must pick .*{key}"):
        from_torch(module)


def tied():
    module = nn.Sequential(nn.Linear(6, 6), nn.Tanh(), nn.Linear(6, 6))
    module[2].weight = module[0].weight
    return module


class Reversed(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x.clone())
    backward = staticmethod(lambda _, gradient: -gradient)


def partly_frozen():
    return nn.Sequential(nn.Linear(6, 6).requires_grad_(False), nn.Linear(6, 2))


def old_weight_norm():
    with warnings.catch_warnings(action="ignore"):
        return nn.utils.weight_norm(nn.Linear(6, 2))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (tied, "weight is used more than once"),
        (lambda: Custom(lambda m, x: torch.no_grad()(m.a)(x)), "runs linear under no_grad"),
        (lambda: Custom(lambda m, x: Reversed.apply(m.a(x))), "a backward of its own"),
        (partly_frozen, "0.weight, 0.bias do not require gradients"),
        (old_weight_norm, "computes a weight from weight_g, weight_v"),
        (lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(6, 2)), "computes a weight"),
        (lambda: nn.Sequential(nn.Linear(6, 2), nn.AlphaDropout()), "left out of further training"),
        (lambda: nn.BatchNorm1d(6, momentum=0.01), "momentum"),
        (lambda: Custom(lambda m, x: x + torch.randn_like(x) if m.training else x), "randn_like"),
    ],
)
def test_what_would_train_differently_is_warned_of(make, message):
    with pytest.warns(UserWarning) as caught:
        checked(make().eval())
    assert message in str(caught[0].message)
    assert {each.filename for each in caught} == {__file__}


def through_a_view(m, x):
    h = m.a(x)
    h[:, :2].mul_(2)
    return h


def through_dropout(m, x):
    h = m.a(x)
    return F.dropout(h, 0.5, m.training).relu_() + h


def with_state(m, x):
    m.mean.add_(1)
    return x * m.mean


def in_autocast(m, x):
    with torch.autocast("cpu", enabled=False):
        return m.a(x)


def hooked(register):
    module = nn.Sequential(nn.Linear(6, 2))
    getattr(module[0], register)(lambda *_: None)
    return module


REFUSED = {
    r"hardshrink in module '1\.0'": nn.Sequential(nn.Linear(6, 2), nn.Sequential(nn.Hardshrink())),
    r"cumsum in forward \(.*test_torch_models.py:\d+\)": Custom(lambda m, x: x.cumsum(1)),
    r"softmax in .* axes \[0\] of shape \(rows, 6\)": Custom(lambda m, x: x.softmax(0)),
    r"mean in .* not along the 6 features": Custom(lambda m, x: x - x.mean()),
    r"relu in .* split rows": Custom(lambda m, x: x.view(-1, 3).relu()),
    r"slice in .* axes \[0\]": Custom(lambda m, x: x[:2]),
    r"mul in .* not by rows": Custom(lambda m, x: x.sum(1) * x.sum(1, keepdim=True)),
    r"div in .* number of rows": Custom(lambda m, x: x / x.shape[0]),
    r"depend on the number of rows": Custom(lambda m, x: x / len(x)),
    r"or depend on the number": Custom(lambda m, x: x if x.shape[0] == 1 else m.norm(x)),
    r"keep a state, or depend": Custom(lambda m, x: 2 * x if x.shape[0] > 1000 else x),
    r"on random rows": Custom(lambda m, x: 2 * x if len(x) > 1000 else x),
    r"the indices from max in": Custom(lambda m, x: x * x.max(1, keepdim=True)[1]),
    r"max in .* axes \[0\]": Custom(lambda m, x: x / x.max()),
    r"wrap_with_autocast in forward": Custom(in_autocast),
    r"copy.deepcopy refuses: .*lock": Custom(threading.Lock()),
    r"the Embedding '0'": nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 2)),
    r"to in .* not torch.int64": Custom(lambda m, x: x.long().float()),
    r"add in .* not torch.bool": Custom(lambda m, x: ((x > 0) + (x > -1)).float()),
    r"`.*x.sum\(\) > 0.*` .*cannot record": Custom(lambda m, x: x if x.sum() > 0 else -x),
    r"dropout in .* eval mode too": Custom(lambda m, x: F.dropout(x, 0.5)),
    r"randn in .* random": Custom(lambda m, x: x + torch.randn(6)),
    r"mul_ in .* writes to a view": Custom(through_a_view),
    r"relu_ in .* writes to a view": Custom(through_dropout),
    r"add_ in .* own state": Custom(with_state),
    r"does not give the module's answers": Custom(lambda m, x: x * next(m.numbers)),
    r"batch_norm in .* batch's statistics": nn.BatchNorm1d(6, track_running_stats=False),
    r"forward hook on module '0'": hooked("register_forward_hook"),
    r"forward pre hook on module '0'": hooked("register_forward_pre_hook"),
    r"backward hook on module '0'": hooked("register_full_backward_hook"),
    r"cannot find an input .*missing 1 required": nn.Bilinear(6, 6, 2),
    r"cannot find an input .*input_shape=": nn.ReLU(),
    r"not made from its input": Custom(lambda m, x: m.gain * 2),
}
REFUSED["does not give the module's answers"].numbers = iter(range(1, 99))


@pytest.mark.parametrize("message", REFUSED)
def test_refusals_name_the_operation_and_its_place(message):
    with pytest.raises(ConversionError, match=message):
        from_torch(REFUSED[message])


def test_weights_that_are_not_finite():
    module = nn.Sequential(nn.Linear(6, 2))
    module[0].bias.data[0] = torch.nan
    with pytest.raises(
        ConversionError, match="linear in module '0': its bias has values that are NaN"
    ):
        from_torch(module)


def test_the_callers_modes_do_not_matter():
    module = randomized(nn.Linear(6, 2))
    with torch.inference_mode(), torch.autocast("cpu"):
        net = from_torch(module)
    assert_matches(net, X, answer(module, X))


def test_what_is_no_module():
    with pytest.raises(TypeError, match="not OrderedDict: load a state_dict"):
        from_torch(nn.Linear(6, 2).state_dict())
