"""completion."""

import click
from click.shell_completion import get_completion_class


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the completion script. For bash, add to ~/.bashrc:

    eval "$(mandate completion bash)"
    """
    root, kind = click.get_current_context().find_root().command, get_completion_class(shell)
    assert kind
    click.echo(kind(root, {}, "mandate", "_MANDATE_COMPLETE").source())
