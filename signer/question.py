"""A choice that the person makes, on the page or in the terminal."""

from typing import NamedTuple


class Question(NamedTuple):
    title: str
    lines: list[str]  # An indented one is an item under the line before it.
    choices: dict[str, str]  # A sentence for each answer, by the word that gives it.
