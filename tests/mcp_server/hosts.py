"""The official clients, as hosts of the server."""

import asyncio
import json
import time
from contextlib import asynccontextmanager
from pathlib import Path

from mcp import Client, StdioServerParameters

from mcp_server.server import build_server
from tests.support.guardians import MANDATE
from tests.support.outside import installed_with_npm, program

BUY = {"market": "BTC", "side": "buy", "usd": "90"}


class Host:
    """Checks in every result what real hosts depend on."""

    def __init__(self, call, tools):
        self.call, self.tools = call, {tool["name"]: tool for tool in tools}

    async def ok(self, tool, /, **arguments):
        result = await self.call(tool, arguments)
        assert not result.get("isError"), result
        assert [json.loads(part["text"]) for part in result["content"]] == [
            result["structuredContent"]
        ]
        return result["structuredContent"]

    async def refused(self, tool, /, **arguments):
        result = await self.call(tool, arguments)
        assert result["isError"] and "structuredContent" not in result, result
        (text,) = (part["text"] for part in result["content"])
        assert text.partition(". Next: ")[2], text
        assert not any(word in text for word in ("Idempotency", "/v1/", "openapi")), text
        return text

    async def ticket(self, **order):
        return (await self.ok("preview_order", **order))["ticket"]


def secret_file(rig):
    path = rig.home.path.with_name("llm.secret")
    path.touch(0o600)
    path.write_text(rig.secret + "\n")
    return path


def command(rig):
    return [MANDATE, "mcp", "--secret-file", str(secret_file(rig)), "--guardian", rig.url]


@asynccontextmanager
async def _python(server, mode):
    def plain(model):
        return model.model_dump(mode="json", by_alias=True, exclude_none=True)

    async def call(tool, arguments):
        result = await client.call_tool(tool, arguments)
        exact = result.structured_content
        return plain(result) | ({} if exact is None else {"structuredContent": exact})

    async with Client(server, mode=mode) as client:
        host = Host(call, map(plain, (await client.list_tools()).tools))
        host.client = client
        yield host


def python_host(command, mode="auto"):
    return _python(StdioServerParameters(command=command[0], args=command[1:]), mode)


def in_process(rig, clock=time.time, url=None, file=None):
    """Saves the second that a new process takes to import the SDK."""
    return _python(build_server(url or rig.url, file or secret_file(rig), clock), "legacy")


@asynccontextmanager
async def typescript_host(command):
    source = Path(__file__).with_name("typescript")
    folder = installed_with_npm("mcp", source / "package.json", source / "relay.mjs")
    pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE}
    node = await asyncio.create_subprocess_exec(
        program("node"), folder / "relay.mjs", *command, **pipes
    )

    async def call(tool, arguments):
        node.stdin.write(json.dumps({"name": tool, "arguments": arguments}).encode() + b"\n")
        return json.loads(await node.stdout.readline())

    try:
        yield Host(call, json.loads(await node.stdout.readline())["tools"])
    finally:
        node.stdin.close()
        await node.wait()
