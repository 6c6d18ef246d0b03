"""A program written against release a072ea1 keeps working. Additions are welcome."""

from tests.promises import surface
from tests.promises.release import RELEASE
from tests.support.cli import Cli


def lost(name, offered):
    """The release's lines that no longer hold. To need less than the release did is no loss."""
    offered = set(offered)
    needs = {what: set(names.split()) for what, is_need, names in map(_split, offered) if is_need}

    def holds(line):
        what, is_need, names = _split(line)
        return what in needs and needs[what] <= set(names.split()) if is_need else line in offered

    return [line for line in (RELEASE / f"{name}.txt").read_text().splitlines() if not holds(line)]


def _split(line):
    return line.partition(" needs:")


def test_every_command_and_flag_is_still_offered(tmp_path, venue):
    assert lost("commands", surface.commands(Cli(tmp_path, venue.url))) == []


def test_every_public_name_keeps_its_parameters_fields_and_members():
    assert lost("library", surface.library()) == []


def test_every_route_and_json_field_is_still_offered(tmp_path, venue):
    assert lost("answers", surface.answers(tmp_path, venue)) == []
