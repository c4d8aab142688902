"""Deep and float pictures reach the model with every level."""

import io
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
import timm
import torch
import torch.nn.functional as F
from PIL import ExifTags, Image, ImageCms

import cnnviz as viz
from cnnviz.io.reading import read_picture
from nets import small_cnn, small_model

FINE = 0.5 + np.random.default_rng(0).random((24, 24, 3), np.float32) / 50
WORDS = (FINE * 65535).round().astype(np.uint16)


def seen(source, **options):
    return viz.activations(small_model(**options), source, "conv1").input.permute(1, 2, 0).numpy()


def tiff(values, **options):
    tifffile.imwrite("a.tif", values, **options)
    return "a.tif"


def png(values):
    Path("a.png").write_bytes(imagecodecs.png_encode(np.ascontiguousarray(values)))
    return "a.png"


@pytest.mark.parametrize(
    "source",
    [
        lambda: png(WORDS),
        lambda: tiff(WORDS, photometric="rgb", compression="lzw"),
        lambda: tiff(WORDS, photometric="minisblack", planarconfig="contig", byteorder=">"),
        lambda: tiff(WORDS.transpose(2, 0, 1), photometric="rgb", planarconfig="separate"),
        lambda: tiff(FINE, photometric="rgb"),
        lambda: tiff(FINE.astype(float), photometric="rgb", bigtiff=True),
        lambda: tiff(np.rot90(FINE), photometric="rgb", extratags=[(274, "H", 1, 6)]),
        lambda: io.BytesIO(imagecodecs.jpeg2k_encode(WORDS, reversible=True)),
        lambda: io.BytesIO(b"P6 24 24 65535 " + WORDS.astype(">u2").tobytes()),
        lambda: WORDS,
        lambda: torch.tensor(FINE).permute(2, 0, 1),
    ],
)
def test_colour_keeps_every_level(source):
    np.testing.assert_allclose(seen(source()), FINE, atol=1e-5)


@pytest.mark.parametrize("save", [png, tiff, Image.fromarray])
def test_grey_keeps_every_level_in_every_command(save):
    source, model = save(WORDS[..., 0]), viz.Model(small_cnn(1), (1, 24, 24))
    expected = torch.tensor(WORDS[None, ..., 0] / 65535, dtype=torch.float32)
    (evidence,) = viz.attribute(model, source, 0).evidence
    for found in (
        evidence.input,
        viz.invert(model, source, "relu1", steps=1).original,
        viz.receptive_field(model, viz.Neuron("conv2"), source).input,
    ):
        torch.testing.assert_close(found, expected)
    best = viz.exemplars(model, [source], viz.Class(0), synthetic=False).most[0][0]
    assert [best.score, evidence.score] == pytest.approx(
        [model.module(expected[None])[0, 0].item()] * 2
    )


@pytest.mark.parametrize(
    ("kind", "black", "white"),
    [("u2", 0, 255), ("u2", 0, 4095), ("i2", -1024, 3071), ("i4", 0, 10**6), ("f4", 0, 255)],
)
def test_an_ambiguous_range_is_asked_for(cli, kind, black, white):
    stored = np.linspace(black, white, 24 * 24).reshape(24, 24).astype(kind)
    with pytest.raises(viz.Error, match=r"a\.tif: .*--levels"):
        seen(tiff(stored))
    expected = (stored.astype(float) - black) / (white - black)
    np.testing.assert_allclose(seen("a.tif", levels=(black, white))[..., 1], expected, atol=1e-5)
    assert "--levels" in cli("dream a.tif -m digits --steps 1")[2]
    assert cli(f"dream a.tif -m digits --steps 1 --levels {black},{white} -o b.png")[0] == 0
    assert np.ptp(Image.open("b.png")) > 200


def test_a_file_that_states_its_depth_needs_no_levels():
    stored = np.arange(24 * 24, dtype=np.uint16).reshape(24, 24) * 7
    found = seen(tiff(stored, bitspersample=12))
    np.testing.assert_allclose(found[..., 0], stored / 4095, atol=1e-6)


@pytest.mark.parametrize("fit", ["crop", "squash", "pad"])
def test_resizing_and_inverting_are_those_of_eight_bits_without_the_rounding(fit):
    smooth = F.interpolate(torch.rand(1, 3, 5, 7), (50, 70), mode="bilinear")[0]
    options = {"fit": fit, "invert": True, "mean": (0.2, 0.4, 0.6)}
    deep, shallow = seen(smooth, **options), seen(smooth.mul(255).round().byte(), **options)
    assert abs(deep - shallow).max() < 1.6 / 255 and len(np.unique(deep)) > 1000


def test_a_published_models_preprocessing_keeps_them():
    torch.save(timm.create_model("test_resnet").state_dict(), "a.pt")
    space = viz.load("test_resnet", weights="a.pt").space
    smooth = F.interpolate(torch.rand(1, 3, 5, 7), (200, 300), mode="bilinear")[0]
    deep, shallow = (
        space.reader.read(x, space.size) for x in (smooth, smooth.mul(255).round().byte())
    )
    assert (deep - shallow).abs().max() < 1.6 / 255 and len(deep.unique()) > 10_000


def test_what_would_be_blank_or_is_no_picture_is_named():
    for call in (viz.dream, lambda model, source: viz.fool(model, 1, source)):
        with pytest.raises(viz.Error, match="would be blank"):
            call(small_model(), png(WORDS))
    with pytest.raises(viz.Error, match="5 bands"):
        seen(tiff(np.ones((9, 9, 5), "u2"), photometric="minisblack", planarconfig="contig"))
    with pytest.raises(viz.Error, match="NaN"):
        seen(tiff(np.full((9, 9), np.nan, "f4")))
    whole = Path(tiff(FINE, photometric="rgb")).read_bytes()
    for kept in (6, 100, len(whole) // 2):
        Path("a.tif").write_bytes(whole[:kept])
        with pytest.raises(viz.Error, match=r"Cannot read a\.tif"):
            seen("a.tif")


def test_a_deep_mask_and_a_deep_colour_profile():
    mask = np.eye(24, dtype=np.uint16)
    assert torch.equal(small_model().space.reader.read_mask(png(mask), (24, 24))[0], torch.eye(24))
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = profile.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    found = seen(tiff(WORDS[..., ::-1], photometric="rgb", iccprofile=swapped))
    np.testing.assert_allclose(found, FINE, atol=1e-3)


def test_training_takes_the_levels_along(cli):
    for name, level in (("dim", 2000), ("bright", 2004)):
        Path("d", name).mkdir(parents=True)
        for n in range(5):
            tifffile.imwrite(f"d/{name}/{n}.tif", np.full((16, 16), level, "u2"))
    assert "--levels" in cli("train images d --size 16")[2]
    assert cli("train images d --size 16 --epochs 1 --levels 0,4095 -o m.safetensors")[0] == 0
    space = viz.load("m.safetensors").space
    assert space.reader.read("d/dim/0.tif", (16, 16)).mean().item() == pytest.approx(2000 / 4095)
    assert space.std[0] == pytest.approx(2 / 4095, abs=1e-4)


def test_broken_profiles_and_tags_are_ignored_as_a_viewer_does():
    clean = Image.fromarray((np.random.default_rng(0).random((8, 12, 3)) * 255).astype(np.uint8))
    lab = ImageCms.ImageCmsProfile(ImageCms.createProfile("LAB")).tobytes()
    for profile in (b"junk" * 40, lab, lab.replace(b"Lab ", b"CMYK", 1)):
        clean.save("a.png", icc_profile=profile)
        assert read_picture("a.png").tobytes() == clean.tobytes()
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation], exif[ExifTags.Base.Make] = 6, "abc"
    # The maker's name, under the tag of a resolution.
    mistyped = exif.tobytes().replace(b"\x01\x0f\x00\x02", b"\x01\x1a\x00\x02")
    clean.transpose(Image.Transpose.ROTATE_90).save("a.png", exif=mistyped)
    assert read_picture("a.png").tobytes() == clean.tobytes()
