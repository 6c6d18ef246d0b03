"""sign: the wallet's side, for a computer with no network."""

import sys
from pathlib import Path

import click

from cli.context import FILE, FOLDER, Context, password_option, sources_argument, with_context
from mandate.errors import MandateError
from signer import qr, terminal
from signer.keystore import decrypt, read_keystore
from signer.offline import SoftwareWallet, describe, read_request
from signer.request import read_answer
from signer.sources import read_sources
from signer.ur import ur_part

_ONE_FRAME_BYTES = 200


@click.command()
@sources_argument
@click.option("--keystore", type=FILE, required=True, help="The owner's Ethereum keystore file.")
@password_option
@click.option("--out", type=FOLDER, help="Write answers here.")
@click.option("--yes", is_flag=True, help="Sign without asking.")
@with_context
def sign(
    context: Context, sources: tuple[str, ...], keystore: Path, out: Path | None, yes: bool
) -> None:
    """Show each request, sign it with a keystore file, and answer by QR code.

    It signs a mandate and Hyperliquid's agent and fee approvals, and nothing else. A SOURCE is a
    request's .gif, .ur or .json file, or photos of its frames. Each answer is printed as text.
    """
    requests = [read_request(item) for item in read_sources(sources)]
    stored = read_keystore(keystore)
    for request in requests:
        click.echo(f"\n{describe(request)}\n", err=True)
    if not yes and not context.interactive:
        raise click.UsageError("with no terminal to confirm on, give --yes")
    if not yes and not click.confirm(f"Sign {'these' if requests[1:] else 'this'}?", err=True):
        raise MandateError("declined", "nothing was signed", "run it again to sign")
    wallet = SoftwareWallet(decrypt(stored, context.password.existing("The keystore's password")))
    answers = [wallet.answer(request) for request in requests]
    texts = [ur_part(answer, _ONE_FRAME_BYTES, 1) for answer in answers]
    for number, (answer, text) in enumerate(zip(answers, texts, strict=True), 1):
        if out:
            out.mkdir(parents=True, exist_ok=True)
            qr.write_gif(out / f"answer-{number}.gif", answer)
            (out / f"answer-{number}.ur").write_text(text + "\n")
        elif context.interactive and sys.stderr.isatty():
            terminal.animate(
                answer, f"Answer {number} of {len(answers)}. Scan it, then press Enter."
            )
            sys.stdin.readline()
    rows = [
        {"ur": t, "signature": read_answer(a)[1].hex()} for a, t in zip(answers, texts, strict=True)
    ]
    context.done({"signer": wallet.address, "answers": rows}, "\n".join(texts))
