"""A home under a limit that closes out, with real processes for the venue and the guardian."""

import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.guardians import call, guardian_process
from tests.support.owner import ROOMY

LIMITS = ROOMY | {"format": 2, "max_loss_usd": "1000", "closes_at_max_loss": True}


@contextmanager
def scratch():
    """Beside the project, since the system's temporary folder may be memory."""
    with tempfile.TemporaryDirectory(dir=".", prefix=".bench-") as folder:
        yield Path(folder).absolute()


def control(url, **settings):
    status, answer = call(url, "POST", "/practice", settings)
    assert status == 200, answer


def guard(home):
    return guardian_process(home, stderr=subprocess.DEVNULL)
