"""Maps, fields and crops lie where the evidence is, whatever `forward` does to its input."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import cnnviz as viz
from cnnviz.io.pixels import to_pixels
from menagerie import CASES, Wrapped
from nets import chain, output_of

SHAPE = (3, 64, 80)


def pasted(x):
    canvas = x.new_zeros(len(x), 3, 80, 96)
    canvas[:, :, 12:76, :80] = x
    return canvas


def copied(x):
    canvas = x.new_zeros(len(x), 3, 80, 96)
    for row, each in enumerate(x):
        canvas[row, :, 12:76, :80].copy_(each)
    return canvas


FRAMINGS = {
    "nearest": lambda x: F.interpolate(x, (96, 100)),
    "bicubic": lambda x: F.interpolate(x, (48, 40), mode="bicubic", antialias=True),
    "adaptive pool": lambda x: F.adaptive_avg_pool2d(x, (40, 52)),
    "crop": lambda x: x[:, :, 8:40, 30:],
    "resize and crop": lambda x: F.interpolate(x, scale_factor=2.0, mode="bilinear").narrow(
        3, 64, 90
    ),
    "pad": lambda x: F.pad(x, (24, 0, 4, 20), mode="replicate"),
    "pad by cat": lambda x: torch.cat([torch.zeros_like(x), x], 3),
    "pad by assignment": pasted,
    "pad by copy": copied,
    "rot90": lambda x: x.rot90(1, (2, 3)),
    "both flips": lambda x: x.flip(2, 3),
    "einsum": lambda x: torch.einsum("bchw,dc->bdwh", x, torch.eye(3)),
    "channels last": lambda x: (x.permute(0, 2, 3, 1) @ torch.eye(3)).permute(0, 3, 2, 1),
    "pixel shuffle": lambda x: F.pixel_shuffle(x.repeat_interleave(4, 1), 2),
    "space to depth": lambda x: F.pixel_unshuffle(x, 2).unflatten(1, (3, 4)).mean(2),
}


def red_detector(before):
    module = Wrapped(before).eval()
    for part in (module.body.conv1, module.body.conv2, module.fc):
        part.weight.data.fill_(0.1)
        part.bias.data.zero_()
    module.body.conv1.weight.data[:, 1:] = -0.05
    return module


@pytest.mark.parametrize("framing", FRAMINGS)
def test_evidence_and_crops_lie_on_the_planted_patch(framing):
    model, x = viz.Model(red_detector(FRAMINGS[framing]), SHAPE), torch.zeros(SHAPE)
    x[0, 16:26, 52:62] = 1
    (found,) = viz.attribute(model, x, 0).evidence
    peak = (found.map > 0.7 * found.map.max()).nonzero().float().mean(0)
    assert (peak - torch.tensor([20.5, 56.5])).abs().max() < 4.5
    best = viz.exemplars(model, [x], viz.Filter("body", 0), synthetic=False).most[0][0]
    assert x[0][best.box].mean() > 0.3
    heat = to_pixels(next(viz.activations(model, x, "body").entries()).picture).sum(0)
    row, column = divmod(int(heat.argmax()), heat.shape[1])
    assert row < heat.shape[0] / 2 <= column or "crop" in framing


@pytest.mark.parametrize("framing", FRAMINGS)
def test_a_field_is_the_support_of_its_gradient(framing):
    module = red_detector(FRAMINGS[framing])
    model, x = viz.Model(module, SHAPE), torch.rand(1, *SHAPE, requires_grad=True)
    maps = output_of(module, "body.conv1", x)[0, 0]
    at = [len(maps) // 2, 2 * maps.shape[1] // 3]
    support = torch.autograd.grad(maps[*at], x)[0][0, 0].nonzero()
    box = viz.receptive_field(model, viz.Neuron("body.conv1", 0, at)).theoretical
    for side, pixels in zip(box, support.T, strict=True):
        assert 0 <= pixels.min() - side.start <= 1 and 0 < side.stop - pixels.max() <= 2


@pytest.mark.parametrize("framing", ["nearest", "crop", "rot90"])
def test_a_dream_changes_the_photo_where_the_model_looks(framing):
    photo = torch.full((3, 128, 160), 0.3)
    model = viz.Model(red_detector(FRAMINGS[framing]), SHAPE)
    dream = viz.dream(model, photo, steps=6).inputs[0]
    assert dream.shape == photo.shape and dream[0].mean() > dream[1].mean() + 0.01


def test_what_the_model_crops_away_holds_no_evidence():
    model, x = viz.Model(red_detector(FRAMINGS["crop"]), SHAPE), torch.zeros(SHAPE)
    x[0] = 1
    found = viz.attribute(model, x, 0).maps[0]
    assert found[8:40, 30:].min() > 0 and found[8:40, 30:].sum() == pytest.approx(
        found.sum().item()
    )


@pytest.mark.parametrize(
    "before", [lambda x: x.flip(1), lambda x: (x[:, [2, 1, 0]] * 255).transpose(2, 3).flip(2)]
)
def test_kernels_have_the_users_colours_and_orientation(before):
    module, x = Wrapped(before).eval(), torch.rand(1, 3, 9, 9, requires_grad=True)
    (slope,) = torch.autograd.grad(output_of(module, "body.conv1", x)[0, 0, 2, 2], x)
    slope = slope[0, :, 3:6, 3:6]
    picture = next(viz.kernels(viz.Model(module, (3, 9, 9))).entries()).picture
    torch.testing.assert_close(
        to_pixels(picture), 0.5 + slope / slope.abs().max() / 2, atol=0.01, rtol=0
    )


class Video(nn.Module):
    def __init__(self, frames_of):
        super().__init__()
        self.cnn = chain(conv=nn.Conv2d(3, 4, 3, padding=1), relu=nn.ReLU())
        self.rnn, self.fc = nn.LSTM(4, 4, batch_first=True), nn.Linear(4, 2)
        self.frames_of = frames_of

    def forward(self, x):
        frames = self.frames_of(x)
        features = self.cnn(frames.flatten(0, 1)).mean((2, 3)).view(*frames.shape[:2], -1)
        features = features if len(features) == len(x) else features.transpose(0, 1)
        return self.fc(self.rnn(features)[1][0][-1])


@pytest.mark.parametrize(
    ("shape", "frames_of"),
    [
        ((5, 3, 12, 14), lambda x: x),
        ((3, 5, 12, 14), lambda x: x.transpose(1, 2)),
        ((3, 5, 12, 14), lambda x: x.permute(2, 0, 1, 3, 4)),
    ],
)
def test_frames_folded_into_the_batch_are_a_layers_first_axis(shape, frames_of):
    module, x = Video(frames_of), torch.rand(shape)
    model = viz.Model(module, shape)
    expected = output_of(module, "cnn", x[None]).transpose(0, 1)
    torch.testing.assert_close(viz.activations(model, x, "cnn").maps["cnn"], expected)
    drawn = viz.maximize(model, viz.Filter("cnn.conv", [0, 1, 2]), steps=3)
    alone = [output_of(module, "cnn.conv", each[None]).mean((0, 2, 3)) for each in drawn.inputs]
    torch.testing.assert_close(drawn.scores, torch.stack(alone).diagonal())
    assert (
        viz.kernels(model).layer == "cnn.conv"
        and viz.attribute(model, x).maps.shape[1:] == shape[1:]
    )


def test_patches_that_are_never_read_are_no_place_for_gradcam():
    model = viz.Model(CASES["timm vit"].module(), (3, 96, 96))
    assert viz.attribute(model, torch.rand(3, 96, 96)).settings["cam_layers"] == ["blocks.1.norm1"]
    with pytest.raises(viz.Error, match="reads only its class token"):
        viz.attribute(model, torch.rand(3, 96, 96), cam_layer="blocks.1")


def test_gradcam_is_refused_after_a_learned_warp():
    def warp(x):
        view = torch.eye(2, 3) * (1 + x.mean((1, 2, 3)).view(-1, 1, 1))
        return F.grid_sample(x, F.affine_grid(view, x.shape, False), align_corners=False)

    with pytest.raises(viz.Error, match="warps its input"):
        viz.attribute(viz.Model(Wrapped(warp), SHAPE), torch.rand(SHAPE))
