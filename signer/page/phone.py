"""A phone wallet as a choice on the page. Only the server's thread may call this."""

import asyncio
from collections.abc import Callable

from mandate.errors import MandateError
from signer import qr
from signer.page.steps import Pairing, Stage, WalletStep, as_problem, as_rows
from signer.walletconnect.session import CAUTION, Session


class Phone:
    def __init__(self, stage: Stage, new_session: Callable[[], Session]) -> None:
        self._stage, self._new_session = stage, new_session
        self._session: Session | None = None

    def begin(self, step: WalletStep) -> None:
        """Answers `step` by phone. The page follows how that goes through the stage."""
        if self._stage.work is None or self._stage.work.done():
            self._stage.work = asyncio.create_task(self._answer(step))

    async def close(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.close()

    async def _answer(self, step: WalletStep) -> None:
        show = self._stage.show_phone
        try:
            session = self._session
            if isinstance(step, Pairing) or not (session and session.is_connected):
                session = await self._connect()
            accounts = await session.accounts()
            show(connected=True, status="Confirm on your phone…")
            if isinstance(step, Pairing):
                step.connect(accounts)
            else:
                step.result.set_result(await session.sign(step.ask))
            show(connected=True)
        except MandateError as error:
            is_connected = bool(self._session and self._session.is_connected)
            if not (is_connected and error.code == "wallet-refused"):
                await self.close()  # The next try shows a new code, for another wallet or account.
            show(connected=self._session is not None, problem=as_problem(error))
        self._stage.refresh(step)

    async def _connect(self) -> Session:
        self._stage.show_phone(connected=False, status="Reaching the relay…")
        await self.close()
        self._session = session = self._new_session()
        uri = await session.propose()
        code = {"uri": uri, "rows": as_rows(qr.modules_of(uri)), "caution": CAUTION}
        self._stage.show_phone(connected=False, status="Scan this with your wallet", code=code)
        return session
