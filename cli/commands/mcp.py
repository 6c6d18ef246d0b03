"""The `mcp` command. It takes no --home, and imports nothing that could open one."""

import asyncio
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import click

from mandate.errors import MandateError
from mandate.secret_text import looks_secret
from mcp_server.settings import DEFAULT_URL, parse_guardian_url


@click.command()
@click.option(
    "--secret-file",
    metavar="FILE",
    required=True,
    help="The file that `mandate client add --secret-file` wrote.",
)
@click.option("--guardian", metavar="URL", default=DEFAULT_URL, show_default=True)
def mcp(secret_file: str, guardian: str) -> None:
    """Serve the guardian's JSON API as MCP tools, on standard input and output.

    An MCP host starts this. `mandate client add NAME --for HOST` prints the host's set-up.
    """
    if looks_secret(secret_file):  # A tool's error would repeat it to the model.
        raise click.UsageError("--secret-file takes the name of a file, not the secret")
    url = parse_guardian_url(guardian)
    if find_spec("mcp") is None:
        hint = "run `pipx install --force '/path/to/the/clone[alerts,mcp]'`"
        raise MandateError("no-mcp", "this needs the MCP SDK, which is not installed", hint)
    from mcp_server.server import serve

    with suppress(KeyboardInterrupt):
        asyncio.run(serve(url, Path(secret_file).expanduser().absolute()))
