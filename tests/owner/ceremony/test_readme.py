"""The README's commands, read from the README."""

import re
import shlex

from tests.support.guardians import guardian_thread, sdk
from tests.support.outside import PROJECT

README = (PROJECT / "README.md").read_text()


def test_a_bot_trades_under_the_defaults_and_each_later_command_works(cli, owner):
    flags = shlex.split(re.search("`(--markets .*?)`", README)[1])
    cli.ceremony("new", owner, "--network", "testnet", "--owner", owner.address, *flags)
    secret = cli.json("client", "add", "mybot", *cli.password)["secret"]
    table = README.partition("| Later |")[2].partition("\n\n")[0]
    with guardian_thread(cli.home) as url:
        assert "filled" in str(sdk(url, secret, owner.address).market_open("BTC", True, 0.0005))
        for name, *rest in map(shlex.split, re.findall("`mandate (.*?)`", table)):
            if name in ("amend", "rotate", "revoke"):
                result = cli.ceremony(name, owner, *rest)
            else:  # What a person would answer at a prompt.
                answers = {"unfreeze": cli.password, "flatten": ["--yes"]}.get(name, [])
                result = cli.run(name, *rest, *answers, stdin=f"json{url[4:]}/alerts\n".encode())
            assert result.status == 0, (name, result.text)
