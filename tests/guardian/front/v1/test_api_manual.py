import json
import os
import re
import subprocess

from tests.guardian.front.v1.rig import running
from tests.support.outside import PROJECT, program

MANUAL = (PROJECT / "docs/agent-manual.md").read_text()
VARIES = {"now", "at", "resets_at", "oid"}


def agrees(shown, real, name=""):
    """All that is shown is in the real answer, with the same value unless that varies."""
    assert type(shown) is type(real), name
    if isinstance(shown, dict):
        for key in shown:
            agrees(shown[key], real[key], key)
    elif isinstance(shown, list):
        for pair in zip(shown, real, strict=True):
            agrees(*pair, name)
    else:
        assert name in VARIES or shown == real, name


def test_every_command_in_the_manual_gets_the_answer_shown(tmp_path):
    program("curl")
    (_, setup), *blocks = re.findall(r"```(\w*)\n(.*?)```", MANUAL, re.DOTALL)
    assert [kind for kind, _ in blocks] == ["sh", "json"] * 13
    oid = "7001"
    with running(tmp_path) as rig:
        environment = {"PATH": os.environ["PATH"], "GUARDIAN": rig.url, "SECRET": rig.secret}

        def shell(command):
            return subprocess.check_output(["sh", "-c", setup + command], env=environment)

        for (_, command), (_, answer) in zip(blocks[::2], blocks[1::2], strict=True):
            shown = json.loads(answer.replace("7001", oid))
            real = json.loads(shell(command.replace("7001", oid)))
            agrees(shown, real)
            if "oid" in shown:
                oid = str(real["oid"])
        assert shell("api /manual").decode() == MANUAL
