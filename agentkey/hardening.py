"""Keeps an unsealed key out of core files and swap, and away from debuggers."""

import ctypes
import resource
import sys

from mandate.errors import MandateError

_PR_GET_DUMPABLE, _PR_SET_DUMPABLE = 3, 4
_MCL_CURRENT, _MCL_ONFAULT = 1, 4


def harden_process() -> None:
    """Call before reading a password: a memory handle opened earlier would go on working."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":
        prctl = ctypes.CDLL(None).prctl
        prctl.argtypes = [ctypes.c_int] + [ctypes.c_ulong] * 4
        prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)
        if prctl(_PR_GET_DUMPABLE, 0, 0, 0, 0) != 0:
            message = "this process cannot be closed to debuggers"
            raise MandateError("cannot-harden", message, "allow prctl in its sandbox")


def lock_memory() -> None:
    """Keeps the memory that is mapped now out of swap, if the system's limit allows that much.

    Later mappings are not locked, because at the limit they would fail, and exits with them.
    """
    if sys.platform == "linux":
        ctypes.CDLL(None).mlockall(_MCL_CURRENT | _MCL_ONFAULT)
