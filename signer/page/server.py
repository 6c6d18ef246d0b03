"""The page as a ceremony uses it: blocking calls, with the server on a thread of its own."""

import os
import socket
from collections.abc import Callable, Sequence
from typing import Self

from aiohttp import web

from mandate.approvals import Signed
from mandate.errors import MandateError
from mandate.ethereum import Address
from signer.background import Background
from signer.page.gate import Gate
from signer.page.phone import Phone
from signer.page.routes import application
from signer.page.steps import Deciding, Offered, Pairing, Signing, Stage, Step, View, waiting
from signer.pairing import Account, Choice
from signer.question import Question
from signer.request import Ask
from signer.walletconnect.session import Session

_FAREWELL_S = 2  # How long a browser gets to fetch the last screen; it may have been closed.


def _no_relay() -> Session:
    raise MandateError("no-relay", "this page has no WalletConnect relay", "use another wallet")


class Page:
    def __init__(
        self,
        port: int,
        new_session: Callable[[], Session] = _no_relay,
        *,
        prefers_phone: bool = False,
    ) -> None:
        self.port = port
        self.signed_by_phone = False
        self._stage = Stage()
        self._stage.always["prefersPhone"] = prefers_phone
        self._phone = Phone(self._stage, new_session)
        self._offered = Offered()
        self._answered: list[Ask] = []
        self._finished = False

    def __enter__(self) -> Self:
        listener = _listen(self.port)
        self.port = listener.getsockname()[1]
        self._gate = Gate(self.port)
        self.url = self._gate.url
        self._runner = web.AppRunner(
            application(self._gate, self._stage, self._phone),
            access_log=None,  # Every URL holds the page's secret token.
            auto_decompress=False,  # A compressed body could grow past the checked length.
            handler_cancellation=True,
            shutdown_timeout=0.5,
        )
        self._background = Background()
        self._background.run(self._runner.setup())
        self._background.run(web.SockSite(self._runner, listener).start())
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if self._finished:
                return
            if error is None:
                self.finish("Nothing more to do here", "Go on in the terminal.")
            else:
                self.finish("Stopped", _why_stopped(error), ok=False)
        finally:
            self._background.run(self._phone.close())
            self._background.run(self._runner.cleanup())
            self._background.close()

    def name_sub_account(self, address: Address | None) -> None:
        self._stage.always["subAccount"] = address

    def pair(self, owner: Address | None = None) -> Account | Address:
        """A QR wallet's account, or a browser wallet's address."""
        step = Pairing(owner, Choice(confirms=False), Offered())
        self._show(step)
        return step.result.result()

    def choose(self, choice: Choice) -> Account | Address:
        """Like `pair`, for when any account may be the owner."""
        self._show(step := Pairing(None, choice, self._offered))
        return step.result.result()

    def sign(self, ask: Ask, step: int, total: int) -> Signed:
        """The owner's checked signature. From a browser wallet, it is for that wallet's chain."""
        signing = Signing(ask, step, total, tuple(self._answered))
        self._offered.keep(ask.account or ask.owner)
        self._show(signing)
        signed = signing.result.result()
        self._answered.append(ask)
        self.signed_by_phone = signed is self._phone.last_signed
        return signed

    def decide(self, question: Question) -> str:
        step = Deciding(question)
        self._show(step)
        return step.result.result()

    def wait(self, text: str) -> None:
        self._show(waiting(text))

    def finish(self, title: str, text: str, ok: bool = True, details: Sequence[str] = ()) -> None:
        self._finished = True
        self._show({"kind": "end", "title": title, "text": text, "ok": ok, "details": details})
        if self._gate.claimed:
            self._stage.end_seen.wait(_FAREWELL_S)

    def _show(self, scene: Step | View) -> None:
        self._background.loop.call_soon_threadsafe(self._stage.show, scene)


def _why_stopped(error: BaseException) -> str:
    if isinstance(error, MandateError) and error.hint:
        return f"The command stopped: {error.message}. Next: {error.hint}."
    cause = error.message if isinstance(error, MandateError) else "it was interrupted"
    return f"The command stopped: {cause}. See the terminal."


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise MandateError(
            "port-busy",
            f"the page cannot use port {port}: {os.strerror(error.errno or 0).lower()}",
            "stop the other ceremony or program that has it, or choose another with --port",
        ) from None
