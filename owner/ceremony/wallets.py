"""The ways to reach the owner's wallet: the page, a phone, the terminal, or files."""

import getpass
import json
import os
import shlex
import sys
import textwrap
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import islice, product
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar, get_args

from mandate.approvals import Signed
from mandate.card import wrap
from mandate.errors import MandateError
from mandate.ethereum import Address
from mandate.terms import Terms
from owner.ceremony.pairing import choose_account
from owner.ceremony.phone import new_session, note_use, was_used_last
from owner.ceremony.state import StepName
from owner.context import Context
from signer import qr, terminal
from signer.background import Background
from signer.kinds import Item
from signer.pairing import Account, Choice, address_of
from signer.question import Question
from signer.request import Ask, match_answer, request_ur, require_owner
from signer.sources import Scanner
from signer.ur import UR, fragment_count, ur_parts

if TYPE_CHECKING:
    from signer.page.server import Page
    from signer.walletconnect.session import Session

T = TypeVar("T")
FILE_FRAGMENT_BYTES = 200
_ENDINGS = ("json", "ur", "gif")


class Wallet:
    can_pair = False

    def __init__(self, context: Context) -> None:
        self.context = context
        self.files: list[Path] = []
        self.sub_account: Address | None = None  # The one that the key trades.

    def name_account(self, terms: Terms) -> None:
        self.sub_account = None if terms.account == terms.owner else terms.account

    def pair(self, owner: Address | None) -> Account | Address:
        hint = "run `mandate pair` first, or give --owner"
        raise MandateError("not-paired", "the owner's account is not known yet", hint)

    def require_usable(self) -> None:
        """Raises now what would otherwise stop the ceremony only after all its questions."""

    def choose(self, choice: Choice) -> Account | Address:
        """Like `pair`, for when any account may be the owner."""
        if choice.known is None:
            return self.pair(None)
        return choice.known if self._keeps(address_of(choice.known), choice) else self.pair(None)

    def offers_another(self, problem: MandateError) -> bool:
        """Whether the person goes on to choose another account."""
        if not (self.context.interactive and self.can_pair):
            return False
        self.context.warn(f"Warning: {problem.message}; {problem.hint}.")
        return self.context.confirm("Choose another account?", default=True)

    def decide(self, question: Question) -> str | None:
        """One of the question's choices, or None if there is nobody to ask."""
        if not self.context.interactive:
            return None

        def read(text: str) -> str:
            if (word := text.strip().lower()) not in question.choices:
                hint = f"type one of {', '.join(question.choices)}"
                raise MandateError("bad-answer", "that is not one of the choices", hint)
            return word

        self.wait("Answer the question in the terminal.")
        lines = map(wrap, question.lines)
        choices = (f"  {word:<6} {meaning}" for word, meaning in question.choices.items())
        self.context.warn("\n".join([f"\n{question.title}.", *lines, "", *choices, ""]))
        return self.context.ask("Which one", read)

    def _keeps(self, address: Address, choice: Choice) -> bool:
        if choice.confirms and self.context.interactive and self.can_pair:
            return self.context.confirm(f"Is {address} the owner's account?", default=True)
        self.context.warn(f"The owner's account is {address}. `mandate pair` changes it.")
        return True

    def sign(self, ask: Ask, name: str, step: int, total: int) -> Signed | None:
        """None if the answer will come later, through `scan`."""
        raise NotImplementedError

    def wait(self, text: str) -> None:
        """Shows `text` on the wallet's page, if there is one, while the command works."""

    def finish(self, title: str, text: str, ok: bool = True, details: Sequence[str] = ()) -> None:
        """Shows the outcome on the wallet's page, if there is one."""


class FilesWallet(Wallet):
    def __init__(self, context: Context, folder: Path) -> None:
        super().__init__(context)
        self._folder = folder

    def sign(self, ask: Ask, name: str, step: int, total: int) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        if not self.files:  # An earlier ceremony's requests would be signed along with these.
            for earlier, ending in product(get_args(StepName), _ENDINGS):
                for path in self._folder.glob(f"[0-9]-{earlier}.{ending}"):
                    path.unlink()
        paths = [self._folder / f"{step}-{name}.{ending}" for ending in _ENDINGS]
        ur = request_ur(ask)
        parts = islice(ur_parts(ur, FILE_FRAGMENT_BYTES), fragment_count(ur, FILE_FRAGMENT_BYTES))
        paths[0].write_text(json.dumps(ask.data.to_json(), indent=2) + "\n")
        paths[1].write_text("".join(f"{part}\n" for part in parts))
        qr.write_gif(paths[2], ur)
        self.files += paths


class TerminalWallet(Wallet):
    can_pair = True

    def pair(self, owner: Address | None) -> Account:
        self.context.say("In the wallet's connect menu choose MetaMask, and photograph its code.")
        return self._read("its sync code", lambda items: choose_account(self.context, items, owner))

    def sign(self, ask: Ask, name: str, step: int, total: int) -> Signed:
        heading = f"Signature {step} of {total}: {ask.title}"
        self.context.say(f"{heading}. Its typed data, for a wallet that has no camera:")
        self.context.say(ask.data.to_bytes().decode())
        code = partial(self._animate, request_ur(ask), heading)
        return self._read("the answer", lambda items: match_answer(items[0], [ask])[1], code)

    def _read(
        self, what: str, take: Callable[[Sequence[Item]], T], code: Callable[[], bool] | None = None
    ) -> T:
        """With a `code` to show, Enter alone goes to and fro between it and the text."""
        scanner, again = Scanner(), ", or press Enter to see the code" if code else ""
        wants_code = True
        while True:
            saw_code = bool(wants_code and code and code())
            if not (line := self.context.read_line(f"Paste {what} or a picture's name{again}: ")):
                message = f"the input ended before {what}"
                raise MandateError("no-answer", message, "run the same command again to go on")
            wants_code = not line.strip() and not saw_code
            try:
                if line.strip() and (items := scanner.add(line.strip())):
                    return take(items)
                if line.strip() and scanner.progress:
                    self.context.warn(f"  {scanner.progress} are in")
            except MandateError as error:
                self._warn(error)

    def _animate(self, ur: UR, heading: str) -> bool:
        """Whether it could be drawn. A wallet with no camera can go on without it."""
        then = (
            "Scan this and sign. Then paste the answer, or a picture's name, and press Enter."
            " Enter alone shows the request as text."
        )
        if not sys.stderr.isatty():
            return False
        try:
            terminal.animate(ur, f"{heading}\n{then}")
        except MandateError as error:
            self._warn(error)
            return False
        return True

    def _warn(self, error: MandateError) -> None:
        self.context.warn(f"  {error.code}: {error.message}; {error.hint}")


class PhoneWallet(Wallet):
    """A wallet app, reached through WalletConnect."""

    can_pair = True

    def __init__(self, context: Context, project_id: str | None, stack: ExitStack) -> None:
        super().__init__(context)
        self._project_id = project_id
        self._session: Session | None = None
        self._background = Background()
        stack.callback(self._background.close)
        stack.callback(self._disconnect)

    def require_usable(self) -> None:
        new_session(self.context.home, self._project_id)

    def choose(self, choice: Choice) -> Account | Address:
        if choice.known and self._keeps(address_of(choice.known), choice):
            return choice.known
        while True:  # Whoever scans the code first is connected, so the account is confirmed.
            for address in self._background.run(self._connect().accounts()):
                if self._keeps(address, choice):
                    return address
            self.context.warn("Select the other account in the wallet, then scan the new code.")

    def pair(self, owner: Address | None) -> Address:
        accounts = self._background.run(self._connect().accounts())
        require_owner(accounts, owner or accounts[0])
        return owner or accounts[0]

    def sign(self, ask: Ask, name: str, step: int, total: int) -> Signed:
        session = self._session or self._connect()
        require_owner(self._background.run(session.accounts()), ask.owner)
        self.context.say(f"Confirm signature {step} of {total} on the phone: {ask.title}")
        for note in ask.notes * (name != "mandate"):  # The mandate's notes are on its card.
            self.context.say(textwrap.fill(note, initial_indent="  ", subsequent_indent="  "))
        signed = self._background.run(session.sign(ask))
        note_use(self.context.home, by_phone=True)
        return signed

    def _connect(self) -> "Session":
        from signer.walletconnect.session import CAUTION  # Slow to import.

        self._disconnect()
        self._session = new_session(self.context.home, self._project_id)
        uri = self._background.run(self._session.propose())
        self.context.say(f"{textwrap.fill(CAUTION)}\n\nScan this with your wallet app:\n")
        self.context.warn(terminal.still_code(uri))
        self.context.say(f"\nOr paste this into it:\n\n{uri}\n")
        return self._session

    def _disconnect(self) -> None:
        session, self._session = self._session, None
        if session:
            self._background.run(session.close())


class PageWallet(Wallet):
    can_pair = True

    def __init__(
        self, context: Context, port: int, project_id: str | None, stack: ExitStack
    ) -> None:
        super().__init__(context)
        self._port, self._project_id, self._stack = port, project_id, stack
        self._page: Page | None = None

    def pair(self, owner: Address | None) -> Account | Address:
        return self._open().pair(owner)

    def choose(self, choice: Choice) -> Account | Address:
        found = choice.known
        if found is None or choice.confirms:
            page = self._open()
            self.context.say("Choose the owner's account on the page.")
            found = page.choose(choice)
        self.context.say(f"The owner's account is {address_of(found)}.")
        return found

    def offers_another(self, problem: MandateError) -> bool:
        self.context.warn(f"Warning: {problem.message}; {problem.hint}.")
        return True

    def decide(self, question: Question) -> str | None:
        if self.context.interactive:
            return super().decide(question)
        page = self._open()
        self.context.say(f"{question.title}. Choose how to go on, on the page.")
        return page.decide(question)

    def sign(self, ask: Ask, name: str, step: int, total: int) -> Signed:
        page = self._open()
        self.context.say(f"Waiting for signature {step} of {total}: {ask.title}")
        signed = page.sign(ask, step, total)
        note_use(self.context.home, by_phone=page.signed_by_phone)
        return signed

    def wait(self, text: str) -> None:
        if self._page:
            self._page.wait(text)

    def finish(self, title: str, text: str, ok: bool = True, details: Sequence[str] = ()) -> None:
        if self._page:
            self._page.finish(title, text, ok, details)

    def _open(self) -> "Page":
        from signer.page.server import Page

        if self._page is None:
            sessions = partial(new_session, self.context.home, self._project_id)
            page = Page(self._port, sessions, prefers_phone=was_used_last(self.context.home))
            self._page = self._stack.enter_context(page)
            # We do not start a browser, since any local user could read the URL in its arguments.
            self.context.say(f"Open this address in a browser:\n\n  {self._page.url}\n")
            if line := _ssh_line(self._page.port):
                self.context.say(f"Over SSH, first run this where the browser is:\n\n  {line}\n")
        self._page.name_sub_account(self.sub_account)
        return self._page


def _ssh_line(port: int) -> str | None:
    session = os.environ.get("SSH_CONNECTION", "").split()
    if len(session) != 4 and "SUDO_USER" not in os.environ:  # sudo hides whether this is SSH.
        return None
    host, ssh_port = session[2:] if len(session) == 4 else (os.uname().nodename, "22")
    user = os.environ.get("SUDO_USER") or getpass.getuser()
    other_port = ["-p", ssh_port] if ssh_port != "22" else []
    tunnel = f"{port}:127.0.0.1:{port}"
    return shlex.join(["ssh", "-N", "-L", tunnel, *other_port, f"{user}@{host}"])


@contextmanager
def open_wallet(
    context: Context, via: str | None, out: Path | None, port: int, project_id: str | None
) -> Iterator[Wallet]:
    via = via or ("files" if out else "page")
    if (via == "files") != (out is not None):
        raise MandateError("usage", "--via files and --out DIR go together")
    with ExitStack() as stack:
        if out is not None:
            yield FilesWallet(context, out)
        elif via == "terminal":
            yield TerminalWallet(context)
        elif via == "walletconnect":
            yield PhoneWallet(context, project_id, stack)
        else:
            yield PageWallet(context, port, project_id, stack)
