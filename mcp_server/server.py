"""The tools on the official SDK's low-level server, which serves both eras of the protocol.

The high-level server would drop an unknown argument in silence.
"""

import time
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import aiohttp
import anyio
import msgspec
from mcp import MCPError, types
from mcp.server import Server
from mcp.server.stdio import stdio_server

from mandate.errors import MandateError, printable
from mcp_server.api import Guardian
from mcp_server.arguments import checked
from mcp_server.call import Call
from mcp_server.refusals import refusal_text
from mcp_server.settings import read_secret
from mcp_server.tools import INSTRUCTIONS, TOOLS, Tool


async def serve(url: str, secret_file: Path) -> None:
    """Returns when the host closes standard input."""
    async with stdio_server() as (reading, writing):
        server = build_server(url, secret_file)
        await server.run(reading, writing, server.create_initialization_options())


def build_server(url: str, secret_file: Path, clock: Callable[[], float] = time.time) -> Server:
    by_name = {tool.name: tool for tool in TOOLS}

    async def list_tools(_: Any, __: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_declared(tool) for tool in TOOLS])

    async def call_tool(_: Any, asked: types.CallToolRequestParams) -> types.CallToolResult:
        if (tool := by_name.get(asked.name)) is None:
            message = f"there is no tool {printable(asked.name, 40)}; use {', '.join(by_name)}"
            raise MCPError(types.INVALID_PARAMS, message)
        try:
            # An order that has left is seen through, even if the host cancels the call.
            with anyio.CancelScope(shield=not tool.reads_only):
                answer = await run(tool, checked(asked.arguments or {}, tool.schema))
        except MandateError as error:
            # Text alone: hosts hide or reject structured content on an error.
            text = refusal_text(error, tool.name)
            return types.CallToolResult(content=[types.TextContent(text=text)], is_error=True)
        # Some hosts show a model only the text, and some only the structured content.
        content = types.TextContent(text=msgspec.json.encode(answer).decode())
        return types.CallToolResult(content=[content], structured_content=answer)

    async def run(tool: Tool, arguments: dict[str, Any]) -> Any:
        # The file is read at each call. A host shows a tool's error to the user, but often hides
        # why a server did not start.
        secret = read_secret(secret_file)
        async with aiohttp.ClientSession() as session:
            return await tool.handler(Call(Guardian(session, url, secret), arguments, clock()))

    return Server(
        "agent-mandate",
        version=version("agent-mandate"),
        instructions=INSTRUCTIONS,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


def _declared(tool: Tool) -> types.Tool:
    return types.Tool(
        name=tool.name,
        title=tool.name.replace("_", " ").capitalize(),
        description=tool.description,
        input_schema=tool.schema,
        annotations=types.ToolAnnotations(
            read_only_hint=tool.reads_only,
            destructive_hint=not tool.reads_only,
            idempotent_hint=tool.is_idempotent,
            open_world_hint=True,
        ),
    )
