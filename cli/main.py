"""The entry point. It imports only click until a command is chosen, so that help is instant."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

# For each command: its module in cli.commands, and its line in the help.
SECTIONS = {
    "Commands, in the order that you need them": {
        "demo": ("helpers", "Run the whole story offline, in a temporary home."),
        "new": ("ceremonies", "Seal a new key and have the wallet sign its mandate."),
        "client": ("clients", "Add, list or remove those who may ask it."),
        "alerts": ("alerts", "Add, list, remove or test where alerts go."),
        "guard": ("guard", "Run the guardian."),
        "status": ("status", "Show where things stand."),
        "report": ("report", "Show what was traded, and what it made."),
        "amend": ("ceremonies", "Sign new limits for the same key and term."),
        "freeze": ("controls", "Stop all openings at once, until `unfreeze`."),
        "flatten": ("flatten", "Freeze, and close every position and order."),
        "rotate": ("ceremonies", "Replace the key and begin a new term."),
        "revoke": ("ceremonies", "Freeze, then end the key at the venue."),
    },
    "Other commands": {
        "unfreeze": ("controls", "Allow openings again."),
        "policy": ("controls", "Show or narrow the limits in force."),
        "service": ("helpers", "Print a systemd unit and how to install it."),
        "doctor": ("status", "The same as `status --check`."),
        "audit": ("audit", "Compare the journal with the venue's own history."),
        "journal": ("journal", "Read, follow, verify or export the journal."),
        "rehearse": ("rehearse", "Try limits on the account's past trading."),
        "mcp": ("mcp", "Serve its tools to an AI agent's MCP host."),
        "skill": ("clients", "Write the Agent Skill, for a model with a shell."),
        "pair": ("ceremonies", "Learn the wallet's account from its sync code."),
        "scan": ("ceremonies", "Take the wallet's answers for the ceremony under way."),
        "submit": ("ceremonies", "Send approvals that are signed but not yet sent."),
        "sign": ("sign", "Be the wallet, on an offline computer with a keystore."),
        "export": ("files", "Write the mandate, and if asked the sealed key."),
        "import": ("files", "Take a mandate that another home exported."),
        "verify": ("files", "Check an exported file and show its terms."),
        "practice": ("helpers", "Run a stand-in for Hyperliquid Testnet."),
        "conformance": ("conformance", "Check on Testnet what we assume of the venue."),
        "completion": ("helpers", "Print the script for shell completion."),
    },
}
COMMANDS = {name: entry for section in SECTIONS.values() for name, entry in section.items()}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in COMMANDS:
            return None
        members = vars(import_module(f"cli.commands.{COMMANDS[name][0]}")).values()
        return next(m for m in members if isinstance(m, click.Command) and m.name == name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{name:<11}", line) for name, (_, line) in section.items()])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list["CompletionItem"]:
        from click.shell_completion import CompletionItem

        names = (name for name in COMMANDS if name.startswith(incomplete))
        items = [CompletionItem(name, help=COMMANDS[name][1]) for name in names]
        return items + click.Command.shell_complete(self, ctx, incomplete)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--home", metavar="DIR", help="The folder for keys and state. [env: MANDATE_HOME]")
@click.option("--venue-url", metavar="URL", help="Another venue. [env: MANDATE_VENUE_URL]")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.version_option(package_name="agent-mandate")
def mandate(home: str | None, venue_url: str | None, as_json: bool) -> None:
    """Let a bot or an AI agent trade on Hyperliquid inside limits that your wallet signed."""


def main() -> None:
    try:
        status = mandate.main(prog_name="mandate", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        status = 2
    except Exception as error:
        from cli.failures import report

        status = report(error, as_json="--json" in sys.argv)
    sys.exit(status or 0)
