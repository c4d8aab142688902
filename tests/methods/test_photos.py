"""Dream and style, on a tiny network."""

import json
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image

import cnnviz as viz
from cnnviz.io.colour import luminance
from cnnviz.io.pixels import to_picture
from cnnviz.models import trunk
from cnnviz.tensors.resampling import blurred
from nets import chain, output_of, small_cnn, small_model

NET = "-m nets:small_cnn --input-shape 3x24x24 --steps 4"


def smooth(height=48, width=64):
    x = blurred(torch.randn(1, 3, height, width), 3)[0]
    return ((0.5 + 0.12 * x / x.std()).clamp(0, 1) * 255).round() / 255


def stripes(colour, across=True):
    bands = (torch.arange(64) // 2 % 2).float().expand(64, 64)
    return torch.tensor(colour).view(3, 1, 1) * (0.4 + 0.6 * (bands if across else bands.T))


RED, BLUE = stripes([0.9, 0.2, 0.1]), stripes([0.1, 0.3, 0.9], across=False)
LEFT = (torch.arange(64) < 32).float().expand(48, 64)


def dream(photo, **options):
    return viz.dream(small_model(), photo, **{"steps": 12} | options)


def style(photo, painting=RED, **options):
    return viz.style(small_model(), photo, painting, **{"steps": 40} | options)


def gram(x, layer="relu2"):
    maps = output_of(small_cnn(), layer, x[None])[0].flatten(1)
    return maps @ maps.T / maps.shape[1]


def style_gap(x, painting):
    return (gram(x) - gram(painting)).norm() / gram(painting).norm()


@pytest.mark.parametrize(
    ("name", "style_layers", "dream_layer"),
    [
        ("vgg19", [f"features.{n}" for n in (1, 6, 11, 20, 29)], "features.31"),
        ("resnet18", ["act1", "layer1.0", "layer2.0", "layer3.0"], "layer3.0"),
    ],
)
def test_layers_are_picked_from_the_trunk(name, style_layers, dream_layer):
    model = viz.Model(timm.create_model(name, num_classes=1), (3, 224, 224))
    assert [level[0].name for level in trunk.levels(model)] == style_layers
    assert list(viz.dream(model, smooth(), steps=1).settings["layers"]) == [dream_layer]


def test_a_dream_raises_the_layers_energy_by_its_strength():
    photo = smooth()
    weak, strong = dream(photo, strength=0.3), dream(photo)
    energy = [
        output_of(small_cnn(), "relu2", x).square().mean()
        for x in (photo[None], weak.inputs, strong.inputs)
    ]
    assert energy == sorted(energy) and strong.scores > strong.scores_before
    assert (weak.inputs - photo).std() < 0.5 * (strong.inputs - photo).std()


def test_fewer_steps_make_a_smaller_dream():
    photo = smooth()
    assert (dream(photo, steps=3).inputs - photo).std() < 0.5 * (dream(photo).inputs - photo).std()


@pytest.mark.parametrize(("layer", "choice"), [("conv2", "filters"), ("fc", "classes")])
def test_a_dream_of_a_unit_excites_that_unit(layer, choice):
    photo, options = smooth(), {"layer": layer} if choice == "filters" else {}
    results = [dream(photo, **{choice: unit}, **options) for unit in (1, 2)]
    levels = [
        output_of(small_cnn(), layer, r.inputs).reshape(-1, 1 if layer == "fc" else 24 * 32).mean(1)
        for r in results
    ]
    assert all(result.scores > result.scores_before for result in results)
    assert not torch.equal(results[0].inputs, results[1].inputs)
    assert results[0].scores.item() == pytest.approx(levels[0][1].item(), abs=1e-5)


def test_a_guide_pulls_the_dream_towards_itself():
    photo = smooth()
    red, blue = (
        dream(photo, guide=guide, layer=["relu1", "relu2"]).inputs[0] for guide in (RED, BLUE)
    )
    assert (red[0] - red[2]).mean() > (blue[0] - blue[2]).mean()


def test_a_zoom_is_an_animation():
    result = dream(smooth(), zoom=5)
    animation = Image.open(result.save("zoom.webp"))
    assert (animation.n_frames, animation.size) == (5, (64, 48))
    first, last = (np.array(result.outcomes[0].animation[n], float) for n in (0, -1))
    assert abs(first - last).mean() > 5 and abs(first.mean() - last.mean()) < 15


@pytest.mark.parametrize("loss", ["nearest", "gram", "wasserstein"])
def test_style_takes_the_paintings_statistics_by_its_strength(loss):
    photo = smooth()
    weak, strong = (style(photo, loss=loss, strength=n, start="photo").inputs[0] for n in (1e-3, 1))
    assert style_gap(strong, RED) < 0.3 * style_gap(photo, RED)
    assert style_gap(strong, RED) < style_gap(weak, RED)


def test_without_normalizing_the_score_is_the_papers_loss():
    photo, layers = smooth(), {"style_layers": {"relu2": 50}, "content_layers": {"conv2": 2}}
    painting = (RED * 255).round() / 255
    result = style(photo, painting, normalize=False, steps=5, **layers)
    x = result.inputs[0]
    content = (
        (output_of(small_cnn(), "conv2", x[None]) - output_of(small_cnn(), "conv2", photo[None]))
        .square()
        .mean()
    )
    expected = 50 * ((gram(x) - gram(painting)) / 12).square().mean() + 2 * content
    assert -result.scores.item() == pytest.approx(expected.item(), rel=1e-3)


@pytest.mark.parametrize(("loss", "within"), [("gram", 0.1), ("nearest", 0.2)])
def test_a_blend_leans_to_the_heavier_painting(loss, within):
    x = style(smooth(), [viz.Painting(RED, 4), BLUE], steps=80, loss=loss).inputs[0]
    blend = 0.8 * gram(RED) + 0.2 * gram(BLUE)
    assert (gram(x) - blend).norm() < within * (gram(RED) - gram(BLUE)).norm()


def test_masks_give_regions_their_own_style():
    photo = smooth()
    x = style(photo, [viz.Painting(RED, mask=LEFT), BLUE]).inputs[0]
    left, right = x[..., :28], x[..., 36:]
    assert style_gap(left, RED) < style_gap(left, BLUE) and style_gap(right, BLUE) < style_gap(
        right, RED
    )
    alone = style(photo, viz.Painting(RED, mask=LEFT), start="noise").inputs[0]
    assert torch.equal(alone[..., 32:], photo[..., 32:])


def test_each_region_starts_in_its_own_paintings_palette():
    stylist = viz.Stylist(small_model(), [viz.Painting(RED, mask=LEFT), BLUE], steps=1, lr=1e-6)
    x = stylist(smooth(48, 32).repeat(1, 1, 2)).inputs[0]
    for side, painting in ((x[..., :32], RED), (x[..., 32:], BLUE)):
        torch.testing.assert_close(side.mean((1, 2)), painting.mean((1, 2)), atol=0.02, rtol=0)


def test_nearest_paints_with_the_paintings_own_features_where_gram_only_has_their_statistics():
    pairs = [(smooth(), (smooth(64, 64) > 0.5).float()) for _ in range(4)]

    def distance(loss, photo, painting):
        x = style(photo, painting, loss=loss, steps=80).inputs
        own, theirs = (output_of(small_cnn(), "relu2", each) for each in (x, painting[None]))
        return torch.cdist(own[0].flatten(1).T, theirs[0].flatten(1).T).amin(1).mean()

    assert sum(distance("nearest", *pair) / distance("gram", *pair) for pair in pairs) / 4 < 0.95


def test_the_default_loss_is_nearest_unless_the_losses_are_literal():
    assert style(smooth(), steps=2).settings["loss"] == "nearest"
    assert style(smooth(), steps=2, normalize=False).settings["loss"] == "gram"
    with pytest.raises(viz.Error, match="always normalized"):
        style(smooth(), loss="nearest", normalize=False)


@pytest.mark.parametrize("flat", ["photo", "painting"])
def test_one_flat_colour_is_no_obstacle(flat):
    pictures = {"photo": smooth(), "painting": RED, flat: torch.full((3, 48, 64), 0.3)}
    x = style(**pictures).inputs[0]
    assert style_gap(x, pictures["painting"]) < 0.2


def test_with_no_photo_it_makes_the_texture():
    x = style(None, size="64x32").inputs[0]
    assert x.shape == (3, 32, 64) and style_gap(x, RED) < 0.2 * style_gap(smooth(), RED)


def test_style_scale_resizes_the_painting():
    halved = torch.nn.functional.avg_pool2d(RED, 2)
    full, half = (style(smooth(), style_scale=n, strength=50).inputs[0] for n in (1, 0.5))
    assert style_gap(half, halved) < style_gap(full, halved)


@pytest.mark.parametrize("method", [dream, style])
class TestBoth:
    def test_a_mask_keeps_the_rest_exactly(self, method):
        photo = smooth(200, 300)
        x = method(photo, mask=(torch.arange(300) < 150).float().expand(200, 300), steps=9).inputs[
            0
        ]
        assert torch.equal(x[..., 150:], photo[..., 150:]) and (x - photo)[..., :150].std() > 0.01

    def test_kept_colours_change_only_brightness(self, method):
        photo = smooth()
        x = method(photo, keep_colours=True).inputs
        chroma, own = x - luminance(x), photo - luminance(photo[None])
        assert (chroma - own).abs().median() < 0.005 < (x - photo).std()

    def test_transparency_survives(self, method):
        alpha = torch.randint(256, (1, 48, 64)) / 255
        cut_out = to_picture(torch.cat([smooth(), alpha]))
        saved = Image.open(method(cut_out).save("out.png"))
        assert saved.getchannel("A").tobytes() == cut_out.getchannel("A").tobytes()
        assert saved.convert("RGB").tobytes() != cut_out.convert("RGB").tobytes()

    @pytest.mark.parametrize("size", [(20, 20), (77, 101), (6, 400), (1, 1)])
    def test_odd_shapes_keep_their_size(self, method, size):
        assert method(torch.rand(1, *size), steps=3, keep_colours=True).inputs.shape == (
            1,
            3,
            *size,
        )

    def test_constraints_apply(self, method):
        photo = smooth()
        options = {"start": "photo"} if method is style else {}
        assert (method(photo, epsilon=0.02, **options).inputs - photo).abs().max() <= 0.022
        grey = method(photo, grey=True, tv=0.01, rotate=3).inputs[0]
        assert torch.equal(grey[0], grey[2])

    def test_tiles_change_nothing(self, method):
        photo = smooth(100, 130)
        whole, tiled = (method(photo, steps=4, **options).inputs for options in ({}, {"tile": 40}))
        assert (whole - tiled).abs().mean() < 0.1 * (whole - photo).abs().mean()

    def test_ctrl_c_at_a_coarse_scale_keeps_a_picture_of_full_size(self, method):
        def interrupt(progress):
            if progress.done == 2:
                raise KeyboardInterrupt

        with pytest.raises(viz.Interrupted) as caught:
            method(smooth(200, 300), progress=interrupt)
        assert caught.value.result.inputs.shape == (1, 3, 200, 300)

    def test_a_misspelt_option_is_named(self, method):
        with pytest.raises(viz.Error, match="Nearest: strength"):
            method(smooth(), strenght=2)


def test_too_small_for_a_named_layer_says_so():
    with pytest.raises(viz.Error, match="too small"):
        viz.dream(viz.load("digits"), torch.rand(1, 5, 5), layer="relu2")


def test_a_grey_model_with_a_fixed_input_size():
    model, photo = viz.load("digits"), smooth()
    assert viz.dream(model, photo, steps=3).pictures()[0].mode == "L"
    coloured = viz.style(model, photo, RED, steps=3, keep_colours=True).pictures()[0]
    assert (coloured.mode, coloured.size) == ("RGB", (64, 48))


def test_the_long_side_is_capped_and_the_run_says_so(cli):
    to_picture(smooth(60, 1200)).save("wide.png")
    _, out, err = cli(f"dream wide.png {NET}")
    assert Image.open(out.strip()).size == (1024, 51) and "from 1200x60 to 1024x51" in err
    _, out, err = cli(f"style wide.png --style wide.png {NET} --size full")
    assert Image.open(out.strip()).size == (1200, 60) and "scaled" not in err


def test_a_folder_analyses_the_painting_once_and_survives_a_broken_file(cli, monkeypatch):
    Path("in").mkdir()
    for name in ("PHOTO.JPG", "photo.png", "猫 é.png", "photo-style.png"):
        to_picture(smooth()).save(Path("in", name))
    for name in (".DS_Store", "notes.txt", "broken.jpg"):
        Path("in", name).write_text("words")
    to_picture(RED).save("C:\\art\\red.png")
    kept, calls, analyse = Path("in/photo-style.png").read_bytes(), [], viz.Stylist._analyse
    monkeypatch.setattr(viz.Stylist, "_analyse", lambda *args: calls.append(1) or analyse(*args))

    status, _, err = cli(f"style in {NET} -o in --style", "C:\\art\\red.png:0.5")
    assert status == 1 and "broken.jpg" in err and "notes" not in err and len(calls) == 1
    index = json.loads(Path("in/results.json").read_text(encoding="utf-8"))
    assert len({record["file"].lower() for record in index["results"]}) == 4
    assert index["settings"]["paintings"][0]["weight"] == 0.5
    assert Path("in/photo-style.png").read_bytes() == kept


def test_several_photos_as_a_grid_or_a_list(cli):
    for name in ("a.png", "b.png"):
        to_picture(smooth()).save(name)
    assert cli(f"dream a.png b.png {NET} -o both.png")[:2] == (0, "both.png\n")
    assert dream(["a.png", "b.png"]).grid().size == Image.open("both.png").size


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("dream a.png -o a.png", "one of the inputs"),
        ("style --style a.png -o a.png", "one of the inputs"),
        ("dream a.png --zoom 3 -o z.png", ".gif or .webp"),
        ("dream gone.png", "no gone.png"),
        ("dream a.png --filter 99", "numbered 0-11"),
        ("style a.png --style a.png:-1", "above 0"),
        ("style a.png --style a.png --style-layer fc", "not a feature map"),
        ("dream a.png --size 30000", "200 megapixels"),
    ],
)
def test_mistakes_are_refused(cli, line, message):
    to_picture(smooth()).save("a.png")
    status, _, err = cli(f"{line} {NET}")
    assert status == 1 and message in err and len(err.splitlines()) <= 2


def test_a_class_dream_on_a_model_that_flattens():
    model, photo = viz.load("digits"), torch.full((1, 28, 56), 0.2)
    result = viz.dream(model, photo, classes=3, steps=30)
    windows = torch.cat(result.inputs.split(28, 3))
    logits = model.module((windows - model.space.mean[0]) / model.space.std[0])
    assert logits.argmax(1).tolist() == [3, 3]
    assert result.scores.item() == pytest.approx(logits[:, 3].mean().item(), rel=1e-4)


@pytest.mark.parametrize("options", [{}, {"tile": 32}, {"octaves": 1}, {"octaves": 5}])
def test_a_class_dream_draws_objects_mostly_in_its_coarse_octaves(options):
    result = viz.dream(small_model(), smooth(96, 128), classes=2, quality="draft", **options)
    first, *_, last = result.settings["stages"]
    assert {"shortcuts", "focus", "cosine"} <= first["backward_rules"].keys()
    assert first["steps"] > 4 * last["steps"] and last["size"] == [96, 128]
    assert result.scores > result.scores_before


def test_a_class_dream_keeps_to_its_mask_and_grows_with_strength():
    photo = smooth()
    weak, strong = (dream(photo, classes=2, mask=LEFT, strength=n).inputs[0] for n in (0.2, 1))
    assert torch.equal(strong[..., 32:], photo[..., 32:])
    assert (strong - photo).norm() > 2 * (weak - photo).norm() > 0


def test_grey_keeps_to_the_mask():
    photo = smooth()
    assert torch.equal(dream(photo, grey=True, mask=LEFT).inputs[0, ..., 32:], photo[..., 32:])


def test_a_list_is_checked_before_any_work_and_survives_ctrl_c():
    seen = []
    with pytest.raises(viz.Error, match=r"gone\.png"):
        dream([smooth(), "gone.png"], progress=seen.append)
    assert not seen

    def interrupt_the_second(progress):
        seen.append(progress.done)
        if seen.count(0) == 2:
            raise KeyboardInterrupt

    with pytest.raises(viz.Interrupted) as caught:
        dream([smooth(), smooth()], progress=interrupt_the_second)
    assert len(caught.value.result) == 1


def test_a_dream_wakes_a_shut_filter_and_reports_a_hopeless_one():
    module = chain(conv=torch.nn.Conv2d(3, 2, 1), relu=torch.nn.ReLU())
    module.conv.weight.data.fill_(1)
    module.conv.bias.data = torch.tensor([-1.6, -9.0])
    model, photo = viz.Model(module, (3, 24, 24)), torch.full((3, 24, 24), 0.5)
    woken, hopeless = (viz.dream(model, photo, layer="relu", filters=n) for n in (0, 1))
    assert woken.scores > 0 and (woken.status, hopeless.status) == (["ok"], ["dead"])


def test_a_penalty_counts_when_lbfgs_judges_a_step():
    def roughness(tv):
        x = viz.style(small_model(), photo, painting, steps=40, tv=tv).inputs
        return x.diff(dim=-1).abs().mean()

    photo, painting = torch.rand(2, 3, 48, 48)
    assert roughness(1) < 0.4 * roughness(0)


def test_the_command_gives_up_the_weights_that_it_does_not_use(cli, monkeypatch):
    def published():
        torch.manual_seed(0)
        model = viz.Model(timm.create_model("vgg11", num_classes=2).eval(), (3, 64, 64))
        model.is_published = True
        return model

    Image.fromarray(np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)).save("a.png")
    expected = viz.style(published(), "a.png", "a.png", steps=3, strength=2).pictures()[0]
    model = published()
    monkeypatch.setattr(viz, "load", lambda *_, **__: model)
    assert cli("style a.png --style a.png --steps 3 --strength 2 -o out.png")[0] == 0
    assert np.array_equal(Image.open("out.png"), expected)
    assert model.module.pre_logits.fc1.weight.untyped_storage().nbytes() == 0


def test_weights_are_kept_that_run_before_a_shortcut_returns(cli, monkeypatch):
    model = viz.Model(timm.create_model("convnext_atto", num_classes=2).eval(), (3, 64, 64))
    model.is_published = True
    monkeypatch.setattr(viz, "load", lambda *_, **__: model)
    Image.effect_noise((64, 48), 50).save("a.png")
    assert cli("dream a.png --layer stages.0.blocks.1.shortcut --steps 2 -o out.png")[0] == 0
