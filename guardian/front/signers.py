"""A bot that asks about its own signer is told about the account, which is what it trades."""

from contextlib import suppress
from dataclasses import dataclass

import msgspec

from guardian.front.access import Access
from guardian.front.shared_feed import Json, Listener, frame
from mandate.errors import MandateError
from mandate.ethereum import parse_address

# These ask what an address is. The account's answer would say that a client's key owns it.
_ABOUT_THE_KEY = ("userRole", "extraAgents")
_Members = dict[str, msgspec.Raw]


def about_account(access: Access, asked: Json) -> Json:
    """A query or subscription with the account in place of a client. Otherwise `asked`."""
    user, account = asked.get("user"), access.view.address
    if not isinstance(user, str) or asked["type"] in _ABOUT_THE_KEY:
        return asked
    with suppress(MandateError):  # The venue answers whatever is no address.
        if user.lower() != account and access.client_with_address(parse_address(user.lower())):
            return {**asked, "user": account}
    return asked


@dataclass(frozen=True, slots=True)
class Renamed:
    """Puts the address that was subscribed to back in each push, since SDKs route pushes by it."""

    listener: Listener
    user: str

    def send(self, text: str) -> None:
        try:
            message = msgspec.json.decode(text, type=_Members)
            data = msgspec.json.decode(message["data"], type=_Members)
        except msgspec.ValidationError:  # A list or a text, which names no user.
            data = {}
        if "user" in data:
            text = frame(msgspec.json.decode(message["channel"]), {**data, "user": self.user})
        self.listener.send(text)

    def drop(self) -> None:
        self.listener.drop()
