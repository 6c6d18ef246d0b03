"""How each MCP host is told to start `mandate mcp`."""

import json
import shlex
import sysconfig
from pathlib import Path

import tomlkit

HOSTS = ("claude-code", "claude-desktop", "cursor", "codex")
SHELL_WARNING = """\
Warning: a model that has a shell or can edit files as the guardian's own OS user can get round
the guardian. It can change the policy, the counters and the code, and can copy the sealed key.
Before you trade real money, run the guardian as another user: see `mandate service`."""


def host_lines(host: str, secret_file: Path, url: str) -> str:
    # A host starts its servers in a folder and with a PATH of its own, so every path is absolute.
    program = str(Path(sysconfig.get_path("scripts")) / "mandate")
    arguments = ["mcp", "--secret-file", str(secret_file), "--guardian", url]
    command, entry = shlex.join([program, *arguments]), {"command": program, "args": arguments}
    as_json = json.dumps({"mcpServers": {"mandate": entry}})
    return {
        "claude-code": (
            "# Claude Code: run this\n"
            f"claude mcp add --transport stdio --scope user mandate -- {command}"
        ),
        "claude-desktop": (
            "# Claude Desktop: merge this into claude_desktop_config.json (Settings, Developer)\n"
            f"{as_json}"
        ),
        "cursor": f"# Cursor: merge this into ~/.cursor/mcp.json\n{as_json}",
        "codex": (
            "# Codex: add this to ~/.codex/config.toml\n"
            f"{tomlkit.dumps({'mcp_servers': {'mandate': entry}}).strip()}"
        ),
    }[host]
