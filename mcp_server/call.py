"""One call of a tool, as its handler gets it."""

from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec

from guardian.front.v1.schemas import convert
from mcp_server.api import Guardian

T = TypeVar("T", bound=msgspec.Struct)


@dataclass(frozen=True, slots=True)
class Call:
    guardian: Guardian
    arguments: dict[str, Any]  # Their names have been checked against the tool's schema.
    now: float

    def read(self, kind: type[T]) -> T:
        """The arguments that belong to `kind`, validated just as the route validates them."""
        own = {k: v for k, v in self.arguments.items() if k in kind.__struct_fields__}
        return convert(own, kind, "the arguments")
