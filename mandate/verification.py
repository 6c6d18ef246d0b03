"""From an exported file to a mandate that can be judged against."""

from dataclasses import dataclass
from typing import Any

from mandate.approvals import AGENT_SCHEMA, Signed, split_agent_name
from mandate.errors import MandateError
from mandate.ethereum import parse_address
from mandate.strict_json import load_json
from mandate.terms import DAY_MS, MANDATE_SCHEMAS, MAX_TERM_MS, MINUTE_MS, Terms, spell_time

_SCHEMA_OF_FORMAT = {f"agent-mandate/{n}": schema for n, schema in MANDATE_SCHEMAS.items()}
MAX_FILE_BYTES = 2 * 1024 * 1024  # A file with a key also holds the count of the loss.
MAX_CLOCK_SKEW_MS = 5 * MINUTE_MS
WARNING_DAYS = 14
_SIGN_AGAIN = "do not rely on it; have the owner sign a new mandate"


@dataclass(frozen=True, slots=True)
class Mandate:
    """Terms that the trusted owner signed. Only `verify` makes one. It may not be in force."""

    terms: Terms
    signed_terms: Signed
    approval: Signed

    @property
    def agent_name(self) -> str:
        return split_agent_name(self.approval.data.message["agentName"])[0]

    def in_force(self, now_ms: int) -> bool:
        return self.terms.nonce - MAX_CLOCK_SKEW_MS <= now_ms < self.terms.expires_ms

    def require_in_force(self, now_ms: int) -> None:
        if self.in_force(now_ms):
            return
        if now_ms < self.terms.nonce - MAX_CLOCK_SKEW_MS:
            message = "the mandate was drafted more than five minutes in the future"
            raise MandateError("not-yet-valid", message, "check the clocks of both computers")
        message = f"the mandate expired at {spell_time(self.terms.expires_ms)}"
        raise MandateError("expired", message, "run `mandate rotate` for a new key and term")

    def to_json(self) -> dict[str, Any]:
        return export_document(self.signed_terms, self.approval)


def export_document(signed_terms: Signed, approval: Signed) -> dict[str, Any]:
    return {
        "format": f"agent-mandate/{signed_terms.data.schema.version}",
        "mandate": signed_terms.to_json(),
        "approval": approval.to_json(),
    }


def verify(file: bytes | str, owner: str) -> Mandate:
    """Checks an exported file against an owner whom the caller already trusts.

    Anyone can sign a mandate of their own, so `owner` must never come from the file.
    """
    return verify_document(load_document(file), owner)


def load_document(file: bytes | str) -> dict[str, Any]:
    """The JSON object of an exported file, not yet checked."""
    file = file.encode(errors="replace") if isinstance(file, str) else file  # Bytes may have a BOM.
    try:
        document = load_json(file, "the mandate file", MAX_FILE_BYTES)
        if not isinstance(document, dict):
            raise MandateError("malformed", "the mandate file is not a JSON object")
    except MandateError as error:
        raise MandateError(error.code, error.message, "export it again") from None
    return document


def verify_document(document: dict[str, Any], owner: str) -> Mandate:
    trusted = parse_address(owner)
    if (schema := _SCHEMA_OF_FORMAT.get(str(document.get("format")))) is None:
        message = f"the file's format is not {' or '.join(_SCHEMA_OF_FORMAT)}"
        raise MandateError("malformed", message, "export it again, or upgrade agent-mandate")
    try:
        signed_terms = Signed.parse(schema, document.get("mandate"))
        terms = Terms.from_message(signed_terms.data.message)
        approval = Signed.parse(AGENT_SCHEMA, document.get("approval"))
    except MandateError as error:
        raise MandateError(error.code, error.message, "export it again") from None
    for what, signed in (("mandate", signed_terms), ("approval", approval)):
        if signed.signer() != terms.owner:
            message = f"the {what} was changed, or was not signed by {terms.owner}"
            raise MandateError("bad-signature", message, _SIGN_AGAIN)
    if terms.owner != trusted:
        message = f"the mandate is signed by {terms.owner}, not by {trusted}"
        raise MandateError("wrong-owner", message, "check the address against the wallet itself")
    valid_until_ms = _valid_until_ms(terms, approval)
    if terms.expires_ms - terms.nonce > MAX_TERM_MS:
        raise MandateError("term-too-long", "the term is longer than 180 days", _SIGN_AGAIN)
    if terms.expires_ms > valid_until_ms:
        raise MandateError("outlives-key", "the mandate ends after its key does", _SIGN_AGAIN)
    return Mandate(terms, signed_terms, approval)


def _valid_until_ms(terms: Terms, approval: Signed) -> int:
    approved = approval.data.message
    valid_until_ms = split_agent_name(approved["agentName"])[1]
    if approved["agentAddress"] != terms.agent:
        fault = "names another agent than the mandate"
    elif approved["hyperliquidChain"] != terms.network.chain:
        fault = "names another network than the mandate"
    elif valid_until_ms is None:
        fault = "has no valid_until"
    else:
        return valid_until_ms
    raise MandateError("approval-mismatch", f"the approval {fault}", _SIGN_AGAIN)


def term_warning(terms: Terms, now_ms: int) -> str | None:
    left_ms, when = terms.expires_ms - now_ms, spell_time(terms.expires_ms)
    if left_ms <= 0:
        return f"the term ended at {when}"
    if left_ms <= WARNING_DAYS * DAY_MS:
        return f"the term ends at {when}, in {left_ms / DAY_MS:.1f} days"
    return None
