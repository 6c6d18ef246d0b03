import re
import subprocess
import sys

import pytest

from cli.main import COMMANDS
from mandate import Rule
from mandate.terms import MANDATE_SCHEMAS
from tests.support.outside import PROJECT, program
from tests.support.phone import OTHER_OWNER, OWNER, phone_dir

PAGES = [PROJECT / "README.md", *sorted((PROJECT / "docs").glob("*.md"))]


def block(page, language):
    return re.search(rf"```{language}\n(.*?)```", (PROJECT / page).read_text(), re.DOTALL)[1]


def test_every_rule_is_documented_in_its_order():
    rows = re.findall(r"^\| `([a-z-]+)` \|", (PROJECT / "docs/rules.md").read_text(), re.MULTILINE)
    assert rows == list(Rule)


def test_every_command_is_documented():
    text = "".join(page.read_text() for page in PAGES)
    assert [name for name in COMMANDS if f"mandate {name}" not in text] == []


def test_the_library_example_runs(monkeypatch):
    monkeypatch.chdir(PROJECT)
    exec(block("docs/rules.md", "python"), names := {})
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
    rows = re.findall(r"^\| `(\w+)` \| (address|string|uint64) \|.*\| (.*) \|$", text, re.MULTILINE)
    assert [row[:2] for row in rows] == list(MANDATE_SCHEMAS[2].fields.items())
    assert [row[:2] for row in rows if row[2] != "Absent"] == list(
        MANDATE_SCHEMAS[1].fields.items()
    )


def test_eth_account_alone_verifies_format_2(tmp_path):
    sample, edited = PROJECT / "tests/samples/mandate-2.json", tmp_path / "edited.json"
    edited.write_text(sample.read_text().replace("close out", "stop opening"))
    script = [sys.executable, "-c", block("docs/formats.md", "python")]
    good, bad = (
        subprocess.run([*script, file, OWNER], capture_output=True, text=True)
        for file in (sample, edited)
    )
    assert '"maxLoss": "close out at 60 USD lost"' in good.stdout
    assert (good.returncode, bad.returncode, bad.stderr) == (0, 1, "bad signature\n")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
    assert page.name == "README.md" or f"docs/{page.name}" in PAGES[0].read_text()
