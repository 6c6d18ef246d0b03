import io
import random
import shlex
import struct
import traceback
import zlib

import pytest
from PIL import Image, ImageFilter, ImageOps

from mandate.ethereum import Signature
from signer.sources import MAX_FILE_BYTES, Scanner, read_sources
from signer.ur import UR
from tests.signer.rig import picture_of, plain_parts, refusal

ANSWER = UR("eth-signature", random.Random(1).randbytes(100))
[TEXT] = plain_parts(ANSWER)
PARTS = plain_parts(ANSWER, 40)
SIGNATURE = Signature(2**255 + 0xABC, 2**254, 28)
KEY = "ac0974bec39a17e36ba4a6b4d238ff944bacb478cbed5efcae784d7bf4f2ff80"
PHRASE = "legal winner thank year wave sausage worth useful legal winner thank yellow"


def saved(picture, kind="PNG", **options):
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return file.getvalue()


def photo(code):
    """The code on a phone's screen: tilted, soft, dim, unevenly lit and grainy."""
    scene = Image.new("L", (1280, 960), 40)
    scene.paste(code.resize((520, 520), Image.Resampling.BILINEAR), (380, 220))
    tilt = (1, 0.08, -30, 0.03, 1.05, -20, 0.00006, 0.00008)
    scene = scene.transform(scene.size, Image.Transform.PERSPECTIVE, tilt).rotate(17)
    scene = Image.blend(scene, Image.linear_gradient("L").resize(scene.size), 0.4)
    grain = Image.frombytes("L", scene.size, random.Random(2).randbytes(1280 * 960))
    return saved(Image.blend(scene.filter(ImageFilter.GaussianBlur(2)), grain, 0.08), "JPEG")


def on_glass(code, colour):
    picture = Image.new("RGB", code.size, colour)
    picture.putalpha(ImageOps.invert(code))
    return saved(picture)


def turned_by_exif(code):
    exif = Image.Exif()
    exif[0x0112] = 7
    return saved(code.transpose(Image.Transpose.TRANSVERSE), "JPEG", exif=exif)


def claiming(width, height):
    png = saved(Image.new("1", (1, 1)))
    header = b"IHDR" + struct.pack(">II", width, height) + png[24:29]
    return png[:12] + header + zlib.crc32(header).to_bytes(4) + png[33:]


def animation(frames, side):
    """A GIF of a few bytes a frame, whatever its canvas."""
    frame = b"\x2c" + struct.pack("<4H", 0, 0, 1, 1) + b"\0\2\2\x44\1\0"
    return b"GIF89a" + struct.pack("<HH", side, side) + b"\x80" + bytes(8) + frame * frames + b";"


@pytest.mark.parametrize(
    "spoil",
    [
        photo,
        turned_by_exif,
        lambda code: on_glass(code, "black"),
        lambda code: on_glass(code, "white"),
        lambda code: saved(ImageOps.invert(code)),
        lambda code: saved(code.convert("CMYK"), "JPEG", quality=15),
        lambda code: saved(code.resize((code.width // 2,) * 2), "WEBP"),
    ],
)
def test_imperfect_pictures(spoil):
    assert Scanner().add_file(spoil(picture_of(TEXT))) == [ANSWER]


def test_several_codes_in_one_picture_and_a_stray_one():
    sheet = Image.new("L", (1400, 400), 255)
    for index, text in enumerate([*PARTS, "https://example.org"]):
        sheet.paste(picture_of(text), (350 * index, 20))
    assert Scanner().add_file(saved(sheet)) == [ANSWER]


def test_parts_spread_over_text_a_file_a_picture_and_stdin(tmp_path, monkeypatch):
    (tmp_path / "a.txt").write_text(f"\ufeff\r\n  {PARTS[0].lower()} \r\n\r\n")
    picture_of(PARTS[1]).save(tmp_path / "b.png")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(PARTS[2].encode())))
    files = [str(tmp_path / "a.txt"), str(tmp_path / "b.png")]
    assert read_sources([*files, "-", SIGNATURE.hex(), TEXT]) == [ANSWER, SIGNATURE]
    error = refusal(read_sources, files)
    assert error.code == "incomplete-code"
    assert "2 of 3 parts" in error.message


@pytest.mark.parametrize("form", ["{}", " {}\r\n", '"{}"', "\ufeff{}"])
def test_a_signature_as_tools_print_it(form):
    for digits in (SIGNATURE.hex(), SIGNATURE.hex()[2:].upper(), SIGNATURE.hex()[:-2] + "01"):
        assert read_sources([form.format(digits)]) == [SIGNATURE]


def test_json_comes_back_without_its_bom():
    assert Scanner().add_file(b'\xef\xbb\xbf {"a": 1}\r\n') == [b' {"a": 1}\r\n']


def test_names_as_terminals_paste_them(tmp_path, monkeypatch):
    path = tmp_path / "Owner's shot (1).png"
    picture_of(TEXT).save(path)
    monkeypatch.setenv("HOME", str(tmp_path))
    escaped = "".join("\\" + char if char in " '()" else char for char in path.name)
    for name in (f"{path} \n", shlex.quote(str(path)) + " ", f'"{path}"', f"~/{escaped}"):
        assert Scanner().add(name) == [ANSWER]


def test_a_prompt_goes_on_after_a_blank_or_bad_line():
    scanner = Scanner()
    assert (scanner.add(PARTS[0]), scanner.add("\n"), scanner.progress) == ([], [], (1, 3))
    assert refusal(scanner.add, PARTS[1][:-5]).code == "bad-code"
    assert (scanner.add(PARTS[1]), scanner.add(PARTS[2]), scanner.progress) == ([], [ANSWER], None)


@pytest.mark.parametrize(
    "secret",
    [
        KEY,
        "0x" + KEY.upper(),
        f"PRIVATE_KEY=0x{KEY}",
        "xprv9s21ZrQH143K" + "3QTDL4LXw2F7HEK3wJUD2nW2nRk4stbPy6cq3jPPqjiChkVvvNKmPGJxWUtg6L" * 2,
        PHRASE,
        "\n".join(f"{number}. {word}" for number, word in enumerate(PHRASE.split(), 1)),
        "101920151790203919831533203119191019201517902040",
    ],
)
def test_a_secret_is_named_and_never_repeated(secret, tmp_path):
    (tmp_path / "text").write_text(secret)
    picture_of(secret).save(tmp_path / "code.png")
    for source in (secret, str(tmp_path / "text"), str(tmp_path / "code.png")):
        error = refusal(read_sources, [TEXT, source])
        assert (error.code, error.message[:9]) == ("private-key", "source 2:")
        assert secret[-12:] not in "".join(traceback.format_exception(error)) + error.hint


@pytest.mark.parametrize(
    ("make", "code"),
    [
        (lambda: saved(Image.new("RGB", (300, 300), "teal")), "no-code"),
        (lambda: b" \n", "no-code"),
        (lambda: saved(picture_of("ethereum:0x" + KEY[:40])), "wrong-type"),
        (lambda: saved(picture_of(TEXT))[:400], "bad-picture"),
        (lambda: claiming(9_000, 9_000), "too-large"),
        (lambda: claiming(12_000, 12_000), "too-large"),
        (lambda: claiming(2**30, 2**30), "too-large"),
        (lambda: animation(100_000, 1), "too-large"),
        (lambda: animation(400, 2_000), "too-large"),
        (lambda: bytes(MAX_FILE_BYTES + 1), "too-large"),
        (lambda: TEXT.encode() * 2_000, "too-large"),
        (lambda: b"\0\0\0\x18ftypheic" + bytes(500_000), "bad-source"),
        (lambda: b"hunter2 \xff", "bad-source"),
    ],
)
def test_bad_files(make, code, tmp_path):
    (tmp_path / "file").write_bytes(make())
    assert refusal(read_sources, [str(tmp_path / "file")]).code == code


@pytest.mark.parametrize("source", ["hunter2.png", "hunter2'", "hunter2" * 999, "~hunter2\0", "."])
def test_a_name_that_leads_nowhere_is_not_repeated(source):
    error = refusal(read_sources, [source])
    assert error.code == "bad-source"
    assert "hunter2" not in error.message + error.hint
