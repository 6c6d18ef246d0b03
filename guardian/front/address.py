"""Where the guardian listens, and the host names that it answers to."""

import re
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address

from mandate.errors import MandateError, printable

LOOPBACK = "127.0.0.1"
_LOCAL_NAMES = (LOOPBACK, "localhost", "[::1]")
# A Compose service may have an underscore in its name. A last label of digits is a mistyped IP.
_NAME = re.compile(r"([a-z0-9_-]{1,63}\.){0,8}(?!\d+$)[a-z0-9_-]{1,63}")


@dataclass(frozen=True, slots=True)
class Address:
    ip: str
    port: int
    names: tuple[str, ...]  # Those of `--allow-host`, as `parse_host_name` returns them.

    @property
    def is_loopback(self) -> bool:
        return ip_address(self.ip).is_loopback

    def host_names(self) -> frozenset[str]:
        """Those that it answers to."""
        return frozenset((*_LOCAL_NAMES, *self.names, self._own_name()))

    def url(self, port: int) -> str:
        """What a client should be set to."""
        name = self.names[0] if self.names and not self.is_loopback else self._own_name()
        return f"http://{name}:{port}"

    def _own_name(self) -> str:
        ip = ip_address(self.ip)
        if ip.is_unspecified:
            return LOOPBACK if ip.version == 4 else "[::1]"
        return _in_a_url(ip)


def parse_listen_address(text: str) -> str:
    typed = text.strip().lower()
    if ip := _ip(LOOPBACK if typed == "localhost" else typed):
        return str(ip)
    message = f"--listen takes an IP address with no port, such as 0.0.0.0, not '{printable(text)}'"
    raise MandateError("usage", message)


def parse_host_name(text: str) -> str:
    """There is no wildcard, because a web page could then reach the port under its own name."""
    typed = text.strip().lower()
    if (ip := _ip(typed)) and not ip.is_unspecified:
        return _in_a_url(ip)
    if _NAME.fullmatch(typed):
        return typed
    message = (
        "--allow-host takes one name that clients call the guardian by, with no scheme, port or"
        f" wildcard, such as guardian, not '{printable(text)}'"
    )
    raise MandateError("usage", message)


def is_public(peer: str | None) -> bool:
    ip = _ip(peer or "")
    return ip is not None and (getattr(ip, "ipv4_mapped", None) or ip).is_global


def _ip(text: str) -> IPv4Address | IPv6Address | None:
    with suppress(ValueError):
        ip = ip_address(text[1:-1] if text[:1] + text[-1:] == "[]" else text)
        return None if ip.is_multicast or "%" in text else ip
    return None


def _in_a_url(ip: IPv4Address | IPv6Address) -> str:
    return f"[{ip}]" if ip.version == 6 else str(ip)
