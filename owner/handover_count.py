"""The count of the loss and the local limits, on their way with a key from one home to another."""

from typing import Any

import msgspec

from account.account import Count
from agentkey.folder import write_atomically
from agentkey.home import ARCHIVE, Home
from agentkey.policy import POLICY, POLICY_COPY
from journal.counts import HANDED_OVER, read_handover
from journal.saved import Count as StoredCount
from journal.saved import Handover, convert
from mandate.errors import MandateError, printable
from mandate.terms import DAY_MS, Terms
from mandate.verification import Mandate, verify_document
from owner.ceremony.checks import local_ms
from owner.status.counts import read_saved, read_usage


class Carried(msgspec.Struct, rename="camel", omit_defaults=True):
    """The fields that an export with a key has besides its mandate. Nobody signs them."""

    count: Handover | None = None
    fresh_nonce: int = 0
    since_ms: int = 0  # When the first mandate that the count covers was signed.
    # The count's other mandates. Exits in their markets need them, and so does a lost ledger.
    earlier: list[dict[str, Any]] = []
    policy: str | None = None  # The file's text, even if it is damaged.
    frozen: bool = False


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
    carried.frozen = home.is_frozen()
    if (policy := home.read(POLICY if home.has(POLICY) else POLICY_COPY)) is not None:
        carried.policy = policy.decode(errors="replace")
    if saved or lost_ms:
        saved = saved or Count()
        saved.seq, saved.profit.lost_ms = None, lost_ms
        # The other journal has no entry for these. An opening and its stops still share one.
        seqs = sorted({order.place[0] for order in saved.orders if order.place})
        renumbered = {seq: index - len(seqs) for index, seq in enumerate(seqs)}
        for order in saved.orders:
            order.place = order.place and (renumbered[order.place[0]], order.place[1])
        usage = {(day := read_ms // DAY_MS): read_usage(home, account, day)}
        carried.count = Handover(account, read_ms, convert(saved, StoredCount), usage)
    fields: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(carried))
    return fields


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


def keep_local_limits(home: Home, carried: Carried) -> None:
    """For a guardian that moves here. It must not allow more than it did in the other home."""
    is_prepared = home.has(POLICY) and not home.identity().handed_over  # By the owner, in advance.
    if carried.policy is not None and not is_prepared:
        home.write(POLICY, carried.policy.encode())
    if carried.frozen:
        home.freeze()


def keep_mandates(home: Home, earlier: list[Mandate]) -> None:
    for old in earlier:
        if not home.has(name := f"{ARCHIVE}/{old.terms.nonce}.json"):
            home.save(name, old.to_json())
