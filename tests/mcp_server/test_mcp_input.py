"""What the tools declare, and what they say to wrong arguments, files and addresses."""

import json
import os
import socket
import subprocess
import sys

import pytest
from jsonschema import Draft202012Validator
from mcp import MCPError

from guardian.front.v1.table import ROUTES
from mandate.errors import MandateError
from mcp_server.settings import read_secret
from mcp_server.tools import INSTRUCTIONS, TOOLS
from tests.mcp_server.hosts import BUY, in_process, python_host, secret_file
from tests.support.cli import Cli
from tests.support.guardians import MANDATE
from tests.support.outside import PROJECT

SECRET = "0x" + "ab" * 32
GOOD = {
    "get_state": {},
    "get_market": {"market": "BTC"},
    "preview_order": BUY,
    "place_order": BUY | {"ticket": "t"},
    "get_order": {"id": "1"},
    "set_stops": {"market": "BTC", "stop_loss": "1"},
    "cancel_orders": {},
    "close_position": {"market": "BTC"},
    "set_leverage": {"market": "BTC", "leverage": 2},
    "get_fills": {},
    "freeze": {},
}


async def test_the_tools_are_flat_strict_short_and_truly_annotated(shared_rig):
    async with in_process(shared_rig) as host:
        assert list(host.tools) == list(GOOD)
    manual = (PROJECT / "docs/agents.md").read_text()
    assert len(INSTRUCTIONS.encode()) < 2000
    for name, tool in host.tools.items():
        schema, hints = tool["inputSchema"], tool["annotations"]
        Draft202012Validator.check_schema(schema)
        Draft202012Validator(schema).validate(GOOD[name])
        assert (schema["type"], schema["additionalProperties"]) == ("object", False)
        assert not any(word in json.dumps(schema) for word in ("$ref", "anyOf", "oneOf", "allOf"))
        assert all(
            each["type"] in ("string", "integer", "boolean")
            for each in schema["properties"].values()
        )
        assert len(tool["description"].encode()) < 2000 and f"`{name}`" in manual
        reads = name.startswith(("get_", "preview_"))
        assert (hints["readOnlyHint"], hints["destructiveHint"]) == (reads, not reads)
        assert hints["idempotentHint"] == (name != "close_position")


def test_every_body_of_the_api_has_a_tool_with_all_its_fields():
    offered = [set(tool.schema["properties"]) - {"id"} for tool in TOOLS]
    bodies = [set(route.body.__struct_fields__) for route in ROUTES if route.body]
    assert len(bodies) >= 6 and all(fields in offered for fields in bodies)


async def test_an_unknown_argument_or_tool_is_refused_by_name(shared_rig):
    async with in_process(shared_rig) as host:
        for name, arguments in GOOD.items():
            assert "no argument `stoploss`" in await host.refused(name, **arguments, stoploss="1")
        with pytest.raises(MCPError, match="no tool withdraw") as raised:
            await host.ok("withdraw")
        assert raised.value.code == -32602
        assert (await host.ok("get_state"))["can_trade"]


async def test_a_wrong_value_is_named_with_what_it_may_be(shared_rig):
    async with in_process(shared_rig) as host:
        for tool, arguments, said in (
            ("preview_order", BUY | {"side": "long"}, '`side` must be one of "buy", "sell"'),
            ("preview_order", BUY | {"size": "1"}, "either `size` or `usd`"),
            ("preview_order", BUY | {"stop_loss": "n/a"}, "leave `stop_loss` out"),
            ("preview_order", BUY | {"reduce_only": "maybe"}, "`reduce_only` must be"),
            ("set_leverage", {"market": "BTC", "leverage": "2.5"}, "`leverage` must be a whole"),
            ("close_position", {"market": None}, "lack `market`"),
            *(
                ("preview_order", BUY | {"usd": usd}, "`usd` must be a decimal")
                for usd in ("$50", "1,000", True, -5, 1e300, "1e999999", "9" * 10**6, [[1]])
            ),
            ("preview_order", BUY | {"reason": "x" * 501}, "500 characters"),
            ("preview_order", {"market": "BTC"}, "lack `side`"),
            ("preview_order", BUY | {"market": "btc"}, "send BTC"),
            ("close_position", {"market": "BTC", "percent": 0}, "`percent` must be"),
            ("close_position", {"market": "BTC"}, "no-position"),
            ("set_stops", {"market": "BTC"}, "`stop_loss`, `take_profit` or both"),
            ("get_order", {"id": "../state"}, "`id` must be"),
            ("get_market", {"market": "BTC", "interval": "2h"}, '"1h"'),
            *(("get_market", {"market": dots}, "get_state") for dots in (".", "..")),
        ):
            text = await host.refused(tool, **arguments)
            assert said in text and len(text) < 600, text


async def test_quotes_and_unset_arguments_as_models_send_them(shared_rig):
    loose = {"usd": 90, "size": "", "stop_loss": None, "reduce_only": "false"}
    async with in_process(shared_rig) as host:
        clean, typed = [await host.ok("preview_order", **BUY | more) for more in ({}, loose)]
        assert clean | {"ticket": ""} == typed | {"ticket": ""}
        assert len((await host.ok("get_market", market="BTC", candles="2"))["candles"]) == 2
        assert "no argument `stoploss`" in await host.refused("preview_order", **BUY, stoploss=None)


@pytest.mark.parametrize("filler", ["null", "None", 0, "0.0"])
async def test_a_host_that_fills_every_optional_argument_can_open_and_exit(rig, filler):
    async with in_process(rig) as host:

        def filled(tool, **meant):
            return dict.fromkeys(host.tools[tool]["inputSchema"]["properties"], filler) | meant

        ticket = await host.ticket(**filled("preview_order", **BUY))
        placed = await host.ok("place_order", **filled("place_order", **BUY, ticket=ticket))
        assert (placed["filled_size"], placed["attached"]) == ("0.00089", [])
        stops = await host.ok("set_stops", **filled("set_stops", market="BTC", stop_loss="99000"))
        assert [stop["kind"] for stop in stops["stops"]] == ["stop_loss"]
        assert len((await host.ok("get_fills", **filled("get_fills")))["fills"]) == 1
        assert (await host.ok("cancel_orders", **filled("cancel_orders")))["cancelled"] == []
        close = filled("close_position", market="BTC")
        if filler in (0, "0.0"):  # It could mean all of it or none of it.
            text = await host.refused("close_position", **close)
            assert "leave `percent` out" in text and 'send ""' in text
            close["percent"] = ""
        assert (await host.ok("close_position", **close))["filled_size"] == "0.00089"


async def test_with_the_guardian_down_it_starts_and_each_tool_says_so(shared_rig):
    async with in_process(shared_rig) as host:
        calls = GOOD | {"place_order": BUY | {"ticket": await host.ticket(**BUY)}}
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url, file = f"http://127.0.0.1:{closed.getsockname()[1]}", str(secret_file(shared_rig))
        async with python_host([MANDATE, "mcp", "--secret-file", file, "--guardian", url]) as host:
            for name, arguments in calls.items():
                text = await host.refused(name, **arguments)
                assert f"no guardian answers at {url}" in text and "`mandate guard`" in text


async def test_a_wrong_secret_or_address_is_named_and_mended_without_a_restart(
    shared_rig, tmp_path
):
    file = tmp_path / "secret"
    async with in_process(shared_rig, file=file) as host:
        assert f"cannot read {file}" in await host.refused("get_state")
        file.write_text(SECRET)
        file.chmod(0o644)
        assert "chmod 600" in await host.refused("get_state")
        file.chmod(0o600)
        text = await host.refused("get_state")
        assert text.startswith("unauthorized") and SECRET[2:] not in text
        file.write_text(shared_rig.secret)
        await host.ok("get_state")
    async with in_process(shared_rig, url=shared_rig.venue.url) as host:
        assert (await host.refused("get_state")).startswith("not-a-guardian")


@pytest.mark.parametrize("text", [f"\ufeff{SECRET}\r\n\r\n", f" {SECRET[2:]} ", SECRET.upper()])
def test_a_secret_file_as_people_save_it(tmp_path, text):
    (file := tmp_path / "secret").touch(0o600)
    file.write_bytes(text.encode())
    assert read_secret(file) == SECRET


@pytest.mark.parametrize(
    "data",
    [b"", SECRET[:-1].encode(), f"{SECRET}\n{SECRET}".encode(), SECRET.encode("utf-16"), None],
    ids=["empty", "short", "two", "utf-16", "pipe"],
)
def test_any_other_file_is_refused_and_not_quoted(tmp_path, data):
    file = tmp_path / "secret"
    os.mkfifo(file) if data is None else file.write_bytes(data)
    with pytest.raises(MandateError, match="64 hex digits, in UTF-8") as raised:
        read_secret(file)
    assert "abab" not in raised.value.message


def test_the_command_refuses_a_secret_or_a_bad_url_as_an_argument(tmp_path):
    cli = Cli(tmp_path, "")
    assert SECRET[2:] not in cli.fails("usage", "mcp", "--secret-file", SECRET, status=2)
    for url in ("127.0.0.1:8751", "http://127.0.0.1:99999", "http://a:b@127.0.0.1", "http://["):
        cli.fails("usage", "mcp", "--secret-file", "x", "--guardian", url, status=2)


def test_without_the_extra_one_line_says_how_to_get_it():
    script = "import sys; sys.modules['mcp'] = None; import _agent_mandate as a; a.main()"
    command = [sys.executable, "-c", script, "mcp", "--secret-file", "x"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert "[alerts,mcp]" in done.stderr
