import json

import numpy as np
import pytest
import torch
from torch import nn

import cnnviz as viz
from cnnviz.methods.cropping import plan_crop
from cnnviz.models.extractor import Extractor
from nets import CPU, chain, output_of, small_cnn, small_model


def test_scores_are_the_plain_models_on_the_8_bit_input():
    module = small_cnn()
    model = viz.Model(module, (3, 24, 24), mean=0.4, std=0.2)
    result = viz.maximize(
        model, viz.Filter("conv2", [7, 2]) - 1e-6 * viz.L2(), steps=30, precision="bf16"
    )
    assert torch.equal(result.inputs, (result.inputs * 255).round() / 255)
    maps = output_of(module, "conv2", (result.inputs - 0.4) / 0.2)
    torch.testing.assert_close(result.scores, maps[[0, 1], [7, 2]].mean((1, 2)))
    assert (result.scores > result.scores_before).all()
    assert result.history.shape == (30, 2) and result.status == ["ok", "ok"]


def test_the_seed_decides_the_picture():
    first, again, other = (
        viz.maximize(small_model(), viz.Class(1), steps=10, seed=seed, noise=0.1).inputs
        for seed in (5, 5, 6)
    )
    assert torch.equal(first, again) and not torch.equal(first, other)


def test_a_climb_does_not_depend_on_its_batch():
    alone = viz.maximize(small_model(), viz.Filter("conv2", 5), steps=20)
    together = viz.maximize(small_model(), viz.Filter("conv2", range(8)), steps=20, batch_size=3)
    torch.testing.assert_close(alone.history[:, 0], together.history[:, 5], rtol=0.02, atol=0.01)


def test_a_direction_along_one_channel_is_that_filter():
    model, options = small_model(), {"steps": 20, "raw": True, "start": torch.rand(3, 24, 24)}
    direction = viz.maximize(model, viz.Direction("conv2", torch.eye(12)[3]), **options)
    filter_ = viz.maximize(model, viz.Filter("conv2", 3), **options)
    torch.testing.assert_close(direction.scores, filter_.scores)


def test_a_function_is_an_objective():
    def red(activations):
        return activations.input[:, 0].mean((1, 2)) - activations.input[:, 1:].mean((1, 2, 3))

    result = viz.maximize(small_model(), red, raw=True)
    assert result.inputs.mean((0, 2, 3)).tolist() == [1, 0, 0] and result.units == ["red"]


def test_a_first_layer_neuron_draws_the_sign_of_its_kernel():
    module = chain(conv=nn.Conv2d(3, 2, 5, stride=2, padding=2))
    result = viz.maximize(
        viz.Model(module, (3, 32, 32)), viz.Neuron("conv", 1, at=(3, 9)), raw=True
    )
    assert result.crop == (slice(4, 9), slice(16, 21)) and result.pictures()[0].size == (5, 5)
    assert torch.equal(result.inputs[0, :, 4:9, 16:21], (module.conv.weight[1] > 0).float())


@pytest.mark.parametrize("at", [None, (0, 0), (11, 3), (1, 10)])
def test_a_cropped_neuron_scores_the_same_in_the_whole_picture(at):
    module = small_cnn()
    model, neuron = viz.Model(module, (3, 24, 24)), viz.Neuron("conv2", 4, at)
    crop = plan_crop(
        neuron.bind(model, CPU), Extractor(model, ["conv2"], CPU), (24, 24), may_cut=True
    )
    assert max(crop.window_size) <= 10
    result = viz.maximize(model, neuron, steps=20)
    expected = output_of(module, "conv2", result.inputs)[:, 4, *(at or (6, 6))]
    torch.testing.assert_close(result.scores, expected)


def test_a_neuron_is_not_cropped_where_the_whole_picture_counts():
    class Centred(nn.Module):
        def forward(self, x):
            return x - x.flip(-1)[..., :1, :1]

    for mixing in (nn.GroupNorm(1, 4), Centred()):
        module = chain(conv=nn.Conv2d(3, 4, 3), mix=mixing, last=nn.Conv2d(4, 4, 3))
        result = viz.maximize(viz.Model(module, (3, 16, 16)), viz.Neuron("last", 0), steps=3)
        assert result.pictures()[0].size == (16, 16)


def test_an_unlit_unit_is_woken_and_a_hopeless_one_is_dead():
    module = chain(conv=nn.Conv2d(1, 3, 3), relu=nn.ReLU(inplace=True), pool=nn.MaxPool2d(2))
    module.conv.weight.data.fill_(1)
    module.conv.bias.data = torch.tensor([0.0, -6.5, -100.0])
    result = viz.maximize(viz.Model(module, (1, 12, 12)), viz.Filter("pool"))
    assert result.status == ["ok", "ok", "dead"]
    assert result.scores_before[1] == 0 and result.scores[1] > 1


@pytest.mark.parametrize(
    ("size", "expected"),
    [(48, (32, 48)), ("40x16", (16, 40)), ((16, 40), (16, 40)), ("full", (20, 30))],
)
def test_sizes(size, expected):
    start = torch.rand(3, 20, 30)
    result = viz.maximize(small_model(), viz.Filter("conv2", 0), size=size, start=start, steps=1)
    assert result.inputs.shape[2:] == expected


@pytest.mark.parametrize(
    ("size", "message"),
    [(1, "too small"), (0, "not a size"), ("big", "not a size"), (20000, "200 megapixels")],
)
def test_impossible_sizes_are_refused(size, message):
    with pytest.raises(viz.Error, match=message):
        viz.maximize(small_model(), viz.Filter("conv2", 0), size=size)


def test_a_job_that_cannot_fit_is_refused():
    with pytest.raises(viz.Error, match=r"GB free.*--size"):
        viz.maximize(small_model(), viz.Filter("conv2", [0] * 10000), size=14000)


def test_ctrl_c_keeps_the_pictures_so_far():
    def interrupt(progress):
        if progress.done == 2 * 10 + 2 * 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as caught:
        viz.maximize(small_model(), viz.Filter("conv2"), steps=10, batch_size=2, progress=interrupt)
    result = caught.value.result
    assert len(result) == 4 and result.settings["interrupted"]
    assert result.history.isfinite().sum(0).tolist() == [10, 10, 4, 4]
    assert (result.scores > result.scores_before).all()


def test_a_step_never_waits_for_the_device():
    """Reading a value back from a tensor is what makes the host wait."""

    def reads(steps):
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            viz.maximize(small_model(), viz.Neuron("conv2", [0, 1]), steps=steps, tv=0.1, clip=0.1)
        return sum(event.name in ("aten::item", "aten::nonzero") for event in profile.events())

    assert reads(2) == reads(6)


def test_a_neurons_position_may_be_a_tensor():
    listed, as_tensor = (
        viz.maximize(small_model(), viz.Neuron("conv2", 4, at), steps=3)
        for at in ((2, 5), torch.tensor([2, 5]))
    )
    assert torch.equal(listed.inputs, as_tensor.inputs)


@pytest.mark.parametrize("options", [{"trust": True}, {"interpolate": 3}, {"diverse": 2}])
def test_labels_do_not_change_a_picture(options):
    named, bare = (
        viz.maximize(small_model(labels=labels), 2 * viz.Class([1, 2]), steps=4, **options)
        for labels in (list("abcd"), None)
    )
    assert torch.equal(named.inputs, bare.inputs) and named.trust == bare.trust
    assert named.units != bare.units


def test_labels_do_not_change_what_fools_a_model():
    named, bare = (viz.fool(small_model(labels=each), 1, steps=4) for each in (list("abcd"), None))
    assert torch.equal(named.inputs, bare.inputs)


def test_a_function_is_tried_at_the_size_and_in_the_batch_that_it_will_get():
    target, shapes = torch.rand(3, 3, 40, 40), set()

    def match(activations):
        shapes.add(activations["conv2"].shape)
        return -(activations.input - target).square().sum((1, 2, 3))

    result = viz.maximize(small_model(), viz.Custom(match, count=3), size=40, raw=True)
    assert shapes == {(3, 12, 20, 20)} and (result.inputs - target).abs().mean() < 0.01


def test_a_function_beside_a_neuron_sees_the_whole_input():
    sizes = set()

    def cost(x):
        sizes.add(x.shape[2:])
        return x.mean((1, 2, 3))

    viz.maximize(small_model(), viz.Neuron("conv2", 0) - (lambda a: cost(a.input)), steps=2)
    viz.maximize(small_model(), viz.Neuron("conv2", 0), regularizers=[cost], steps=2)
    assert sizes == {(24, 24)}


@pytest.mark.parametrize(
    "edit", [{"quality": "draft"}, {"l1": 0.5}, {"minimize": True}, {"objective": viz.Class(2)}]
)
def test_an_edited_maximizer_does_what_it_records(edit):
    options = {"objective": viz.Class(1), "quality": "best", "steps": 4}
    edited = viz.Maximizer(small_model(), **options)
    under_way, before = edited.run(), edited()
    for name, value in edit.items():
        setattr(edited, name, value)
    after, fresh = edited(), viz.maximize(small_model(), **options | edit)
    assert torch.equal(after.inputs, fresh.inputs) and after.settings == fresh.settings
    assert under_way.finish().settings == before.settings
    with pytest.raises(viz.Error, match="Nearest: steps"):
        edited.stpes = 3


def test_numpy_scalars_serve_as_options():
    model, photo = small_model(), torch.rand(3, 40, 40)
    number, count, switch = np.float32(0.5), np.int64(2), np.True_
    results = [
        viz.maximize(
            model, viz.Class(count), steps=count, diverse=count, minimize=switch, l1=number
        ),
        viz.maximize(
            model, viz.Class(0), steps=2, constraints=viz.Constraints(l1=number), seed=count
        ),
        viz.dream(model, photo, steps=count, strength=number, layer={"relu2": number}, zoom=count),
        viz.style(model, photo, viz.Painting(photo, number), steps=count, normalize=switch),
        viz.fool(model, count, steps=count, epsilon=number, confidence=number, seed=count),
        viz.exemplars(model, [photo], viz.Class(0), count=count, steps=count, seed=count),
        viz.attribute(model, photo, count, seed=count, method="saliency"),
    ]
    for each in results:
        assert json.loads((each.save("out") / "results.json").read_text())["results"]
        assert each.save("out.png", columns=count, dpi=np.float32(100)).exists()
    assert viz.atlas(model, "site", layers="conv1", filters=0, steps=count, seed=count).drawn == 1


def test_a_class_may_be_read_at_another_layer():
    module = chain(**dict(small_cnn().named_children()), extra=nn.Linear(4, 2))
    model, unit, x = viz.Model(module, (3, 24, 24)), viz.Class(3, layer="fc"), torch.rand(3, 24, 24)
    (found,) = viz.attribute(model, x, unit).evidence
    assert found.score == pytest.approx(output_of(module, "fc", x[None])[0, 3].item(), abs=1e-6)
    assert 0 < found.deletion < 1
    fooled = viz.fool(model, unit, steps=20)
    expected = output_of(module, "fc", fooled.inputs).softmax(1)[:, 3]
    torch.testing.assert_close(fooled.confidences, expected)


@pytest.mark.parametrize("mistake", [{"steps": 0}, {"quality": "good"}, {"precision": "fp8"}])
def test_exemplars_names_a_mistake_before_it_reads_anything(mistake):
    read = []
    data = (read.append(n) or torch.rand(3, 24, 24) for n in range(3))
    with pytest.raises(viz.Error, match=next(iter(mistake))):
        viz.exemplars(small_model(), data, viz.Class(0), **mistake)
    assert not read


def test_a_class_that_only_noise_excites_is_not_called_ok():
    module = chain(flat=nn.Flatten(), fc=nn.Linear(784, 1), relu=nn.ReLU())
    module.fc.weight.data = torch.randn(1, 784).sign()
    module.fc.bias.data.fill_(-0.8 * (module.fc.weight > 0).sum())
    result = viz.maximize(
        viz.Model(module, (1, 28, 28)), viz.Neuron("relu", 0), jitter=0, scale=0, rotate=0
    )
    assert result.status == ["noise"] and result.scores > 0
    assert "noise" in result.outcomes[0].caption


@pytest.mark.parametrize("layer", ["conv", "relu"])
def test_a_first_layers_filter_shows_the_stripes_that_it_is_tuned_to(layer):
    module, bar = chain(conv=nn.Conv2d(1, 2, 5), relu=nn.ReLU()), torch.tensor([-1.0, 1, 2, 1, -1])
    module.conv.weight.data = torch.stack([bar.expand(5, 5), bar.expand(5, 5).T])[:, None]
    result = viz.maximize(viz.Model(module, (1, 28, 28)), viz.Filter(layer))
    across, down = (result.inputs.diff(dim=dim).abs().mean((1, 2, 3)) for dim in (3, 2))
    assert across[0] > 0.15 > down[0] and down[1] > 0.15 > across[1]
    assert (result.scores > result.scores_before).all()
