"""An honest week, audited in each way that an owner can."""

import json
import re
import socket

import pytest

from mandate.actions import CLOID_PREFIX
from mandate.terms import DAY_MS
from owner.audit.report import Code
from tests.owner.audit.rig import entries_of, messages, run
from tests.support.outside import PROJECT
from tests.support.owner import Owner


def test_the_week_holds_what_an_honest_one_may(week):
    entries = entries_of(week.journal)
    requests = [entry for entry in entries if entry["kind"] == "request"]
    assert len({entry["at_ms"] // DAY_MS for entry in requests}) == 7
    assert len({entry["mandate"] for entry in requests}) == 3
    assert {entry["client"] for entry in requests} == {"agent", "bot", "guardian"}
    assert {e["outcome"] for e in entries if "outcome" in e} == {"answered", "unknown", "settled"}
    assert any(entry.get("given_back", {}).get("orders") for entry in entries)
    resent = requests[-1]["request"]["action"]["modifies"][0]["order"]["c"]
    assert resent == requests[-2]["action"]["orders"][0]["c"]
    assert resent.startswith(CLOID_PREFIX)


def test_an_honest_week_gives_no_finding(week):
    report, entries = week.audit(week.journal), entries_of(week.journal)
    rows = week.venue.info("historicalOrders", user=week.address)
    assert report["findings"] == []
    assert report["journal"]["verdicts"] == sum(entry["kind"] == "request" for entry in entries)
    assert report["venue"]["orders"] == len({row["order"]["oid"] for row in rows})
    assert report["venue"]["fills"] == len(week.venue.info("userFills", user=week.address))
    assert report["venue"]["covered"]
    assert set(report["notes"]) == {"own-trades", "not-recorded", "other-accounts"}
    assert not (week.folder / "none").exists()


def test_it_names_the_last_anchored_entry_and_its_blind_spot(week):
    # The last order with a new cloid, its answer, the modify that resends it, and that answer.
    last = len(entries_of(week.journal)) - 4
    status, text = week.elsewhere("--journal", week.journal)
    assert status == 0
    assert f"entry {last} is the last that a cloid at the venue anchors; the 4 after it" in text
    assert "the owner's own trades cannot be told from a thief's" in text
    assert text.endswith("No finding.\n")


def test_given_no_files_it_reads_the_home(week):
    status, text = run("audit", "--home", week.home.path, "--venue-url", week.venue.url, "--json")
    report = json.loads(text)
    assert (status, report["journal"]) == (0, week.audit(week.journal)["journal"])
    assert "same-computer" in report["notes"]


def test_mandates_alone_pass_and_say_what_was_not_checked(week):
    report = week.audit(None)
    assert (report["findings"], report["journal"]) == ([], None)
    assert "no chain, verdict or anchor was checked" in report["notes"]["no-journal"]


def test_offline_nothing_counts_as_anchored(week):
    asked = week.venue.control()["weight"]
    report = week.audit(week.journal, "--offline")
    assert (report["passed"], report["venue"], list(report["notes"])) == (True, None, ["offline"])
    assert report["journal"]["anchoredThrough"] == 0
    assert week.venue.control()["weight"] == asked


def test_a_later_mandate_alone_says_that_a_guardian_traded_earlier(week):
    status, text = week.elsewhere("--json", week.mandates()[-1])
    assert (status, "earlier-orders" in json.loads(text)["notes"]) == (0, True)


@pytest.mark.parametrize("filters", [("--client", "bot"), ("--refused",), ("--kind", "request")])
def test_a_filtered_export_is_not_called_edited(week, filters):
    report = week.audit(week.export(*filters, name="filtered.jsonl"))
    assert report["counts"] == {"missing-entries": 1}
    assert "as in a filtered export, but removing" in messages(report, "missing-entries")[0]
    assert "partial-journal" in report["notes"]


def test_a_bom_crlf_and_blank_lines_change_nothing(week, tmp_path):
    saved = b"\xef\xbb\xbf" + week.journal.read_bytes().replace(b"\n", b"\r\n\r\n")
    (path := tmp_path / "saved.jsonl").write_bytes(saved)
    report = week.audit(path)
    assert (report["passed"], report["journal"]) == (True, week.audit(week.journal)["journal"])


def test_the_owner_is_never_taken_from_the_files(week):
    place = ("--venue-url", week.venue.url, "--json")
    assert run("audit", *place, "--home", week.folder / "none", "--journal", week.journal)[0] == 2
    for files in (week.mandates(), ("--journal", week.journal), ()):
        stranger = ("--home", week.home.path, "--owner", Owner().address)
        status, text = run("audit", *place, *stranger, *files)
        assert (status, json.loads(text)["error"]["code"]) == (1, "wrong-owner")


def test_an_unreachable_venue_exits_3(week):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        status, text = run("audit", "--home", week.home.path, "--venue-url", url, "--json")
    assert (status, json.loads(text)["error"]["code"]) == (3, "venue-unreachable")


@pytest.mark.parametrize(
    "flags",
    [("--offline",), ("--journal", "-"), ("--until", "2020-01-01"), ("--since", "2200-01-01")],
)
def test_flags_that_leave_nothing_to_check_are_refused(week, flags):
    assert week.elsewhere(*week.mandates(), *flags)[0] == 2


def test_every_finding_is_documented():
    page = (PROJECT / "docs/history.md").read_text().partition("### Findings")[2]
    assert re.findall(r"^\| `([a-z-]+)` \|", page, re.MULTILINE) == list(Code)
