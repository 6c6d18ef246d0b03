"""Runs a ceremony in a process that is killed just before its Nth lasting step."""

import itertools
import multiprocessing
import os
import signal

from tests.support.cli import Cli
from tests.support.owner import Owner
from venue.client import Venue

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload([__name__, "cli.commands.ceremonies"])


def was_killed(cli, owner, arguments, step):
    """False if the command has fewer steps, and so ran to its end."""
    given = (cli.folder, cli.venue_url, bytes(owner.secret), arguments, step)
    process = _forks.Process(target=_run, args=given, daemon=True)
    process.start()
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
    return process.exitcode != 0


def _run(folder, venue_url, secret, arguments, step):
    """A step is a rename or deletion in the home, or either side of a request to /exchange."""
    steps, exchange = itertools.count(1), Venue.exchange

    def maybe_die():
        if next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    def mortal(act):
        def act_unless_dead(path, *more, **keywords):
            if os.path.exists(path):
                maybe_die()
            return act(path, *more, **keywords)

        return act_unless_dead

    async def mortal_exchange(venue, body):
        maybe_die()
        answer = await exchange(venue, body)
        maybe_die()
        return answer

    cli = Cli(folder, venue_url)
    os.replace, os.unlink, Venue.exchange = mortal(os.replace), mortal(os.unlink), mortal_exchange
    result = cli.ceremony(arguments[0], Owner(secret), *arguments[1:])
    assert result.status == 0, result.text
