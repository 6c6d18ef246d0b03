"""A ceremony's side of the page, run beside the test."""

import threading
from concurrent.futures import Future

from mandate.card import consequences
from tests.signer.rig import LONGEST_MARKETS, ask_for, terms

_TERMS = terms(markets=LONGEST_MARKETS, fee=True)
LONGEST = ask_for(_TERMS.typed_data(), notes=consequences(_TERMS))


def begin(call, *arguments):
    """On a daemon thread, since a step that a failed test leaves unanswered never returns."""
    outcome = Future()
    threading.Thread(target=lambda: outcome.set_result(call(*arguments)), daemon=True).start()
    return outcome
