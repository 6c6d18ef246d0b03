"""Slips between ceremonies that must cost neither a key nor a revocation."""

from unittest import mock

from tests.owner.rig import answers


def test_an_earlier_answer_does_not_hold_up_a_revocation(live, owner, listed):
    earlier = answers(owner, live.requests("rotate"))
    live.ok("scan", *earlier, *live.password)
    signatures = answers(owner, live.requests("revoke"))
    assert "Ignored an answer" in live.ok("scan", earlier[1], *signatures).text
    assert listed() == []


def test_a_folder_holds_one_ceremonys_requests_and_other_files_stay(live, tmp_path):
    live.ok("rotate", "--out", folder := tmp_path / "requests-out", *live.password)
    (folder / "1-notes.json").touch()
    live.ok("revoke", "--out", folder)
    assert {path.stem for path in folder.iterdir()} == {"1-notes", "1-revocation"}


def test_an_approval_sent_after_a_revocation_is_warned_of_and_found(live, other, owner, listed):
    live.ok("export", "--with-key", "--out", file := live.folder / "mandate.json")
    other.ok("import", file, "--owner", owner.address, *other.password)
    assert "Nothing is waiting" in [other.ok("submit", *other.password) for _ in range(2)][-1].text
    live.ceremony("rotate", owner)
    live.ok("export", "--with-key", "--out", file)
    other.ok("import", file)
    assert "can start that key until" in live.ceremony("revoke", owner).text
    assert other.findings()["setup-needed"] == "mandate rotate --restart"
    other.ok("submit", *other.password)
    assert live.findings()["unknown-agent"] == "mandate revoke"
    live.ceremony("revoke", owner)
    assert listed() == []


def test_a_revocation_that_finds_nothing_says_where_it_looked(other, owner):
    revoke = ("revoke", "--via", "terminal", "--owner", owner.address, "--network", "testnet")
    result = other.run(*revoke)
    text = result.text
    assert result.status == 1
    assert f"{owner.address} on testnet, at {other.venue_url}" in text
    assert "No key was revoked" in text
    assert "it is still live" in text
    assert other.venue_url in other.fails("choose-agent", *revoke, "--agent", "mine")


def test_a_key_discarded_while_the_venue_lagged_can_be_taken_back(live, owner, listed):
    signatures = answers(owner, live.requests("rotate"))
    with mock.patch("agentkey.home.Home.promote", side_effect=OSError("the disk is full")):
        live.fails("file-error", "scan", *signatures, *live.password)
    live.ceremony("rotate", owner, "--restart", "--offline", patience=0)
    (name,) = live.home.discarded()
    assert name in live.findings()["unknown-agent"]
    live.ok("import", live.home.path / name)
    live.ok("submit", *live.password)
    assert (listed(), live.home.discarded()) == ([live.terms.agent], {})


def test_a_mistyped_limit_discards_nothing(live, owner):
    live.ceremony("rotate", owner, "--offline")
    before = live.files()
    live.fails("bad-limit", "amend", "--restart", "--max-order", "1,5", "--via", "terminal")
    assert live.files() == before


def test_on_a_terminal_the_old_key_lives_until_the_new_one_has_unsealed(live, owner, listed):
    old = listed()
    live.ceremony("rotate", owner, "--offline")
    with (
        mock.patch("cli.context.has_tty", return_value=True),
        mock.patch("cli.passwords._typed", return_value="not the password"),
    ):
        live.fails("wrong-password", "submit")
    assert listed() == old


def test_an_unsigned_revocation_of_another_agent_does_not_hold_up_submit(
    live, other, owner, listed
):
    other.new(owner)
    live.ceremony("rotate", owner, "--offline")
    live.requests("revoke", "--agent", other.terms.agent)
    new = live.home.pending().mandate.terms.agent
    live.ok("submit", *live.password)
    assert new in listed()


def test_a_mistyped_home_is_named_before_anything_is_asked(other):
    other.fails("no-mandate", "rotate", "--via", "terminal")
