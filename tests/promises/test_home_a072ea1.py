"""What release a072ea1 stored opens whole. The sample is never rewritten."""

import json

import pytest

from tests.promises.release import Release, actions_at, answering, assert_holds, set_clock
from tests.support.cli import Cli
from tests.support.guardians import call, guardian_process

RELEASE = Release("a072ea1")
FACTS = RELEASE.read("facts")
SECRETS = FACTS["secrets"]
# The release turned these away unjudged and kept no answer to repeat, so it promised only the code.
UNJUDGED = ("reserved-cloid", "bad-nonce", "request-expired", "action-not-allowed")


@pytest.fixture
def cli(tmp_path, venue):
    """A copy of the home, and a venue that lists its key on the day on which it was made."""
    cli = Cli(tmp_path, venue.url)
    cli.password_file.write_text(FACTS["password"])
    RELEASE.copy_home(cli.home.path, venue.url)
    set_clock(venue, FACTS["nowMs"])
    assert venue.post("/exchange", FACTS["approval"])["status"] == "ok"
    return cli


def guarding(cli):
    flags = "--set-leverage", "--venue-url", cli.venue_url
    return guardian_process(cli.home, *flags, password=FACTS["password"])


def recorded_venue():
    history = RELEASE.read("history")
    # The release did not ask this. Its owner had no sub-account.
    asked = {"type": "subAccounts", "user": FACTS["owner"].lower()}
    history.append({"query": asked, "answer": None})
    return answering(lambda query: next(h["answer"] for h in history if h["query"] == query))


def test_the_mandate_clients_policy_and_journal_read_as_they_did(cli):
    assert_holds(cli.json("export"), FACTS["export"])
    assert_holds(cli.json("client", "list"), FACTS["clients"])
    assert_holds(cli.json("policy", "show"), FACTS["policy"])
    assert cli.json("journal", "--verify")["entries"] == FACTS["audit"]["journal"]["entries"]
    cli.ok("journal", "--export", exported := cli.folder / "journal.jsonl")
    assert exported.read_bytes() == RELEASE.journal.read_bytes()
    assert "order-too-large" in cli.ok("journal", "--refused").out


def test_the_home_and_its_export_audit_clean_against_the_venues_history(cli):
    expected = {key: value for key, value in FACTS["audit"].items() if key != "notes"}
    exported = "--journal", RELEASE.journal, "--owner", FACTS["owner"]
    with recorded_venue() as url:
        assert_holds(cli.json("audit", "--venue-url", url), expected)
        assert_holds(cli.json("audit", "--venue-url", url, *exported), expected)


def test_a_guardian_goes_on_with_the_same_counters_and_repeats(cli, venue):
    def assert_same_counters():
        for client, secret in SECRETS.items():
            state = call(guardian.url, "GET", "/v1/state", secret=secret)[1]
            then = FACTS["states"][client]
            # The day's loss is read from the venue's fills, and this venue has seen none.
            assert_holds(state, then | {"headroom": then["headroom"] | {"loss_usd": "200"}})

    with guarding(cli) as guardian:
        assert_same_counters()
        for client, secret in SECRETS.items():
            journal = call(guardian.url, "GET", "/v1/journal?limit=100", secret=secret)[1]
            assert_holds(journal, FACTS["journals"][client])

        sent = actions_at(venue)
        for first in RELEASE.read("requests"):
            request = first["method"], first["path"], first["body"]
            status, answer = call(guardian.url, *request, secret=SECRETS["llm"], key=first["key"])
            assert status == first["status"], first["what"]
            code = str(first["answer"].get("response")).partition(":")[0]
            if code in UNJUDGED:
                assert (answer["status"], answer["response"].partition(":")[0]) == ("err", code)
            else:
                assert_holds(answer, first["answer"], first["what"])
        assert actions_at(venue) == sent
        assert_same_counters()

        # The policy gives this client three orders a day, and the release counted two.
        def buy(key):
            body = {"market": "BTC", "side": "buy", "usd": "20"}
            return call(guardian.url, "POST", "/v1/orders", body, secret=SECRETS["llm"], key=key)[1]

        assert buy("the-last")["status"] == "filled"
        assert buy("one-too-many")["error"]["used"] == "3"

    audit = cli.json("audit", "--offline")  # Old and new entries now share one chain.
    assert audit["passed"]
    assert audit["journal"]["verdicts"] > FACTS["audit"]["journal"]["verdicts"]


def test_the_half_done_rotation_can_be_finished(cli, venue, monkeypatch):
    monkeypatch.setattr("time.time_ns", lambda: FACTS["nowMs"] * 1_000_000)
    venue.control(advanceMs=FACTS["nowMs"] - venue.control()["time"])
    cli.ok("scan", FACTS["missingSignature"], *cli.password)
    listed = venue.info("extraAgents", user=FACTS["owner"])
    assert [agent["address"].lower() for agent in listed] == [FACTS["nextAgent"].lower()]
    mandate = json.loads(cli.ok("export").out)["mandate"]
    assert mandate["typedData"]["message"]["agent"] == FACTS["nextAgent"]
