"""The honest week's journal, changed by someone who can write the guardian's files."""

import copy
import gc
import json
import tracemalloc
from decimal import Decimal

import msgspec
import pytest

from journal.entries import anchor_cloid
from mandate.actions import CLOID_PREFIX
from mandate.terms import DAY_MS
from owner.audit.report import LISTED_PER_CODE
from tests.owner.audit.rig import entries_of, messages, write_chain
from tests.support.owner import Owner


@pytest.fixture
def entries(week):
    return entries_of(week.journal)


@pytest.fixture
def forged(tmp_path):
    return tmp_path / "forged.jsonl"


def first_opening(entries):
    """Its index. The entry's number is one more."""
    return next(i for i, e in enumerate(entries) if e.get("approved") and "orders" in e["action"])


def with_new_anchors(entry):
    def rewrite(head):
        request = msgspec.json.encode(entry["request"])
        for action in (entry["action"], (entry["approved"] or {}).get("action", {})):
            for index, order in enumerate(action.get("orders", ())):
                if order["c"].startswith(CLOID_PREFIX):
                    old, order["c"] = (
                        order["c"],
                        anchor_cloid(head, request, entry["client"], index),
                    )
                    own = entry["situation"]["own_cloids"]
                    own[:] = [order["c"] if cloid == old else cloid for cloid in own]
        return entry

    return rewrite if entry["kind"] == "request" else entry


def test_the_forgers_tools_change_nothing_by_themselves(week, entries, forged):
    write_chain(forged, map(with_new_anchors, entries))
    assert forged.read_bytes() == week.journal.read_bytes()


def test_an_edited_entry_is_named_and_ends_what_is_anchored(week, entries, forged):
    lines = week.journal.read_bytes().splitlines(keepends=True)
    index = next(i for i, entry in enumerate(entries) if entry.get("event") == "frozen")
    lines[index] = lines[index].replace(b'"frozen"', b'"started"')
    forged.write_bytes(b"".join(lines))
    report = week.audit(forged)
    assert [(f["code"], f["entry"]) for f in report["findings"]] == [("edited-entry", index + 1)]
    assert 0 < report["journal"]["anchoredThrough"] < index + 1


def test_a_fresh_chain_no_longer_gives_the_cloids(week, entries, forged):
    entries[1]["at_ms"] += 1
    report = week.audit(write_chain(forged, entries))
    assert set(report["counts"]) == {"anchor-mismatch"}
    assert report["journal"]["anchoredThrough"] == 0


def test_a_fresh_chain_with_fresh_cloids_passes_offline_but_not_at_the_venue(week, entries, forged):
    entries[1]["at_ms"] += 1
    write_chain(forged, map(with_new_anchors, entries))
    assert week.audit(forged, "--offline")["passed"]
    report = week.audit(forged)
    assert "anchors another chain" in messages(report, "anchor-mismatch")[0]
    assert report["journal"]["anchoredThrough"] == 0


def test_an_order_dressed_as_a_modify_does_not_escape_its_anchor(week, entries, forged):
    entry = entries[-4]
    modifies = [{"oid": 1, "order": entry["action"]["orders"][0]}]
    entry["action"] = entry["approved"]["action"] = {"type": "batchModify", "modifies": modifies}
    entries[-5]["at_ms"] += 1
    assert week.audit(write_chain(forged, entries))["counts"] == {"anchor-mismatch": 1}


def test_a_journal_cut_short_lacks_the_last_orders(week, entries, forged):
    report = week.audit(write_chain(forged, entries[:-4]))
    assert report["counts"] == {"unrecorded-order": 2}
    assert "newer than the last entry" in report["findings"][1]["message"]


def test_an_export_that_is_only_old_passes_up_to_its_time(week, entries, forged):
    last_start = max(i for i, entry in enumerate(entries) if entry.get("event") == "started")
    write_chain(forged, entries[:last_start])
    assert not week.audit(forged)["passed"]
    assert week.audit(forged, "--until", entries[last_start]["at_ms"])["passed"]


def too_large(entry):
    for action in (entry["action"], entry["approved"]["action"]):
        action["orders"][0]["s"] = "0.002"


def smaller(entry):
    for action in (entry["action"], entry["approved"]["action"]):
        action["orders"][0]["s"] = "0.0005"
    entry["approved"]["openings_usd"] = ["50"]


def backdated(entry):
    entry["at_ms"] = entry["situation"]["now_ms"] = entry["at_ms"] - 200_000


@pytest.mark.parametrize(
    ("change", "code", "words"),
    [
        (too_large, "verdict-differs", "should have been refused as order-too-large"),
        (lambda e: e["approved"].update(openings_usd=["1"]), "verdict-differs", "another approval"),
        (lambda e: e.update(at_ms=e["at_ms"] - DAY_MS), "verdict-differs", "another time"),
        (lambda e: e["situation"]["markets"]["3"].update(mark="0"), "verdict-differs", "readings"),
        (lambda e: e["action"]["orders"][0].pop("c"), "verdict-differs", "no cloid"),
        (lambda e: e["situation"]["usage"].update(orders=-5), "usage-differs", "the account"),
        (lambda e: e["situation"]["client_usage"].update(orders=1), "usage-differs", "its client"),
        (lambda e: e.update(mandate=1), "bad-mandate", "not among those that the owner signed"),
        (smaller, "order-differs", "the size of"),
        (backdated, "order-differs", "the time of"),
        (lambda e: e["situation"]["markets"]["3"].update(name="ETH"), "order-differs", "market"),
        (lambda e: e["situation"].update(loss_usd="sNaN"), "edited-entry", "not one that"),
        (lambda e: e["situation"].update(loss_usd="1e999999999"), "edited-entry", "not one that"),
        (lambda e: e.update(at_ms=10**18), "edited-entry", "not one that"),
    ],
)
def test_a_request_changed_under_a_sound_chain(week, entries, forged, change, code, words):
    change(entries[index := first_opening(entries)])
    report = week.audit(write_chain(forged, entries))
    found = [f for f in report["findings"] if (f["code"], f["entry"]) == (code, index + 1)]
    assert words in found[0]["message"]


def test_an_answer_cannot_give_back_what_the_venue_took(week, entries, forged):
    answer = entries[first_opening(entries) + 1]
    answer["given_back"] = {"orders": 1, "notional_usd": "100"}
    report = week.audit(write_chain(forged, entries))
    assert "gives back 1 openings and 100 USD, not 0" in messages(report, "usage-differs")[0]
    answer["answer"] = {"status": "err", "response": "Insufficient margin"}
    report = week.audit(write_chain(forged, entries))
    assert "is not the order recorded" in messages(report, "order-differs")[0]


def test_an_order_that_the_venue_never_had(week, entries, forged):
    entries[-1]["answer"]["response"]["data"]["statuses"][0]["resting"]["oid"] = 1
    report = week.audit(write_chain(forged, entries))
    assert report["counts"] == {"order-not-at-venue": 1, "order-differs": 1}


def test_a_request_whose_answer_a_crash_took_is_matched_by_its_cloid(week, entries, forged):
    assert week.audit(write_chain(forged, entries[:-1]))["passed"]


@pytest.mark.parametrize("settled_first", [True, False])
def test_a_lost_request_settled_with_its_twins_oid_is_no_finding(
    week, entries, forged, settled_first
):
    request, answer = entries[-2:]
    twin, situation = copy.deepcopy(request), request["situation"]
    for name in ("usage", "client_usage"):
        usd = Decimal(situation[name]["notional_usd"]) + Decimal(
            request["approved"]["openings_usd"][0]
        )
        twin["situation"][name] = {
            "orders": situation[name]["orders"] + 1,
            "notional_usd": str(usd),
        }
    settled = answer | {"request_seq": len(entries), "outcome": "settled"}
    entries[-1:] = [twin, settled, answer] if settled_first else [twin, answer, settled]
    assert week.audit(write_chain(forged, entries))["findings"] == []


def test_a_mandate_that_a_stranger_signed(week, entries, forged):
    stranger = Owner()
    document = stranger.document(stranger.terms(Owner().address))
    entries.append({"kind": "mandate", "at_ms": 1, "nonce": 1, "document": document})
    assert week.audit(write_chain(forged, entries))["counts"] == {"bad-mandate": 1}


def test_an_opening_under_a_mandate_that_had_been_replaced(week, entries, forged):
    entries[-2]["mandate"] = entries[first_opening(entries)]["mandate"]
    report = week.audit(write_chain(forged, entries))
    assert report["counts"] == {"bad-mandate": 1}
    assert "had replaced" in report["findings"][0]["message"]


@pytest.mark.parametrize(
    ("spoil", "code"),
    [
        (lambda data: data[:-30], "unreadable-journal"),
        (lambda data: data.decode().encode("utf-16"), "unreadable-journal"),
        (lambda data: b"", "missing-entries"),
    ],
)
def test_a_spoilt_export_is_a_finding_and_the_venue_is_still_read(week, forged, spoil, code):
    forged.write_bytes(spoil(week.journal.read_bytes()))
    report = week.audit(forged)
    assert report["counts"] == {code: 1}
    assert report["venue"]["orders"]


def test_an_export_with_sorted_keys_fails_and_names_the_likely_cause(week, forged):
    lines = map(json.loads, week.journal.read_text().splitlines())
    forged.write_text("\n".join(json.dumps(line, sort_keys=True) for line in lines))
    report = week.audit(forged)
    assert report["counts"]["edited-entry"] == report["journal"]["entries"]
    assert "maybe-reformatted" in report["notes"]


def test_the_journals_text_cannot_drive_the_terminal(week, entries, forged):
    market = entries[first_opening(entries)]["situation"]["markets"]["3"]
    market["name"] = "\x1b]0;x\x07\u202e\nNo finding."
    status, text = week.elsewhere("--journal", write_chain(forged, entries))
    assert (status, "\\x1b]0;x\\x07\\u202e\\nNo finding." in text) == (1, True)
    assert text.replace("\n", "").isprintable()


def test_memory_does_not_grow_with_a_journal_full_of_findings(
    week, entries, forged, monkeypatch, request
):
    monkeypatch.setattr("owner.audit.replay.MAX_UNANSWERED", 50)
    index, peaks = first_opening(entries), []
    # A collection empties Python's free lists, and refilling them looks like 90 KB of growth.
    gc.disable()
    request.addfinalizer(gc.enable)
    for count in (1000, 200, 1000, 1000):  # The first fills them.
        write_chain(forged, entries[:index] + [entries[index]] * count)
        tracemalloc.start()
        text = week.elsewhere("--json", "--offline", "--journal", forged)[1]
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    report = json.loads(text)
    assert report["counts"]["usage-differs"] == 999
    assert len(messages(report, "usage-differs")) == LISTED_PER_CODE
    # Take the lower of two, since a peak includes any table that Python happens to enlarge.
    assert min(peaks[2:]) - peaks[1] < 22_000
