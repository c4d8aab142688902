"""The kinds of module that users bring."""

import collections
import gc
import tempfile
import threading
import warnings

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn

import cnnviz as viz
from nets import chain, output_of, small_cnn, small_model, with_real_statistics

SHAPE = (3, 12, 12)


class Variant(nn.Module):
    """A conv and a linear layer, with whatever `forward` a test needs."""

    def __init__(self, forward):
        super().__init__()
        torch.manual_seed(0)
        self.conv, self.fc, self.run = nn.Conv2d(3, 6, 3), nn.Linear(6, 4), forward

    def logits(self, x):
        return self.fc(F.relu(self.conv(x)).mean((2, 3)))

    def forward(self, *args, **kwargs):
        return self.run(self, *args, **kwargs)


def frozen_trunk(net, x):
    with torch.no_grad():
        features = F.relu(net.conv(x)).mean((2, 3))
    return net.fc(features)


Pair = collections.namedtuple("Pair", "aux main")
FORWARDS = {
    "softmax": (lambda net, x: net.logits(x).softmax(1), {}),
    "log-softmax": (lambda net, x: F.log_softmax(net.logits(x), dim=1), {}),
    "log of softmax": (lambda net, x: torch.log(nn.Softmax(1)(net.logits(x))), {}),
    "sigmoid": (lambda net, x: torch.sigmoid(net.logits(x)).view(-1, 4), {}),
    "control flow": (lambda net, x: net.logits(x) if x.mean() > -9 else None, {}),
    "squeeze": (lambda net, x: net.logits(x).squeeze().log_softmax(1), {}),
    "one at a time": (lambda net, x: net.logits(x).view(1, 4), {}),
    "frozen trunk": (frozen_trunk, {}),
    "tuple": (lambda net, x: (net.conv(x), net.logits(x)), {}),
    "tuple, picked": (lambda net, x: (-net.logits(x), net.logits(x)), {"output": 1}),
    "named tuple": (lambda net, x: Pair(-net.logits(x), net.logits(x)), {"output": "main"}),
    "dict": (lambda net, x: {"z": -net.logits(x), "logits": net.logits(x), "loss": None}, {}),
    "second input": (
        lambda net, x, age: net.logits(x) + torch.cat([age, age], 1).view(len(x), 4) - 3,
        {"extra_inputs": [torch.full((1, 2), 3.0)]},
    ),
    "keyword input": (lambda net, x, *, on: net.logits(x) * on, {"extra_inputs": {"on": 1}}),
}


@pytest.mark.parametrize("classes", [[2], [0, 3]])
@pytest.mark.parametrize("kind", FORWARDS)
def test_class_climbs_the_logit(kind, classes):
    forward, options = FORWARDS[kind]
    module = Variant(forward)
    result = viz.maximize(viz.Model(module, SHAPE, **options), viz.Class(classes), steps=12)
    expected = module.logits(result.inputs)[range(len(classes)), classes]
    torch.testing.assert_close(result.scores, expected)
    assert (result.scores > result.scores_before + 0.01).all()


def test_ambiguous_outputs_are_listed():
    model = viz.Model(Variant(lambda net, x: {"a": net.logits(x), "b": net.logits(x)}), SHAPE)
    with pytest.raises(viz.Error, match=r"returns a, b.*--model-output"):
        viz.maximize(model, viz.Class(0))


def test_each_part_of_a_layers_output_has_a_name():
    inner = Variant(lambda net, x: (net.conv(x), -net.conv(x)))
    model = viz.Model(chain(block=inner), SHAPE)
    with pytest.raises(viz.Error, match=r"block\[0\], block\[1\]"):
        model.layer("block")
    result = viz.maximize(model, viz.Filter("block[1]", 2), steps=5)
    torch.testing.assert_close(result.scores, -inner.conv(result.inputs)[:, 2].mean((1, 2)))


@pytest.mark.parametrize(
    "shape", [(1, 28, 28), (3, 32, 48), (24, 56, 56), (2, 256), (3, 8, 16, 16)]
)
def test_any_input_shape(shape, tmp_path):
    conv = getattr(nn, f"Conv{len(shape) - 1}d")
    module = chain(a=conv(shape[0], 4, 3), relu=nn.ReLU(), b=conv(4, 4, 3), end=nn.ReLU())
    module.b.bias.data.zero_()
    for objective in (viz.Neuron("b", [0, 1]), viz.Filter("end", [0, 1])):
        result = viz.maximize(viz.Model(module, shape), objective, steps=20)
        assert result.inputs.shape == (2, *shape) and (result.scores > result.scores_before).all()
    result.save("out")
    assert np.array(Image.open("out/end-filter-1.png")).std() > 10
    is_picture = len(shape) == 3 and shape[0] in (1, 3)
    assert (tmp_path / "out/end-filter-1.npy").exists() != is_picture
    if not is_picture:
        np.testing.assert_array_equal(np.load("out/end-filter-1.npy"), result.inputs[1])


def test_an_array_keeps_its_own_units():
    module = chain(flat=nn.Flatten(), fc=nn.Linear(16, 1))
    space = viz.spaces.Array((2, 8), mean=10, std=5, value_range=(-50, 30))
    result = viz.maximize(viz.Model(module, space=space), viz.Class(0), raw=True)
    assert torch.equal(result.inputs.flatten(1), torch.where(module.fc.weight > 0, 30.0, -50.0))
    torch.testing.assert_close(result.scores, module((result.inputs - 10) / 5)[0])


def test_a_flattening_model_takes_other_sizes_only_before_its_linear_layer():
    model = viz.load("digits")
    assert viz.maximize(model, viz.Filter("conv2", 0), size=50, steps=2).inputs.shape[2:] == (
        50,
        50,
    )
    with pytest.raises(viz.Error, match="only takes its own size, 28x28"):
        viz.maximize(model, viz.Class(0), size=50)


def test_a_view_that_swallows_the_batch_is_caught():
    module = Variant(lambda net, x: net.fc(net.conv(x).view(-1, 100, 6).mean(1)))
    with pytest.raises(viz.Error, match="only takes its own size"):
        viz.maximize(viz.Model(module, SHAPE), viz.Class(0), size=22)


@pytest.mark.parametrize("factor", [1e-6, 1e3])
def test_the_scale_of_activations_does_not_change_the_picture(factor):
    module = small_cnn()
    usual = viz.maximize(viz.Model(module, SHAPE), viz.Filter("conv2", 1), steps=30)
    for weights in module.conv2.parameters():
        weights.data *= factor
    scaled = viz.maximize(viz.Model(module, SHAPE), viz.Filter("conv2", 1), steps=30)
    torch.testing.assert_close(scaled.scores / factor, usual.scores, rtol=0.05, atol=0)
    assert scaled.status == ["ok"] and scaled.inputs.std() > 0.15


@pytest.mark.parametrize(("mean", "std"), [(0, 1 / 255), (0.5, 0.5)])
def test_other_input_ranges(mean, std):
    module = small_cnn()
    result = viz.maximize(viz.Model(module, SHAPE, mean=mean, std=std), viz.Class(1), steps=30)
    torch.testing.assert_close(result.scores, module((result.inputs - mean) / std)[:, 1])
    assert result.inputs.std() > 0.1


def test_a_mean_measured_on_bytes_is_refused():
    with pytest.raises(viz.Error, match="divide both by 255"):
        small_model(mean=(123.7, 116.3, 103.5), std=58)


def legacy_weight_norm(module):
    with warnings.catch_warnings(action="ignore"):
        nn.utils.weight_norm(module.conv2)
    return module


def new_weight_norm(module):
    nn.utils.parametrizations.weight_norm(module.conv2)
    return module


def with_wrapped_part(module):
    module.conv2 = nn.DataParallel(module.conv2)
    return module


def with_a_lock(module):
    module.logger = {"lock": threading.Lock()}
    return module


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize(
    "dress",
    [
        *(nn.DataParallel, torch.compile, with_wrapped_part, with_a_lock),
        *(legacy_weight_norm, new_weight_norm, nn.Module.half, nn.Module.double),
    ],
)
def test_wrappers_and_precisions_make_no_difference(dress):
    result = viz.maximize(viz.Model(dress(small_cnn()), SHAPE), viz.Filter("conv2", 3), steps=9)
    expected = output_of(small_cnn(), "conv2", result.inputs)[:, 3].mean((1, 2))
    torch.testing.assert_close(result.scores, expected, atol=2e-3, rtol=0)
    assert result.scores > result.scores_before


def test_the_filter_axis_of_a_channels_last_layer():
    class Permuted(nn.Module):
        def forward(self, x):
            return x.permute(0, 2, 3, 1)

    module = chain(conv=nn.Conv2d(3, 10, 3), last=Permuted(), norm=nn.LayerNorm(10))
    result = viz.maximize(viz.Model(module, SHAPE), viz.Filter("norm", 4), steps=9)
    torch.testing.assert_close(result.scores, module(result.inputs)[..., 4].mean((1, 2)))


@pytest.mark.parametrize("fault", [lambda s: s * torch.inf, lambda s: (s * 1e4 + 1e4).exp()])
def test_an_overflow_is_never_a_success(fault):
    with pytest.raises(viz.Error, match="overflowed"):
        viz.maximize(small_model(), lambda seen: fault(seen["fc"][:, 0].abs()), steps=5)


@pytest.mark.parametrize("ending", [None, KeyboardInterrupt, ZeroDivisionError])
def test_a_model_in_training_is_left_exactly_as_it_was(ending):
    module, calls = small_cnn().train(), []
    module.conv1.requires_grad_(False)
    module.conv2.register_forward_hook(lambda *_: calls.append(1))
    module(torch.rand(4, *SHAPE)).sum().backward()

    def state():
        return (
            {name: value.tolist() for name, value in module.state_dict().items()},
            [
                (p.requires_grad, p.stride(), p.grad is None or p.grad.tolist())
                for p in module.parameters()
            ],
            [(part.training, len(part._forward_hooks)) for part in module.modules()],
            (torch.get_rng_state().tolist(), torch.is_grad_enabled(), len(calls)),
        )

    def progress(progress):
        if ending and progress.done == 3:
            raise ending

    before = state()
    with pytest.raises(ending) if ending else warnings.catch_warnings(action="error"):
        viz.maximize(viz.Model(module, SHAPE), viz.Class(0), steps=5, progress=progress)
    assert state() == before


def test_a_model_is_seen_as_it_now_stands():
    module = small_cnn()
    model = viz.Model(module, SHAPE)
    viz.maximize(model, viz.Class(0), steps=2)
    module.fc.bias.data += 100
    assert viz.maximize(model, viz.Class(0), steps=2).scores > 90


@pytest.mark.parametrize(
    "context", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")]
)
def test_the_callers_modes_make_no_difference(context):
    expected = viz.maximize(small_model(), viz.Direction("conv2", torch.ones(12)), steps=5).inputs
    with context():
        result = viz.maximize(small_model(), viz.Direction("conv2", torch.ones(12)), steps=5)
    assert torch.equal(result.inputs, expected)


def test_repeated_calls_leave_nothing_behind():
    model = small_model()

    def tensors_after(calls):
        for _ in range(calls):
            viz.maximize(model, viz.Neuron("conv2", 0), steps=1)
        gc.collect()
        return sum(issubclass(type(thing), torch.Tensor) for thing in gc.get_objects())

    assert tensors_after(2) == tensors_after(20)


def test_a_forward_that_raises_is_quoted_with_the_shape():
    model = viz.Model(with_real_statistics(small_cnn()), (1, 28, 28))
    with pytest.raises(viz.Error, match=r"shape 1x28x28.*to have 3 channels") as caught:
        viz.maximize(model, viz.Class(0))
    assert isinstance(caught.value.__cause__, RuntimeError)


PICTURE = torch.randint(256, SHAPE, generator=torch.Generator().manual_seed(0)) / 255
CALLS = {
    "invert": lambda model: viz.invert(model, PICTURE, model.layers[0].name, steps=3).scores,
    "trust": lambda model: viz.maximize(
        model, viz.Class(1), data=[PICTURE], steps=1, start=PICTURE
    ).trust[0]["real_score"],
    "kernels": lambda model: viz.kernels(model).weights,
    "activations": lambda model: viz.activations(model, PICTURE).predictions[0][1],
    "gradcam": lambda model: viz.attribute(model, PICTURE, 1).maps,
    "integrated": lambda model: viz.attribute(model, PICTURE, 1, method="integrated").maps,
    "exemplars": lambda model: (
        viz.exemplars(model, [PICTURE, 1 - PICTURE], viz.Class(1), synthetic=False).most[0][0].score
    ),
    "atlas": lambda model: (
        viz.atlas(model, tempfile.mkdtemp(dir="."), filters=[0, 1], steps=2).drawn
    ),
}


@pytest.mark.parametrize("call", CALLS)
def test_every_call_gives_the_same_however_the_model_is_written(call):
    expected = CALLS[call](viz.Model(Variant(Variant.logits), SHAPE))
    for kind, (forward, options) in FORWARDS.items():
        if (kind, call) not in {("sigmoid", "activations"), ("frozen trunk", "invert")}:
            actual = CALLS[call](viz.Model(Variant(forward), SHAPE, **options))
            torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-3, msg=kind)


@pytest.mark.parametrize("call", CALLS)
def test_every_call_leaves_the_model_and_the_random_state_alone(call):
    module = Variant(Variant.logits).half()
    model = viz.Model(nn.DataParallel(module), SHAPE)
    weights, state = module.conv.weight.clone(), torch.get_rng_state()
    with torch.inference_mode():
        CALLS[call](model)
    assert module.training and module.conv.weight.requires_grad and module.conv.weight.grad is None
    assert torch.equal(module.conv.weight, weights) and torch.equal(torch.get_rng_state(), state)
    assert not any(part._forward_hooks for part in module.modules())
