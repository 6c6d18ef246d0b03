"""practice."""

import asyncio

import click

from cli.context import PORT, Context, until_stopped, with_context
from venue.practice.server import PracticeVenue


@click.command()
@click.option("--port", type=PORT, default=8752, show_default=True, help="On 127.0.0.1.")
@with_context
def practice(context: Context, port: int) -> None:
    """Run a stand-in for Hyperliquid Testnet. It forgets everything when it stops."""

    async def serve() -> None:
        async with PracticeVenue(port=port) as venue:
            then = f"Next: mandate new --network testnet --venue-url {venue.url}"
            context.done({"url": venue.url}, f"Practice venue at {venue.url}\n{then}")
            await until_stopped()

    asyncio.run(serve())
