"""The Agent Skill: the manual that the guardian serves, under a skill's front matter."""

from importlib.resources import files
from pathlib import Path

NAME = "agent-mandate"
_OPENING = f"""\
---
name: {NAME}
description: >-
  Trade perpetual futures on Hyperliquid through an agent-mandate guardian, inside limits that the
  owner signed. Use it to read the account or a market, to place or cancel an order, to set or move
  a stop-loss, to close a position, or to understand a refusal from the guardian.
compatibility: Needs a running guardian, a client secret, and either curl or the mandate MCP server.
---

If you have the tools of the `mandate` MCP server, such as `get_state` and `preview_order`, use them
instead of the commands below. They take the same fields, and a ticket replaces the Idempotency-Key.

If the owner named a secret file, set `SECRET=$(cat FILE)` without printing it. Unless the owner
says otherwise, `GUARDIAN` is `http://127.0.0.1:8751`. Never run the `mandate` command or touch the
guardian's files: they are the owner's.

"""


def write_skill(skills_folder: Path) -> Path:
    manual = files("guardian.front.v1").joinpath("manual.md").read_text("utf-8")
    path = skills_folder / NAME / "SKILL.md"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(_OPENING + manual, "utf-8")
    return path
