"""A phone wallet as a choice on the page. Only the server's thread may call this."""

import asyncio
from collections.abc import Callable, Coroutine

from mandate.approvals import Signed
from mandate.errors import MandateError
from signer import qr
from signer.page.steps import Pairing, Stage, WalletStep, as_problem, as_rows
from signer.walletconnect.session import CAUTION, Session


class Phone:
    def __init__(self, stage: Stage, new_session: Callable[[], Session]) -> None:
        self._stage, self._new_session = stage, new_session
        self._session: Session | None = None
        self.last_signed: Signed | None = None

    def begin(self, step: WalletStep) -> None:
        """Answers `step` by phone, or asks again. The page follows that through the stage."""
        self._work_on(self._answer(step))

    def cancel(self) -> None:
        """Also ends the session, since a phone that never answers may have lost it."""
        self._stage.show_phone(connected=False)
        self._work_on(self.close())

    def _work_on(self, work: Coroutine[None, None, None]) -> None:
        if self._stage.work:
            self._stage.work.cancel()
        self._stage.work = asyncio.create_task(work)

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
                self.last_signed = await session.sign(step.ask)
                step.result.set_result(self.last_signed)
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
