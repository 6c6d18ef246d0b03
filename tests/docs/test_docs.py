import json
import re
import subprocess

import pytest
from eth_account import Account
from eth_account.messages import encode_typed_data

from cli.main import COMMANDS
from mandate.terms import MANDATE_SCHEMAS
from tests.docs.tables import TABLES, up_to_date
from tests.support.outside import PROJECT, program
from tests.support.phone import OTHER_OWNER, OWNER, phone_dir

PAGES = [PROJECT / "README.md", *sorted((PROJECT / "docs").glob("*.md"))]


def block(page, language):
    return re.search(rf"```{language}\n(.*?)```", (PROJECT / page).read_text(), re.DOTALL)[1]


def test_the_manual_stays_short():
    assert len(PAGES) <= 13
    assert sum(len(page.read_text().split()) for page in PAGES) <= 18_000


@pytest.mark.parametrize("page", TABLES)
def test_a_generated_table_is_up_to_date(page):
    text = (PROJECT / page).read_text()
    assert text == up_to_date(page), "run: python -m tests.docs.tables"
    assert "|  |" not in text, "a new row needs its meaning"


def test_every_command_is_documented():
    text = "".join(page.read_text() for page in PAGES)
    assert [name for name in COMMANDS if f"mandate {name}" not in text] == []


def test_the_library_example_runs(monkeypatch):
    monkeypatch.chdir(PROJECT)
    exec(block("docs/architecture.md", "python"), names := {})
    assert names["verdict"].asked == 99


def test_the_viem_example_tells_the_owner_from_another():
    script, sample = block("docs/formats.md", "js"), PROJECT / "tests/samples/mandate-1.json"
    runs = [
        subprocess.run(
            [program("node"), "--input-type=module", "-", sample, owner],
            input=script,
            cwd=phone_dir(),
            capture_output=True,
            text=True,
        )
        for owner in (OWNER, OTHER_OWNER)
    ]
    assert "maxOrder: '100 USD'" in runs[0].stdout
    assert (runs[0].returncode, runs[1].returncode, runs[1].stdout) == (0, 1, "")


def test_the_table_of_fields_is_each_formats_schema():
    text = (PROJECT / "docs/formats.md").read_text()
    rows = re.findall(r"^\| `(\w+)` \| (address|string|uint64) \|", text, re.MULTILINE)
    assert rows == list(MANDATE_SCHEMAS[2].fields.items())
    absent = re.search(r"It lacks `(\w+)` and `(\w+)`", text).groups()
    assert [row for row in rows if row[0] not in absent] == list(MANDATE_SCHEMAS[1].fields.items())


def test_eth_account_alone_verifies_format_2_by_the_table_of_fields():
    text = (PROJECT / "docs/formats.md").read_text()
    rows = re.findall(r"^\| `(\w+)` \| (address|string|uint64) \|", text, re.MULTILINE)
    types = {"Mandate": [{"name": name, "type": kind} for name, kind in rows]}
    signed = json.loads((PROJECT / "tests/samples/mandate-2.json").read_text())["mandate"]
    domain = {
        "name": "Agent Mandate",
        "version": "2",
        "chainId": signed["typedData"]["domain"]["chainId"],
        "verifyingContract": "0x" + "00" * 20,
    }

    def signer(**edits):
        data = encode_typed_data(domain, types, signed["typedData"]["message"] | edits)
        return Account.recover_message(data, signature=signed["signature"])

    assert signer() == OWNER != signer(maxLoss="stop opening at 60 USD lost")


@pytest.mark.parametrize("page", [*PAGES, PROJECT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
    assert page.parent == PROJECT or f"docs/{page.name}" in PAGES[0].read_text()
