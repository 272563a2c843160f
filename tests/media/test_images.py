import numpy as np
import pytest
from PIL import Image, ImageOps

from poultrydata import InputError
from poultrydata.media import images
from tests.formats.files import JPEG, picture


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize(("orientation", "size"), [(None, (200, 100)), (6, (100, 200))])
def test_header_pixels_and_copy_agree_on_which_way_is_up(tmp_path, kind, orientation, size):
    source, copy = tmp_path / "鸡.img", tmp_path / "copy.img"
    source.write_bytes(picture(orientation=orientation, kind=kind))
    images.copy_image(source, copy)
    assert images.image_size(source) == images.read_image(source).shape[1::-1] == size
    assert images.read_header(copy) == (*size, 1, False)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_turned_as_pillow_turns_it(tmp_path, kind, orientation):
    exif, pixels = Image.Exif(), np.zeros((16, 32, 3), np.uint8)
    exif[0x0112], pixels[:8, :8] = orientation, 255
    Image.fromarray(pixels).save(tmp_path / "a.img", kind, exif=exif)
    with Image.open(tmp_path / "a.img") as stored:
        upright = np.asarray(ImageOps.exif_transpose(stored))
    np.testing.assert_array_equal(images.read_image(tmp_path / "a.img") > 127, upright > 127)


def test_a_picture_with_a_damaged_tag_is_still_copied_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112], exif[0x011A] = 6, 72.5
    Image.new("RGB", (200, 100)).save(tmp_path / "a.jpg", exif=exif)
    # The fraction of the resolution, under the tag of its unit, which is a whole number.
    damaged = (tmp_path / "a.jpg").read_bytes().replace(b"\x01\x1a\x00\x05", b"\x01\x28\x00\x0b")
    (tmp_path / "a.jpg").write_bytes(damaged)
    images.copy_image(tmp_path / "a.jpg", tmp_path / "b.jpg")
    assert images.read_header(tmp_path / "b.jpg") == (100, 200, 1, False)


@pytest.mark.parametrize("mode", ["RGBA", "P", "L", "I;16"])
def test_every_mode_is_read_as_rgb_and_copied_untouched(tmp_path, mode):
    Image.new(mode, (6, 4)).save(tmp_path / "a.png")
    images.copy_image(tmp_path / "a.png", tmp_path / "b.png")
    pixels = images.read_image(tmp_path / "a.png")
    assert (pixels.shape, pixels.dtype) == ((4, 6, 3), np.uint8)
    assert (tmp_path / "a.png").read_bytes() == (tmp_path / "b.png").read_bytes()


def test_a_tiff_of_64_bit_temperatures_has_a_size(tmp_path):
    images.write_image(tmp_path / "a.tiff", np.full((4, 6), 21.5))
    assert images.image_size(tmp_path / "a.tiff") == (6, 4)


@pytest.mark.parametrize("content", [b"P5 9000000 6 65535 ", b"version https://git-lfs", JPEG[:30]])
def test_a_faulty_header_is_damage(tmp_path, monkeypatch, content):
    monkeypatch.delattr(Image, "open")  # Ultralytics swaps it for one that installs packages.
    (tmp_path / "a.png").write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        images.read_image(tmp_path / "a.png")


def test_an_image_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(images, "MAX_PIXELS", 100)
    (tmp_path / "a.jpg").write_bytes(JPEG)
    with pytest.raises(InputError, match="at most 100 pixels"):
        images.read_image(tmp_path / "a.jpg")
