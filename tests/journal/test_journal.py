import hashlib
import json
import sqlite3
import subprocess
from contextlib import closing

from journal.reading import ledger_path
from tests.support.guardians import MANDATE
from tests.support.trading import LONG, order, place

TOO_LARGE = place(order(size="0.002"))


def test_an_export_can_be_checked_from_the_formats_page_alone(bot, tmp_path):
    assert [bot.tries(each) for each in (TOO_LARGE, LONG)] == ["order-too-large", "filled"]
    bot.command("journal", "--export", out := tmp_path / "journal.jsonl")
    head, anchors = bytes(32), []
    for line in out.read_bytes().splitlines():
        body = line.partition(b'"entry":')[2][:-1]
        entry = json.loads(body)
        if entry["kind"] == "request":
            asked = json.dumps(entry["request"], separators=(",", ":")).encode()
            parts = head + hashlib.sha256(asked).digest() + bytes(4) + entry["client"].encode()
            anchors.append("0x6d6e6474" + hashlib.sha256(parts).hexdigest()[:24])
        head = hashlib.sha256(head + body).digest()
        assert json.loads(line)["hash"] == head.hex()
    assert [each["cloid"] for each in bot.placed().values()] == anchors[-1:]
    verified = bot.command("journal", "--verify", "--file", out, "--json")
    assert json.loads(verified.stdout)["head"] == head.hex()


def test_filters_keep_the_mandates_that_are_cited(bot):
    bot.tries(TOO_LARGE)
    bot.owner.amend(bot.home, max_order_usd="50")
    bot.tries(place(order(size="0.0002")))
    bot.tries(LONG)
    lines = bot.command("journal", "--client", "bot", "--refused", "--export", "-").stdout
    entries = [json.loads(line)["entry"] for line in lines.splitlines()]
    assert [entry["kind"] for entry in entries] == ["mandate", "request"] * 2
    assert [e["nonce"] for e in entries[::2]] == [e["mandate"] for e in entries[1::2]]
    assert "key" not in entries[0]["document"]
    assert bot.command("journal", "--since", "2099-01-01").stdout == ""


def test_following_prints_new_entries_and_a_clients_text_stays_text(bot):
    assert bot.tries(LONG) == "filled"  # So that the leverage is lowered already.
    command = [MANDATE, "journal", "--home", bot.home.path, "--follow", "-n", "1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as following:
        try:
            following.stdout.readline()
            bot.tries({"type": "\x1b[2J\n#1 forged"})
            bot.tries(LONG)
            refused, asked, answered = (following.stdout.readline() for _ in range(3))
        finally:
            following.kill()
    assert "action-not-allowed" in refused and "\x1b" not in refused
    assert asked.endswith("bot: buy 0.001 BTC at 100000: approved\n")
    assert "filled" in answered


def test_verifying_names_the_entry_that_was_changed(bot):
    bot.stop()
    with closing(sqlite3.connect(ledger_path(bot.home))) as db, db:
        db.execute("UPDATE journal SET body = replace(body, '100 USD', '900 USD') WHERE seq = 3")
    run = bot.command("journal", "--verify")
    assert (run.returncode, run.stdout) == (1, "")
    assert run.stderr.startswith("error: broken-chain: journal entry 3 was changed.")
