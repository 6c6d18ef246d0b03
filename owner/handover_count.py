"""The count of the loss, on its way with a key from one home to another."""

from contextlib import suppress
from typing import Any

import msgspec

from account.account import Count
from agentkey.folder import write_atomically
from agentkey.home import ARCHIVE, Home
from journal.counts import HANDED_OVER, read_handover
from journal.file import LEDGER
from journal.reader import open_journal
from journal.saved import Count as StoredCount
from journal.saved import Handover, convert
from mandate.errors import MandateError, printable
from mandate.situation import Usage
from mandate.terms import DAY_MS, Terms
from mandate.verification import Mandate, verify_document
from owner.ceremony.checks import local_ms
from owner.status.counts import read_saved


class Carried(msgspec.Struct, rename="camel", omit_defaults=True):
    """The fields that an export with a key has besides its mandate. Nobody signs them."""

    count: Handover | None = None
    fresh_nonce: int = 0
    since_ms: int = 0  # When the first mandate that the count covers was signed.
    # The count's other mandates. Exits in their markets need them, and so does a lost ledger.
    earlier: list[dict[str, Any]] = []


def pack(home: Home, terms: Terms) -> dict[str, Any]:
    identity, account = home.identity(), terms.account.lower()
    try:
        saved, lost_ms = read_saved(home, account)
        read_ms = saved.read_ms if saved else 0
    except MandateError:  # A damaged ledger must not become a count of zero.
        saved, lost_ms, read_ms = None, local_ms(), 0 if identity.handed_over else local_ms()
    olds = [old for old in home.readable_archive() if old.terms.nonce < terms.nonce]
    since_ms = max(olds[0].terms.nonce if olds else terms.nonce, identity.fresh_nonce)
    earlier = [old.to_json() for old in olds if old.terms.nonce >= since_ms]
    carried = Carried(fresh_nonce=identity.fresh_nonce, since_ms=since_ms, earlier=earlier)
    if saved or lost_ms:
        saved = saved or Count()
        saved.seq, saved.profit.lost_ms = None, lost_ms
        for index, order in enumerate(saved.orders):  # The other journal has no entry for it.
            order.place = order.place and (-1 - index, 0)
        carried.count = Handover(
            account, read_ms, convert(saved, StoredCount), _usage(home, account, read_ms // DAY_MS)
        )
    fields: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(carried))
    return fields


def _usage(home: Home, account: str, day: int) -> dict[int, dict[str, Usage]]:
    """The day's openings by this home's ledger or, if those are more, by the last import."""
    handed, found = read_handover(home), {}
    with suppress(MandateError), open_journal(home.path / LEDGER) as journal:
        found = journal.usage(account, day)
    for client, usage in (handed.usage.get(day, {}) if handed else {}).items():
        found[client] = max(found.get(client, usage), usage, key=lambda each: each.orders)
    return {day: found}


def unpack(document: dict[str, Any], terms: Terms) -> tuple[Carried, list[Mandate]]:
    try:
        carried = msgspec.convert(document, Carried, str_keys=True)
    except msgspec.ValidationError as error:
        message = f"the count of the loss in this file is damaged: {printable(str(error), 160)}"
        raise MandateError("malformed", message, "export it again") from None
    earlier = [verify_document(each, terms.owner) for each in carried.earlier]
    olds = (old.terms for old in earlier)
    is_foreign = any(old.network != terms.network or old.nonce >= terms.nonce for old in olds)
    if is_foreign or max(carried.fresh_nonce, carried.since_ms) > terms.nonce:
        message = "the count of the loss in this file belongs to another mandate"
        raise MandateError("malformed", message, "export it again")
    return carried, earlier


def keep(home: Home, carried: Carried) -> None:
    """The guardian goes on from this count at its next start, unless it has a newer one."""
    kept = read_handover(home)
    if carried.count and (kept is None or kept.read_ms < carried.count.read_ms):
        write_atomically(home.path / HANDED_OVER, msgspec.json.encode(carried.count))
    if carried.fresh_nonce > home.identity().fresh_nonce:
        home.update_identity(fresh_nonce=carried.fresh_nonce)


def keep_mandates(home: Home, earlier: list[Mandate]) -> None:
    for old in earlier:
        if not home.has(name := f"{ARCHIVE}/{old.terms.nonce}.json"):
            home.save(name, old.to_json())
