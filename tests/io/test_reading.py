"""Files as people save them give the picture that a viewer shows."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image, ImageCms

import cnnviz as viz
from cnnviz.io.reading import read_picture
from nets import SHARED, needs_shared, small_model

FORMATS = SHARED / "formats"


@pytest.fixture
def clean():
    x, y = np.meshgrid(np.linspace(0, 255, 48), np.linspace(0, 255, 32))
    return Image.fromarray(np.dstack([x, y, 255 - x / 2]).astype(np.uint8))


def gap(one, other):
    assert one.size == other.size
    return abs(np.array(one.convert("RGB"), float) - np.array(other.convert("RGB"))).mean()


@pytest.mark.parametrize("suffix", ["png", "JPG", "webp", "avif", "heic", "gif", "bmp", "tiff"])
def test_formats(clean, suffix):
    clean.save(f"é 猫.{suffix}")
    assert gap(read_picture(f"é 猫.{suffix}"), clean) < 6


@pytest.mark.parametrize(
    ("mode", "suffix"), [("L", "png"), ("P", "png"), ("1", "tiff"), ("CMYK", "jpg")]
)
def test_modes(clean, mode, suffix):
    clean.convert(mode).save(f"a.{suffix}")
    picture = read_picture(f"a.{suffix}")
    assert picture.mode == "RGB" and gap(picture, clean.convert(mode)) < 4


@pytest.mark.parametrize("suffix", ["png", "tiff"])
def test_sixteen_bits_are_scaled(clean, suffix):
    Image.fromarray(np.array(clean.convert("L"), np.uint16) * 257).save(f"a.{suffix}")
    assert gap(read_picture(f"a.{suffix}"), clean.convert("L")) == 0


def test_rotation_is_applied_and_no_tag_reaches_the_output(clean):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSLatitudeRef] = "N"
    clean.transpose(Image.Transpose.ROTATE_90).save("a.jpg", exif=exif, comment="at home")
    assert gap(read_picture("a.jpg"), clean) < 3
    result = viz.dream(small_model(), "a.jpg", steps=1)
    for suffix in ("jpg", "png", "webp", "heic"):
        saved = Image.open(result.save(f"out.{suffix}"))
        assert not saved.getexif().get_ifd(ExifTags.IFD.GPSInfo) and "comment" not in saved.info


def test_a_colour_profile_is_honoured(clean):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = profile.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    Image.merge("RGB", clean.split()[::-1]).save("a.png", icc_profile=swapped)
    assert gap(read_picture("a.png"), clean) < 1


def test_transparency_is_composed_on_white_for_a_model():
    Image.new("RGBA", (4, 4), (0, 0, 0, 0)).save("a.png")
    assert viz.spaces.Image((3, 4, 4)).reader.read("a.png", (4, 4)).min() == 1


def test_arrays_and_tensors(clean):
    array = np.array(clean)
    tensor = torch.tensor(array).permute(2, 0, 1)
    for source in (clean, array, array / 255, tensor, tensor / 255, tensor[None] / 255):
        assert gap(read_picture(source), clean) == 0
    with pytest.raises(viz.Error, match=r"0\.\.1"):
        read_picture(tensor / 100 - 1)


@pytest.mark.parametrize(
    ("kept", "cause"), [(0, "empty"), (3, "not a picture"), (-60, "truncated")]
)
def test_a_bad_file_is_named_with_its_cause(clean, kept, cause):
    clean.save("a.jpg")
    Path("a.jpg").write_bytes(Path("a.jpg").read_bytes()[:kept])
    with pytest.raises(viz.Error, match=f"a.jpg: .*{cause}"):
        read_picture("a.jpg")


def test_over_200_megapixels_is_refused_from_the_header():
    Path("a.pbm").write_bytes(b"P4 20000 10001 ")
    limit = Image.MAX_IMAGE_PIXELS
    with pytest.raises(viz.Error, match="200 megapixels"):
        read_picture("a.pbm")
    assert limit == Image.MAX_IMAGE_PIXELS


@needs_shared
def test_every_real_file_opens():
    def read(path):
        return read_picture(path, levels=(0, 1023) if path.name.startswith("16bit") else None)

    files = [path for path in FORMATS.rglob("*.*") if path.suffix != ".txt"]
    assert len(files) > 60 and {read(path).mode for path in files} == {"RGB", "RGBA"}


@needs_shared
def test_real_files_that_show_the_same_read_the_same():
    def read(name):
        return read_picture(FORMATS / name)

    upright = read("exif/Landscape_1.jpg")
    assert all(gap(read(f"exif/Landscape_{n}.jpg"), upright) < 5 for n in range(2, 9))
    for suffix in ("jpg", "webp", "avif", "heic", "gif", "bmp"):
        assert gap(read(f"pillow/hopper.{suffix}"), read("pillow/hopper.png")) < 8
    for interlaced in FORMATS.glob("pngsuite/basi*"):
        assert read(interlaced) == read(str(interlaced).replace("basi", "basn"))
    assert all(read(path).mode == "RGBA" for path in FORMATS.glob("pngsuite/tb*[68].png"))
    with pytest.raises(viz.Error, match="--levels 0,1023"):
        read("pillow/16bit.cropped.tif")
