"""Bad input gets one line with a code and a next step. Nothing is lost, and no secret is shown."""

import json

import cbor2
import pytest
from PIL import Image

from signer import bytewords
from tests.owner.rig import answers, fault
from tests.signer.rig import picture_of
from tests.support.cli import LIMITS, Cli
from tests.support.owner import PASSWORD, Owner
from tests.support.phone import OTHER_MNEMONIC, OWNER, Phone
from tests.support.practice import Practice

SECRET = "ac0974bec39a17e36ba4a6b4d238ff944bacb478cbed5efcae784d7bf4f2ff80"


@pytest.fixture
def refuses(cli):
    def check(code, *arguments, status=1):
        before = cli.files()
        line = cli.fails(code, *arguments, status=status)
        result = cli.run(*arguments, "--json")
        assert set(result.json["error"]) == {"code", "message", "hint"}
        assert (result.json["error"]["code"], result.status) == (code, status)
        assert cli.files() == before
        return line + result.text

    return check


@pytest.fixture
def exported(live):
    live.ok("export", "--out", path := live.folder / "mandate.json")
    return path


def test_a_wrong_password_stops_before_anything_is_sent(live, owner, refuses, listed):
    live.ceremony("rotate", owner, "--offline")
    (wrong := live.folder / "wrong").write_text("not the password at all")
    assert "not the password" not in refuses("wrong-password", "submit", "--password-file", wrong)
    assert listed() == [live.terms.agent]


@pytest.mark.parametrize(
    ("code", "content"),
    [
        ("weak-password", b"short\n"),
        ("weak-password", b""),
        ("bad-password-file", b"first line of it\nsecond line"),
        ("bad-password-file", PASSWORD.encode("utf-16")),
        ("bad-password-file", b"x" * 9000),
    ],
)
def test_an_unfit_password_file_is_named(cli, owner, refuses, code, content):
    cli.password_file.write_bytes(content)
    refuses(code, "new", "--owner", owner.address, *LIMITS, "--via", "terminal", *cli.password)


@pytest.mark.parametrize("form", ["{}", "{}\r\n", "\ufeff{}\r\n", "{}\n\n"])
def test_a_password_file_is_read_however_it_was_saved(live, form):
    live.password_file.write_bytes(form.format(PASSWORD).encode())
    assert live.json("submit", *live.password)["status"] == "active"


def test_an_unseen_space_in_a_password_file_is_pointed_out(live):
    live.password_file.write_text(PASSWORD + " \n")
    assert "outer spaces" in live.run("submit", *live.password).err


def test_with_no_terminal_a_password_needs_its_file(cli, owner, refuses):
    flags = ("--owner", owner.address, *LIMITS, "--via", "terminal")
    assert "--password-file" in refuses("password-needed", "new", *flags)


@pytest.mark.parametrize(
    ("code", "damage"),
    [
        ("malformed", lambda data: data[:-50]),
        ("malformed", lambda data: b""),
        ("malformed", lambda data: b"\x89PNG\xff" * 9),
        ("malformed", lambda data: b"[" * 50_000),
        ("malformed", lambda data: data + b" " * 2**21),
        ("bad-signature", lambda data: data.replace(b'"100 USD"', b'"900 USD"')),
    ],
)
def test_a_damaged_or_oversized_mandate_file(exported, refuses, code, damage):
    exported.write_bytes(damage(exported.read_bytes()))
    refuses(code, "verify", exported)
    refuses(code, "import", exported)


def test_a_mandate_file_that_was_saved_again_still_verifies(live, exported):
    expected = live.json("verify", exported)
    text = json.dumps(json.loads(exported.read_text()), indent="\t", sort_keys=True)
    exported.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert live.json("verify", exported) == expected
    assert live.json("verify", "-", stdin=exported.read_bytes()) == expected


def test_verify_judges_owner_time_and_successors(live, other, owner, exported, refuses):
    other.fails("usage", "verify", exported, status=2)
    refuses("wrong-owner", "verify", exported, "--owner", OWNER)
    refuses("expired", "verify", exported, "--at", live.terms.message()["expires"])
    refuses("not-yet-valid", "verify", exported, "--at", "2020-01-01")
    refuses("usage", "verify", exported, "--at", "01/02/2027", status=2)
    refuses("file-error", "verify", exported.with_name("absent"))
    live.ceremony("amend", owner, "--max-order", "50")
    refuses("superseded", "verify", exported)


@pytest.mark.parametrize(
    ("code", "damage"),
    [
        ("damaged-key", lambda key: key | {"ciphertext": key["ciphertext"][2:]}),
        ("damaged-key", lambda key: key | {"argon2id": key["argon2id"] | {"memoryKib": 2**40}}),
        ("wrong-password", lambda key: key | {"salt": "00" * 16}),
    ],
)
def test_a_damaged_key_is_not_imported(cli, other, owner, refuses, code, damage):
    other.new(owner)
    document = other.json("export", "--with-key")
    (file := cli.folder / "key.json").write_text(
        json.dumps(document | {"key": damage(document["key"])})
    )
    refuses(code, "import", file, "--owner", owner.address, *cli.password)


@pytest.mark.parametrize("content", [b"{", b" " * 2**20])
def test_rotate_is_the_way_out_of_a_damaged_key_file(live, owner, refuses, listed, content):
    (live.home.path / "current.json").write_bytes(content)
    code = "malformed" if content == b"{" else "damaged-file"
    assert "current.json" in refuses(code, "export")
    assert live.findings() == {"state-unreadable": "mandate rotate"}
    live.ceremony("rotate", owner)
    assert listed() == [live.terms.agent]


def test_an_answer_to_another_request_or_from_another_account(cli, refuses):
    flags, phone = ("--owner", OWNER, *LIMITS), Phone()
    cli.ok("pair", *phone.sync())
    old = phone.sign(cli.requests("new", *flags)[0].with_suffix(".ur").read_text().split())
    requests = cli.requests("new", *flags, "--restart")
    refuses("wrong-request", "scan", *old)
    assert OWNER in refuses("wrong-signer", "scan", answers(Owner(), requests)[0])
    refuses("wrong-type", "scan", *phone.sync())


def test_a_good_answer_is_kept_when_its_neighbour_is_refused(cli, owner):
    requests = cli.requests("new", "--owner", owner.address, *LIMITS)
    mandate, approval = answers(owner, requests)
    cli.fails("wrong-signer", "scan", answers(Owner(), requests)[1], mandate)
    assert cli.json("scan", approval)["status"] == "active"


@pytest.mark.parametrize("secret", [SECRET, "0x" + SECRET, OTHER_MNEMONIC])
def test_a_private_key_offered_at_pairing_is_neither_stored_nor_shown(cli, refuses, secret):
    (text := cli.folder / "key.txt").write_text(secret)
    picture_of(secret).save(picture := cli.folder / "key.png")
    for source in (secret, text, picture):
        assert secret[2:20] not in refuses("private-key", "pair", source)
    pasted = cli.run("pair", "--via", "terminal", stdin=secret.encode() + b"\n")
    assert "private-key" in pasted.err
    assert secret[2:20] not in pasted.text
    assert not cli.home.path.exists()


@pytest.mark.parametrize("secret", ["0x" + SECRET, OTHER_MNEMONIC])
@pytest.mark.parametrize(
    "place",
    [
        "new --owner",
        "new --network",
        "new --days",
        "new --network testnet --via terminal --max-order",
        "new --network testnet --via terminal --fee-rate 0.01 --fee-recipient",
        "new",
        "verify",
        "sign - --keystore",
        "status --venue-url",
        "",
    ],
)
def test_a_secret_in_the_wrong_place_is_not_repeated(cli, place, secret):
    result = cli.run(*place.split(), secret, stdin=b"{}")
    assert result.status in (1, 2)
    assert secret[2:26] not in result.text


@pytest.mark.parametrize(
    ("typed", "code", "status"),
    [
        (["--password-file", PASSWORD], "file-error", 1),
        ([f"--password-file={PASSWORD}=1"], "file-error", 1),
        (["--password-file", *PASSWORD.split()], "usage", 2),
    ],
)
@pytest.mark.parametrize("command", ["guard --port 0", "client add bot"])
def test_a_password_in_place_of_its_file_is_not_repeated(
    live, refuses, command, typed, code, status
):
    said = refuses(code, *command.split(), *typed, status=status)
    assert "--password-file names no file" in said
    assert not any(word in said for word in PASSWORD.split())


def test_a_phrase_without_quotes_is_not_repeated_either(cli):
    assert "abandon" not in cli.fails("usage", "new", *OTHER_MNEMONIC.split(), status=2)


def test_an_address_with_twelve_runs_of_letters_is_no_phrase(cli):
    address = "0x" + "1a" * 11 + "1" * 18
    assert address in cli.fails("usage", "status", address, status=2)


def test_a_picture_with_no_code(cli, refuses):
    Image.new("RGB", (400, 300), "teal").save(picture := cli.folder / "wall.jpg")
    refuses("no-code", "pair", picture)
    refuses("no-code", "scan", picture)
    refuses("bad-source", "scan", cli.folder / "absent.png")


def test_a_ur_that_claims_a_huge_size(refuses):
    body = bytewords.encode(cbor2.dumps([1, 2**30, 2**32 - 1, 0, b"\0\0\0\0"]))
    refuses("too-large", "pair", f"ur:crypto-hdkey/1-{2**30}/{body}")


def test_a_venue_that_answers_nonsense(live, owner, venue, refuses):
    fault(venue, "/info", "nonsense")
    refuses("venue-unreachable", "rotate", "--via", "terminal", status=3)
    assert live.run("status").status == 3


def test_a_venue_that_is_down(tmp_path, owner):
    with Practice() as venue:
        (cli := Cli(tmp_path, venue.url)).new(owner)
    before = cli.files()
    assert venue.url in cli.fails("venue-unreachable", "rotate", "--via", "terminal", status=3)
    assert cli.files() == before
