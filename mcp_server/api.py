"""Calls to the guardian's JSON API, repeated where that is safe."""

import asyncio
from dataclasses import dataclass, field
from typing import Any

import aiohttp
import msgspec

from mandate.errors import MandateError

# Three attempts and their pauses fit in the 60 s that hosts allow a call.
ATTEMPT_SECONDS = 15
PAUSE_SECONDS = (1, 2)
Json = dict[str, Any]
_REPEAT: Json = {
    "repeat": True,
    "note": "This ticket was already used. This is the first answer, and no second order exists.",
}


class Refusal(MandateError):
    """The guardian's own error, with all that it said."""

    def __init__(self, problem: dict[str, Any]) -> None:
        super().__init__(problem["code"], problem["message"], problem["hint"])
        self.problem = problem


@dataclass(frozen=True, slots=True)
class Guardian:
    session: aiohttp.ClientSession
    url: str
    secret: str = field(repr=False)

    async def read(self, path: str, query: Json, body: Any = None) -> Json:
        """A request that changes nothing. With a `body` it is a POST."""
        try:
            return (await self._ask("POST" if body else "GET", path, query, body, None))[0]
        except (aiohttp.ClientError, TimeoutError):
            raise self._unreachable() from None

    async def act(self, method: str, path: str, body: Any, key: str) -> Json:
        """Every attempt has the same Idempotency-Key, so the guardian acts once at most."""
        may_have_arrived = False
        for pause in (0, *PAUSE_SECONDS):
            await asyncio.sleep(pause)
            try:
                answer, is_replay = await self._ask(method, path, {}, body, key)
                return _REPEAT | answer if is_replay and not may_have_arrived else answer
            except aiohttp.ClientConnectorError:
                if not may_have_arrived:
                    raise self._unreachable() from None
            except (aiohttp.ClientError, TimeoutError):
                may_have_arrived = True
            except Refusal as refusal:
                # A retry that is turned away at the door says nothing of the first attempt.
                turned_away = refusal.code in ("rate-limited", "unauthorized")
                if refusal.code != "outcome-unknown" and not (may_have_arrived and turned_away):
                    raise
                may_have_arrived = True
        raise MandateError("outcome-unknown", "the answer was lost, so this may have been done")

    async def _ask(
        self, method: str, path: str, query: Json, body: Any, key: str | None
    ) -> tuple[Json, bool]:
        """The answer, and whether it is the replay of an earlier one."""
        headers = {"Authorization": f"Bearer {self.secret}", "Content-Type": "application/json"}
        async with self.session.request(
            method,
            self.url + path,
            params=query,
            data=None if body is None else msgspec.json.encode(body),
            headers=headers | ({"Idempotency-Key": key} if key else {}),
            allow_redirects=False,
            timeout=aiohttp.ClientTimeout(ATTEMPT_SECONDS),
        ) as reply:
            data = await reply.read()
        try:
            answer = msgspec.json.decode(data, type=dict[str, Any])
        except msgspec.DecodeError:
            answer = None
        match reply.status, answer:
            case 200, dict() as result:
                return result, "Idempotent-Replayed" in reply.headers
            case _, {"error": {"code": str(), "message": str(), "hint": str()} as problem}:
                raise Refusal(problem)
        if key and reply.status >= 500:  # From a proxy, or a fault after the order left.
            raise aiohttp.ClientError
        message = f"{self.url} answered HTTP {reply.status}, and not as a guardian does"
        raise MandateError("not-a-guardian", message, "ask the owner to check `--guardian`")

    def _unreachable(self) -> MandateError:
        message = f"no guardian answers at {self.url}, so this call did nothing"
        hint = "ask the owner to start it with `mandate guard`; positions and orders stay meanwhile"
        raise MandateError("guardian-unreachable", message, hint)
