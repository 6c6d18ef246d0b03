"""The page's HTTP interface: its files by GET, and one POST for each thing a person can do."""

from importlib import resources
from typing import Annotated, Any, TypeVar

import msgspec
from aiohttp import web

from mandate.errors import MandateError
from mandate.ethereum import Address, parse_address
from signer import qr
from signer.page.gate import HEADERS, Gate
from signer.page.phone import Phone
from signer.page.steps import Deciding, Pairing, Signing, Stage, Step, as_problem
from signer.pairing import AnotherAccount
from signer.pictures import codes_in
from signer.sources import MAX_FILE_BYTES
from signer.ur import MAX_SEQUENCE

MAX_JSON_BYTES = 16 * 1024
MAX_CAMERA_BYTES = 4 * 1024 * 1024
_BODY_LIMITS = {"upload": MAX_FILE_BYTES, "camera": MAX_CAMERA_BYTES}
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
T = TypeVar("T")


class _Wallet(msgspec.Struct, rename="camel"):
    accounts: Annotated[list[str], msgspec.Meta(min_length=1)]

    def addresses(self) -> list[Address]:
        # Some wallets checksum by another rule on some chains.
        return [parse_address(text.lower()) for text in self.accounts]


class _OnChain(_Wallet):
    chain_id: Annotated[int, msgspec.Meta(gt=0, lt=2**53)]


class _Answer(_OnChain):
    signature: str


class _Frame(msgspec.Struct):
    fragment: Annotated[int, msgspec.Meta(ge=40, le=qr.MAX_FRAGMENT)]
    shown: Annotated[int, msgspec.Meta(ge=0)]


def application(gate: Gate, stage: Stage, phone: Phone) -> web.Application:
    folder = resources.files("signer.page") / "static"
    files = {file.name: file.read_bytes() for file in folder.iterdir()}

    async def handle(request: web.Request) -> web.Response:
        name = request.match_info.get("name") or "index.html"
        try:
            gate.check(request)
        except MandateError as error:
            return _refusal(request, error, 403)
        if request.method == "POST":
            try:
                return web.json_response(await _post(stage, phone, name, request))
            except MandateError as error:
                return _refusal(request, error, 413 if error.code == "too-large" else 400)
        if name not in files:
            raise web.HTTPNotFound
        return web.Response(body=files[name], content_type=_TYPES[name.rpartition(".")[2]])

    async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(HEADERS)

    app = web.Application(client_max_size=MAX_FILE_BYTES + 1)
    for path in ("/{token}/{name:.*}", "/{anything:.*}"):
        app.add_routes([web.get(path, handle, allow_head=False), web.post(path, handle)])
    app.on_response_prepare.append(add_headers)
    return app


async def _post(stage: Stage, phone: Phone, action: str, request: web.Request) -> Any:
    limit = _BODY_LIMITS.get(action, MAX_JSON_BYTES)
    if request.content_length is None:
        raise _bad_request()
    if request.content_length > limit:
        message = f"that is larger than {limit // 1024:,} KiB"
        raise MandateError("too-large", message, "give a smaller picture, or only the code's text")
    body = await request.read()
    if action == "state":
        return await stage.view_after(_parse(body, int))
    step = stage.step
    if step is None or request.query.get("turn") != str(stage.turn):
        raise MandateError("step-over", "that step is over")
    if action == "phone" and not isinstance(step, Deciding):
        return phone.begin(step)
    if action == "cancel-phone":
        return phone.cancel()
    reply = _act(step, action, body)
    stage.refresh(step)
    return reply


def _act(step: Step, action: str, body: bytes) -> Any:
    match step, action:
        case Deciding(), "decide" if (word := _parse(body, str)) in step.question.choices:
            return step.result.set_result(word)
        case Pairing() | Signing(), "camera" | "upload":
            if action == "upload":
                items = step.scanner.add_file(body)
            else:
                codes = codes_in(body)
                items = step.scanner.add_codes(codes) if codes else []
            if items:
                step.take(items)
            return None if items else step.scanner.progress
        case Pairing(), "pick":
            return step.pick(parse_address(_parse(body, str)))
        case Pairing(), "connect":
            return step.connect(_parse(body, _Wallet).addresses())
        case Pairing(), "offer":
            return step.offer(_parse(body, _Wallet).addresses())
        case Pairing(), "more":
            return step.list_more()
        case Signing(), "another-account" if step.ask.can_change_account:
            return step.result.set_exception(AnotherAccount())
        case Signing(), "code":
            frame = _parse(body, _Frame)
            return step.frame(frame.fragment, frame.shown % MAX_SEQUENCE + 1)
        case Signing(), "typed-data":
            wallet = _parse(body, _OnChain)
            return step.typed_data(wallet.addresses(), wallet.chain_id)
        case Signing(), "signature":
            answer = _parse(body, _Answer)
            return step.take_from_wallet(answer.signature, answer.chain_id)
    raise _bad_request()


def _parse(body: bytes, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=shape)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise _bad_request() from None


def _bad_request() -> MandateError:
    return MandateError(
        "malformed", "the browser or its wallet sent something unexpected", "reload the page"
    )


def _refusal(request: web.Request, error: MandateError, status: int) -> web.Response:
    if request.method == "GET":
        return web.Response(text=f"mandate: {error.message}\n{error.hint}\n", status=status)
    return web.json_response({"error": as_problem(error)}, status=status)
