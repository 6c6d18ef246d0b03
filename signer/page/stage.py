"""What the page shows now. Only the server's thread may call this."""

import asyncio
import threading
from contextlib import suppress

from signer.page.steps import Pairing, Signing, View

Step = Pairing | Signing
_LONGEST_POLL_S = 20


def waiting(title: str) -> View:
    return {"kind": "wait", "title": title}


class Stage:
    def __init__(self) -> None:
        self.end_seen = threading.Event()
        self.step: Step | None = None
        self.turn = 0  # Each request names its turn, so a late one cannot answer the next step.
        self._revision = 0
        self._view = waiting("Getting ready")
        self._changed = asyncio.Event()

    def show(self, scene: Step | View) -> None:
        self.turn += 1
        self.step = None if isinstance(scene, dict) else scene
        self._publish(scene if isinstance(scene, dict) else scene.view())

    def refresh(self, step: Step) -> None:
        if step.result.done():
            self.show(waiting("Received. One moment"))
        elif step.view() != self._view:
            self._publish(step.view())

    async def view_after(self, revision: int) -> View:
        # A long poll, because a browser may delay a background tab's timers by a minute.
        if revision == self._revision:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), _LONGEST_POLL_S)
        if self._view["kind"] == "end":
            self.end_seen.set()
        return {**self._view, "turn": self.turn, "revision": self._revision}

    def _publish(self, view: View) -> None:
        self._view = view
        self._revision += 1
        self._changed.set()
        self._changed = asyncio.Event()
