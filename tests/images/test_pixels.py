"""Images as people save them give the pixels that those people see."""

import base64
import struct
import zlib

import numpy as np
import pillow_heif
import pytest
from PIL import Image, PngImagePlugin
from support.projectors import noise, saved

from lastword.images import decoders
from lastword.images.decoders import picture_of
from lastword.images.sources import MediaAccess, read

pillow_heif.register_heif_opener()


def page():
    """White, with a dark corner at the top left and a grey one at the bottom right."""
    image = Image.new("L", (96, 64), 255)
    image.paste(0, (0, 0, 32, 32))
    image.paste(128, (64, 32, 96, 64))
    return image


def turned(orientation, transposition, format):
    (exif := Image.Exif())[0x0112] = orientation
    return saved(page().transpose(transposition).convert("RGB"), format, exif=exif.tobytes())


def on_nothing(mode):
    """Its white is transparent black."""
    image = page().point(lambda value: value % 255).convert(mode)
    image.putalpha(page().point(lambda value: 255 * (value < 255)))
    return image


def mistyped():
    """Orientation 6, and a resolution that is text."""
    entries = struct.pack("<HHIHH", 0x0112, 3, 1, 6, 0) + struct.pack("<HHI4s", 0x011A, 2, 4, b"abc")
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + entries + bytes(4)


def with_spoiled_exif(format):
    (exif := Image.Exif())[0x010F] = "maker"
    data = saved(page().convert("RGB"), format, exif=exif.tobytes())
    assert b"MM\0*" in data
    return data.replace(b"MM\0*", b"????", 1)


def with_long_xmp():
    (info := PngImagePlugin.PngInfo()).add_itxt("XML:com.adobe.xmp", " " * (2 << 20), zip=True)
    return saved(on_nothing("RGB"), pnginfo=info)


def deep(dtype, white, format="TIFF", **options):
    return saved(Image.fromarray((np.asarray(page()) / 255 * white).astype(dtype)), format, **options)


def white_is_zero(dtype, white):
    data = saved(Image.fromarray(((1 - np.asarray(page()) / 255) * white).astype(dtype)), "TIFF")
    return data.replace(struct.pack("<HHIH", 262, 3, 1, 1), struct.pack("<HHIH", 262, 3, 1, 0), 1)


SAVED = {
    **{
        f"mistyped EXIF, {format}": lambda format=format: saved(
            page().transpose(Image.Transpose.ROTATE_90), format, exif=mistyped()
        )
        for format in ("JPEG", "PNG", "WEBP")
    },
    **{
        f"unreadable EXIF, {format}": lambda format=format: with_spoiled_exif(format)
        for format in ("JPEG", "PNG", "WEBP", "AVIF", "HEIF")
    },
    "long XMP": with_long_xmp,
    "16 bits, white is zero": lambda: white_is_zero(np.uint16, 65535),
    "floats, white is zero": lambda: white_is_zero(np.float32, 1),
    "floats up to 1": lambda: deep(np.float32, 1),
    "floats up to 255": lambda: deep(np.float32, 255, compression="tiff_lzw"),
    "32 bits": lambda: deep(np.int32, 2**31 - 1),
    "16 bits, transparent": lambda: saved(
        Image.fromarray((np.asarray(page()) % 255).astype(np.uint16) * 257 + (np.asarray(page()) == 255)),
        transparency=1,
    ),
    "held upright, TIFF": lambda: turned(6, Image.Transpose.ROTATE_90, "TIFF"),
    "held upright, AVIF": lambda: turned(6, Image.Transpose.ROTATE_90, "AVIF"),
    **{format: lambda format=format: saved(page().convert("RGB"), format) for format in ("JPEG", "PNG", "WEBP", "GIF")},
    **{
        format: lambda format=format: saved(page().convert("RGB"), format) for format in ("HEIF", "AVIF", "BMP", "TIFF")
    },
    "grey": lambda: saved(page(), "JPEG", progressive=True),
    "CMYK": lambda: saved(page().convert("CMYK"), "JPEG"),
    "16 bits": lambda: saved(Image.fromarray(np.asarray(page()).astype(np.uint16) * 257)),
    "transparent": lambda: saved(on_nothing("RGB")),
    "transparent grey": lambda: saved(on_nothing("L")),
    "transparent palette": lambda: saved(on_nothing("RGB").quantize(4, Image.Quantize.FASTOCTREE)),
    "animated": lambda: saved(page(), "GIF", save_all=True, append_images=[Image.new("L", (96, 64))]),
    "held upright": lambda: turned(6, Image.Transpose.ROTATE_90, "JPEG"),
    "upside down": lambda: turned(3, Image.Transpose.ROTATE_180, "WEBP"),
    "held upright, HEIC": lambda: turned(6, Image.Transpose.ROTATE_90, "HEIF"),
}


@pytest.mark.parametrize("kind", SAVED)
def test_every_way_to_save_a_page_gives_that_page(kind):
    pixels = picture_of(SAVED[kind]()).decode()
    assert (pixels.mode, pixels.size) == ("RGB", (96, 64))
    assert np.abs(np.asarray(pixels, int) - np.asarray(page(), int)[..., None]).mean() < 3


def test_a_photo_of_48_megapixels_is_turned_upright_and_made_smaller():
    (exif := Image.Exif())[0x0112] = 6
    photo = page().transpose(Image.Transpose.ROTATE_90).resize((8064, 6048), Image.Resampling.NEAREST)
    pixels = picture_of(saved(photo, "JPEG", exif=exif.tobytes())).decode()
    assert (pixels.size, pixels.getpixel((9, 9))) == ((3024, 4032), (0, 0, 0))


def test_a_callers_image_is_left_as_it_was_and_known_by_its_pixels():
    image = noise(0, (5000, 4000))
    assert picture_of(image).digest == picture_of(image.copy()).digest != picture_of(noise(1)).digest
    assert image.size == (5000, 4000)


def test_shrinking_in_strips_leaves_no_seam(monkeypatch):
    monkeypatch.setattr("lastword.images.pixels._USEFUL_PIXELS", 10_000)
    monkeypatch.setattr("lastword.images.pixels._STRIP_PIXELS", 5_000)
    image = noise(0, (301, 257))
    shrunk = picture_of(image).decode()
    assert shrunk.size == (108, 92)
    assert np.abs(np.asarray(shrunk, int) - np.asarray(image.resize(shrunk.size))).max() <= 1


def test_a_decoder_that_takes_too_much_memory_is_ended_and_the_next_image_is_read(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(decoders, "MOST_MEMORY", 100 << 20)
        with pytest.raises(ValueError, match="it takes over 100 MiB to decode"):
            picture_of(saved(Image.new("1", (8900, 8900)), transparency=0)).decode()
    assert picture_of(saved(page())).decode().size == (96, 64)


def claiming(width, height):
    """A PNG whose header alone has this size."""
    data, header = saved(page()), b"IHDR" + struct.pack(">II5B", width, height, 8, 0, 0, 0, 0)
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"%PDF-1.7\n", "it is a PDF"),
        (b"RIFF\0\0\0\0WAVEfmt ", "it is no JPEG"),
        (b"<svg/>", "it is no JPEG"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "it is no JPEG"),
        (claiming(9000, 9000), "1 to 80,000,000 pixels, and this one is 9000×9000"),
        (claiming(1, 80_000_000), "a side of an image may have at most 100,000 pixels"),
        (claiming(60000, 60000), "at most 80,000,000 pixels"),
    ],
    ids=range(7),
)
def test_what_is_no_image_or_too_large_is_refused_by_its_header(data, cause):
    with pytest.raises(ValueError, match=cause):
        picture_of(data).decode()


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "GIF", "HEIF"])
def test_damage_anywhere_is_a_plain_error(format):
    data, random = saved(noise(0, (48, 48)), format), np.random.default_rng(0)
    with pytest.raises(ValueError, match=r"damaged|it is no"):
        picture_of(data[: len(data) // 2]).decode()
    for _ in range(40):
        spoiled = bytearray(data)
        spoiled[random.integers(min(len(data), 400))] ^= 1 << random.integers(8)
        try:
            mode = picture_of(bytes(spoiled)).decode().mode
        except ValueError:
            continue
        assert mode == "RGB"


DATA = bytes(range(256))
PLAIN = base64.b64encode(DATA).decode()


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        f"data:image/png;base64,{PLAIN}",
        f"DATA:application/octet-stream;charset=utf-8;base64,{PLAIN}\n",
        base64.encodebytes(DATA).decode().replace("\n", "\r\n"),
        base64.urlsafe_b64encode(DATA).decode().rstrip("="),
        PLAIN.replace("+", "%2B"),
    ],
    ids=range(6),
)
def test_base64_in_any_spelling(text):
    assert read(text, MediaAccess()) == DATA


def test_files_are_read_only_inside_the_shared_folder(tmp_path):
    (folder := tmp_path / "shared").mkdir()
    (folder / "a b.png").write_bytes(DATA)
    (tmp_path / "secret.png").write_bytes(DATA)
    (folder / "link.png").symlink_to(tmp_path / "secret.png")
    for name in ("a%20b.png", f"{folder}/a b.png"):
        assert read(f"file://{name}", MediaAccess(folder)) == DATA
    for name in ("../secret.png", "%2e%2e/secret.png", f"{tmp_path}/secret.png", "link.png", "absent.png", "", "a\0"):
        with pytest.raises(ValueError, match="--media-path has no file"):
            read(f"file://{name}", MediaAccess(folder))
    with pytest.raises(ValueError, match="no file is read without --media-path"):
        read(f"file://{folder}/a b.png", MediaAccess())
    with pytest.raises(ValueError, match="it is not base64"):
        read(f"{folder}/a b.png", MediaAccess(folder))
