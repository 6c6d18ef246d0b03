"""What the owner has set in the home, read again whenever one of its files changes."""

import asyncio
import logging
import os
import stat
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from account.catalog import Catalog
from account.settings import STOPPING, Settings
from agentkey.clients import CLIENTS, Client, keep_copy, read_clients, read_copy, token_hash
from agentkey.frozen_clients import BY_ITSELF, FROZEN_CLIENTS, mark_of, read_frozen_clients
from agentkey.home import CURRENT, FROZEN, Home
from agentkey.policy import (
    POLICY,
    POLICY_COPY,
    PolicyFault,
    keep_policy_copy,
    parse_policy,
    read_policy,
    read_policy_copy,
    require_known_clients,
    require_known_markets,
)
from agentkey.sharing import SHARED_MARKETS, shared_markets
from journal import saved
from journal.counts import CATALOG, HANDED_OVER
from journal.entries import MandateEntry
from journal.writer import Ledger
from mandate.errors import MandateError
from mandate.markets import Markets
from mandate.refusal import Rule
from mandate.verification import Mandate

log = logging.getLogger(__name__)
_TIMESTAMP_GRAIN_NS = 20_000_000


class OwnerSettings:
    def __init__(
        self, home: Home, mandate: Mandate, ledger: Ledger, now_ms: Callable[[], int]
    ) -> None:
        self._home, self._ledger, self._now_ms = home, ledger, now_ms
        self.mandate = mandate  # The last authentic one, which exits go on using whatever happens.
        self._exit_markets = self._key_markets = mandate.terms.limits.markets
        # The last sound policy stays in force, even if the file was damaged while no guardian ran.
        self._policy = read_policy_copy(home)
        with suppress(ValueError, RecursionError):
            self._policy = parse_policy(str(ledger.fact("last_policy") or ""))
        self._identity, self._has_imported_count = home.identity(), home.has(HANDED_OVER)
        # Exits need only the list of markets, however old it is.
        stored = ledger.load(CATALOG, saved.Catalog)
        self.catalog = saved.convert(stored, Catalog) if stored else None
        self._frozen = self._is_stopping = False
        self._shared = Markets()
        self._frozen_clients: dict[str, str] = {}  # Who froze each.
        self._client_by_address: dict[str, str] = {}
        self._client_by_token_hash: dict[str, str] = {}
        self._problems: dict[str, str] = {}
        self._stamps: dict[str, object] = {}
        readers: dict[str, Callable[[], None]] = {
            CURRENT: self._read_mandate,
            CLIENTS: self._read_clients,
            POLICY: self._read_policy,
            SHARED_MARKETS: self._read_shared,
            FROZEN: self._read_frozen,
            FROZEN_CLIENTS: self._read_frozen_clients,
        }
        self._files = [(name, str(home.path / name), read) for name, read in readers.items()]
        self.value = Settings(mandate=mandate)
        self.refresh()

    def exit_dexes(self) -> frozenset[str]:
        """Those that any mandate has listed, even one that was signed a moment ago."""
        self.refresh()
        return self._exit_markets.dexes()

    def use_catalog(self, catalog: Catalog) -> None:
        """The markets that the policy names must be among these."""
        self.catalog = catalog
        self._stamps.pop(POLICY, None)
        self.refresh()

    def stop(self) -> None:
        self._is_stopping = True
        self._publish()

    def refresh(self) -> None:
        has_changed = False
        for name, path, read in self._files:
            stamp = _stamp(path)
            if name in self._stamps and stamp == self._stamps[name]:
                continue
            self._stamps[name], has_changed = stamp, True
            try:
                read()
                self._problems.pop(name, None)
            except (MandateError, OSError) as error:
                # Clients read this one. They are told no path, and no command that widens a limit.
                self._problems[name] = f"{name} cannot be used ({getattr(error, 'code', 'io')})"
                if isinstance(error, PolicyFault):
                    self._problems[name] = f"{error.message}; the owner must mend that"
                if name == CLIENTS and not self._client_by_address:
                    self._problems[name] += ", so no caller is known, even for exits"
                hint = f"; {error.hint}" if isinstance(error, PolicyFault) else ""
                self._note(name, "unreadable", f"{error}{hint}")
        if has_changed:
            self._publish()

    def _publish(self) -> None:
        clients = frozenset(self._client_by_address.values())
        self.value = Settings(
            mandate=self.mandate,
            policy=self._policy,
            exit_markets=self._exit_markets,
            key_markets=self._key_markets,
            shared_markets=self._shared,
            clients=None if CLIENTS in self._problems else clients,
            frozen=self._frozen,
            frozen_clients=frozenset(self._frozen_clients),
            problem=STOPPING if self._is_stopping else next(iter(self._problems.values()), None),
            fresh_nonce=self._identity.fresh_nonce,
            imported_since_ms=self._identity.imported_since_ms,
            lost_count=self._identity.lost_count,
            lost_worst_usd=self._identity.lost_worst_usd,
            has_imported_count=self._has_imported_count,
        )

    def client_with_address(self, address: str) -> str | None:
        self.refresh()
        return self._client_by_address.get(address)

    def client_with_token(self, secret: str) -> str | None:
        self.refresh()
        return self._client_by_token_hash.get(token_hash(secret))

    def count_clients(self) -> int:
        return len(self._client_by_address)

    def freeze(self, mark: str = FROZEN) -> None:
        """It holds at once, and is synced on a thread, so that no exit waits for the disk."""

        def sync() -> None:
            with suppress(OSError):
                self._home.sync_mark(mark)

        with suppress(MandateError, OSError):  # The caller reads back whether it is frozen.
            self._home.mark(mark)
            asyncio.get_running_loop().run_in_executor(None, sync)
        self.refresh()

    def freeze_self(self, client: str, reason: str = "") -> None:
        is_new = client not in self._frozen_clients  # Repeats must not fill the journal.
        if is_new:
            self.freeze(mark_of(client, BY_ITSELF))
        if client not in self._frozen_clients:
            hint = "stop trading, and tell the owner"
            raise MandateError(Rule.STATE_UNREADABLE, "the freeze could not be saved", hint)
        if is_new and reason:
            now_ms = self._now_ms()
            self._ledger.append_event(now_ms, "reason-for-freezing", f"{client}: {reason}")

    def adopt(self, mandate: Mandate) -> None:
        """Takes up a mandate for another agent. Only a rotation, which has that key, does so."""
        self.mandate = mandate
        self._stamps.pop(CURRENT, None)
        self.refresh()

    def _read_mandate(self) -> None:
        self._journal_mandate(self.mandate)
        with suppress(MandateError):  # If it cannot be read, the count of the loss goes on.
            self._identity = self._home.identity()
        self._exit_markets |= self.mandate.terms.limits.markets
        self._key_markets = self.mandate.terms.limits.markets
        # One damaged file must not block exits in the other mandates' markets.
        for old in self._home.readable_archive():
            self._exit_markets |= old.terms.limits.markets
            if old.terms.agent == self.mandate.terms.agent:
                self._key_markets |= old.terms.limits.markets
        self._home.archive()  # Raises if a file is damaged, which stops openings.
        found = self._home.require_current().mandate
        self._home.require_newest(found)
        # The ledger also remembers the newest nonce, in case the home's archive was rolled back
        # too.
        if found.terms.nonce < (newest := self._ledger.fact("newest_mandate")):
            raise MandateError("superseded", f"mandate {newest} is newer than the home's")
        ours, theirs = self.mandate.terms, found.terms
        if (theirs.owner, theirs.agent, theirs.account) != (ours.owner, ours.agent, ours.account):
            raise MandateError("other-key", "the home has another key; start the guardian again")
        self.mandate = found
        self._exit_markets |= theirs.limits.markets
        self._key_markets |= theirs.limits.markets
        self._journal_mandate(found)
        self._note(CURRENT, None, None)

    def _journal_mandate(self, mandate: Mandate) -> None:
        nonce, ledger = mandate.terms.nonce, self._ledger
        if ledger.fact("mandate") != nonce:
            now_ms = self._now_ms()
            ledger.append(MandateEntry(at_ms=now_ms, nonce=nonce, document=mandate.to_json()))
            ledger.set_fact("mandate", nonce)
            ledger.set_fact("newest_mandate", max(nonce, ledger.fact("newest_mandate") or 0))
            log.info("judging by mandate %d, agent %s", nonce, mandate.terms.agent)

    def _read_shared(self) -> None:
        self._shared = shared_markets(self._home)

    def _read_policy(self) -> None:
        if not self._home.has(POLICY_COPY):  # The ledger alone may know that there was a policy.
            keep_policy_copy(self._home, self._policy)
        found = read_policy(self._home)
        if found.text is None and self._policy.text is not None:  # No copy could be written.
            raise PolicyFault("has vanished", "restore it, or run `mandate policy clear`")
        require_known_clients(self._home, found)
        if self.catalog:
            require_known_markets(found, self.catalog.dexes, self.catalog.by_name)
        self._policy = found
        keep_policy_copy(self._home, found)
        if self._ledger.fact("last_policy") != self._policy.text:
            self._ledger.set_fact("last_policy", self._policy.text)
        self._note(POLICY, "policy", self._policy.text)

    def _read_clients(self) -> None:
        self._stamps.pop(POLICY, None)  # Its sections must name these clients.
        try:
            clients = read_clients(self._home)
        except MandateError:
            if not self._client_by_address:  # Nothing opens, but they must still be able to exit.
                self._admit(read_copy(self._home))
            raise
        self._admit(clients)
        with suppress(MandateError, OSError):  # A full disk must not lock the clients out.
            keep_copy(self._home, clients)
        self._note(CLIENTS, "clients", ", ".join(client.name for client in clients) or None)

    def _admit(self, clients: list[Client]) -> None:
        self._client_by_address = {client.address: client.name for client in clients}
        self._client_by_token_hash = {client.secret_sha256: client.name for client in clients}

    def _read_frozen(self) -> None:
        self._frozen = self._home.is_frozen()
        self._note(FROZEN, "frozen" if self._frozen else "unfrozen", "" if self._frozen else None)

    def _read_frozen_clients(self) -> None:
        self._frozen_clients = now = read_frozen_clients(self._home)
        self._note(FROZEN_CLIENTS, None, None)
        journaled = set(str(self._ledger.fact("frozen_clients") or "").split())
        for name in sorted(journaled ^ now.keys()):
            event = "client-froze-itself" if now.get(name) == BY_ITSELF else "client-frozen"
            event = event if name in now else "client-unfrozen"
            self._ledger.set_fact("frozen_clients", " ".join(now))
            self._ledger.append_event(self._now_ms(), event, name)
            log.info("%s: %s", event, name)

    def _note(self, name: str, event: str | None, detail: str | None) -> None:
        """Journals a file's new state, even if it changed while no guardian ran."""
        state = None if detail is None else f"{event} {detail}"
        if self._ledger.fact(name) == state:
            return
        self._ledger.set_fact(name, state)
        self._ledger.append_event(self._now_ms(), event or "readable", detail or None)
        if event == "unreadable":
            log.error("exits only: %s", detail)
        else:
            log.info("%s", event if name == FROZEN else f"read {name}")


def _stamp(path: str) -> Any:
    """Differs whenever the file may have changed."""
    try:
        status = os.lstat(path)
        if stat.S_ISLNK(status.st_mode) and os.path.exists(path):
            status = os.stat(path)
    except OSError as error:
        return error.errno
    if 0 <= time.time_ns() - status.st_ctime_ns < _TIMESTAMP_GRAIN_NS:
        return object()  # A second write this soon could leave every timestamp as it is.
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
