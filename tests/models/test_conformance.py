"""Every model of the menagerie, against plain torch."""

import types

import pytest
import torch
import torch.nn.functional as F
from pytorch_grad_cam import GradCAM
from torch import nn

import cnnviz as viz
from cnnviz.models import trunk
from cnnviz.models.placement import over_input
from menagerie import CASES


def state_of(module):
    parts = list(module.modules())
    return (
        [each.double().sum().item() for each in module.state_dict().values()],
        [(each.requires_grad, each.grad is None, each.dtype) for each in module.parameters()],
        [(part.training, [*part._forward_pre_hooks, *part._forward_hooks]) for part in parts],
        [id(part.tap.stored) for part in parts if hasattr(part, "tap")],
    )


def photos(side, count):
    coarse = torch.rand(count, 3, 7, 7, generator=torch.Generator().manual_seed(1))
    return (F.interpolate(coarse, (side, side), mode="bilinear") * 255).round() / 255


@pytest.fixture(scope="module", params=CASES)
def brought(request):
    """`module` is the one that cnnviz is given, and `twin` the one that the test runs."""
    case = CASES[request.param]
    module, twin = case.module(), case.module()
    before = state_of(module)

    def alone(inputs, measure):
        with torch.no_grad():
            return torch.cat([measure(case.output(twin(x[None]))) for x in inputs])

    model = viz.Model(module, (3, case.side, case.side), **case.options)
    yield types.SimpleNamespace(
        case=case, model=model, twin=twin, alone=alone, inputs=photos(case.side, 3)
    )
    assert state_of(module) == before


def assert_close(actual, expected):
    scale = expected.abs().max().item()
    torch.testing.assert_close(torch.as_tensor(actual), expected, rtol=0, atol=1e-3 * scale)


def test_scores_are_the_modules_own_for_each_input_alone(brought):
    drawn = viz.maximize(brought.model, viz.Class([0, 1]), steps=3)
    assert_close(drawn.scores, brought.alone(drawn.inputs, brought.case.scores).diagonal())
    found = viz.exemplars(brought.model, brought.inputs, viz.Class(1), count=3, synthetic=False)
    scores = [each.score for each in sorted(found.most[0], key=lambda each: each.name)]
    assert_close(scores, brought.alone(brought.inputs, brought.case.scores)[:, 1])


def test_predictions_are_the_models_own(brought):
    found = viz.activations(brought.model, brought.inputs[0]).predictions
    if brought.case.predictions is None:
        assert not found
        return
    expected = brought.alone(brought.inputs[:1], brought.case.predictions)[0]
    assert_close([amount for _, amount in sorted(found)], expected)


class Scores(nn.Module):
    def __init__(self, case, module):
        super().__init__()
        self.case, self.module = case, module

    def forward(self, x):
        return self.case.scores(self.case.output(self.module(x)))


def test_maps_and_default_gradcam_are_the_grad_cam_packages(brought):
    case, model, x = brought.case, brought.model, brought.inputs[:1]
    found = viz.attribute(model, x[0], [0, 1])
    layers = [model.layer(name) for name in found.settings["cam_layers"]]
    deepest = max(each.depth for each in trunk.maps(model.pinned()))
    assert layers[-1].depth >= deepest / 3 and all(len(each.size) == 2 for each in layers)
    if len(layers) > 1:  # A detector's maps of each scale, which never join.
        assert found.maps.any()
        return

    (layer,) = layers
    tap = nn.Identity()  # The package cannot hook a module that returns a tuple.

    def tapped(_module, _inputs, output):
        return (tap(output[0]), *output[1:]) if isinstance(output, tuple) else tap(output)

    hook = brought.twin.get_submodule(layer.site.module).register_forward_hook(tapped)
    with hook, GradCAM(Scores(case, brought.twin), [tap], case.grid) as peer:
        for index, ours in enumerate(found.maps):
            theirs = peer(x.clone().requires_grad_(), [lambda scores, n=index: scores[n]])[0]
            maps = peer.activations_and_grads.activations[layer.site.call][0]
            if case.unframed:
                ours = (ours - ours.min()) / (ours.max() - ours.min()).clamp(min=1e-30)
                expected = case.unframed(torch.from_numpy(theirs))
                expected = expected / expected.max().clamp(min=1e-30)
                torch.testing.assert_close(ours, expected, atol=0.02, rtol=0)
    assert_close(viz.activations(model, x[0], layer.name).maps[layer.name], maps)


def test_a_planted_patch_is_found_where_it_lies(brought):
    """What the patch changes in a stage's maps must peak on the patch."""
    model, side = brought.model, brought.case.side
    plain = torch.full((3, side, side), 0.4)
    patched, centre = plain.clone(), torch.tensor([0.25, 0.7]) * side
    patched[:, *(slice(int(n) - side // 12, int(n) + side // 12) for n in centre)] = 1
    before, after = (viz.activations(model, x) for x in (plain, patched))
    checked = [name for name, maps in after.maps.items() if min(maps.shape[1:]) >= 10][:3]
    for name in checked:
        change = (after.maps[name] - before.maps[name]).norm(dim=0)
        heat = over_input(change - change.median(), after.layers[name], (side, side))
        peak = (heat > 0.6 * heat.max()).nonzero().float().mean(0)
        assert (peak - centre).abs().max() < side / 10, name
    assert checked


def test_every_other_call_works_by_default(brought):
    model, x = brought.model, brought.inputs[0]
    photo = F.interpolate(x[None], (model.space.size[0] + 21, 2 * model.space.size[1] - 5))[0]
    dream = viz.dream(model, photo, steps=2)
    assert dream.inputs.shape[1:] == photo.shape and dream.status == ["ok"]
    assert viz.style(model, photo, x, steps=2, scales=1).scores.isfinite().all()
    layer = trunk.stages(model.pinned())[1].name
    assert viz.invert(model, x, layer, steps=2).scores.isfinite().all()
    assert viz.receptive_field(model, viz.Neuron(layer), x).influence.any()
    assert viz.kernels(model).weights.ndim == 4
    atlas = viz.atlas(model, "site", layers=layer, classes=True, filters=[1], steps=1, data=[x])
    assert atlas.drawn == 2
