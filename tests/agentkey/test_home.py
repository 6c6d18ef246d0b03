import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from agentkey.home import CURRENT, IDENTITY, Home, read_grant
from mandate import MandateError
from tests.support.owner import PASSWORD, Owner, limits


@pytest.fixture
def owner():
    return Owner()


@pytest.fixture
def home(owner, tmp_path):
    return owner.make_home(tmp_path / "home")


def code_of(work, *arguments):
    with pytest.raises(MandateError) as refusal:
        work(*arguments)
    return refusal.value.code


def test_everything_is_private_whatever_the_umask(owner, tmp_path):
    (tmp_path / "home").mkdir(mode=0o755)
    before = os.umask(0)
    try:
        home = owner.make_home(tmp_path / "home")
    finally:
        os.umask(before)
    modes = {(p.is_dir(), p.stat().st_mode & 0o777) for p in (home.path, *home.path.rglob("*"))}
    assert modes == {(True, 0o700), (False, 0o600)}


def test_a_write_that_fails_leaves_the_old_file(home, monkeypatch):
    before = {path.name: path.read_bytes() for path in home.path.glob("*.*")}
    monkeypatch.setattr("agentkey.folder._sync", lambda _: os.close(-1))
    with pytest.raises(OSError):
        home.write(CURRENT, b"new")
    assert {path.name: path.read_bytes() for path in home.path.glob("*.*")} == before


def test_edits_at_once_lose_nothing(home):
    def count(_):
        with (mine := Home(home.path)).editing():
            mine.write("count", (mine.read("count") or b"") + b"+")

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(count, range(24)))
    assert home.read("count") == b"+" * 24


def test_promotion_deletes_the_old_key_and_keeps_the_old_mandate(owner, home):
    old, new = home.current(), owner.stage_key(home)
    assert (home.current(), home.pending()) == (old, new)
    home.promote(new)
    home.promote(new)
    assert (home.pending(), home.archive()) == (None, [old.mandate, new.mandate])
    assert home.current().unseal(PASSWORD).address == new.key.agent
    assert not any(old.key.ciphertext in path.read_text() for path in home.path.rglob("*.json"))


def test_only_a_newer_mandate_replaces_one(owner, home):
    old = home.current()
    new = owner.amend(home, max_order_usd="1")
    twin = replace(new.mandate.terms, limits=limits(max_order_usd="9999"))
    assert code_of(home.stage, old) == "superseded"
    assert code_of(home.stage, read_grant(owner.document(twin), owner.address)) == "superseded"


def test_an_address_is_never_approved_twice(owner, home):
    first = home.current().key.agent
    home.promote(owner.stage_key(home))
    again = owner.terms(first, nonce=home.newest_nonce() + 1)
    assert code_of(home.stage, read_grant(owner.document(again), owner.address)) == "retired-key"


def test_swapping_the_trusted_owner_does_not_free_the_key(home):
    sealed, thief = home.current().key, Owner()
    forged = read_grant(thief.document(thief.terms(sealed.agent)) | {"key": sealed}, thief.address)
    assert code_of(forged.unseal, PASSWORD) == "wrong-password"


@pytest.mark.parametrize("name", [CURRENT, IDENTITY])
@pytest.mark.parametrize("damage", ["empty", "huge", "link", "folder", "pipe"])
def test_damaged_is_never_taken_for_absent(home, name, damage):
    (path := home.path / name).unlink()
    {
        "empty": path.touch,
        "huge": lambda: path.write_text(" " * 70_000),
        "link": lambda: path.symlink_to("nowhere"),
        "folder": path.mkdir,
        "pipe": lambda: os.mkfifo(path),
    }[damage]()
    with pytest.raises(MandateError, match=name):
        home.current()


def test_a_write_clears_up_after_a_killed_one_and_leaves_an_editors_file(home):
    for name in (".pending.json.abc.unfinished", ".policy.toml.swp"):
        (home.path / name).touch()
    home.write("policy.toml", b"")
    assert [path.name for path in home.path.glob(".*")] == [".policy.toml.swp"]
