"""An entry embeds live classes, so renaming one of their fields would change what is stored."""

from msgspec import inspect

from journal.entries import Entry
from tests.support.outside import PROJECT

FROZEN = PROJECT / "tests/samples/journal-1-fields.txt"


def stored_forms(kind, path):
    """A line for each form that a value at this path can take in the stored JSON."""
    match kind:
        case inspect.Metadata():
            yield from stored_forms(kind.type, path)
        case inspect.UnionType():
            for each in kind.types:
                yield from stored_forms(each, path)
        case inspect.StructType() | inspect.DataclassType():
            tag = getattr(kind, "tag", None)
            path += f"<{kind.tag_field}={tag}>" if tag else ""
            for field in kind.fields:
                name = f"{path}.{field.encode_name}"
                # A flag that is left out means its default, so the default is format too.
                is_plain = isinstance(field.default, bool | int)
                if field.required or is_plain:
                    yield f"{name} {'is required' if field.required else f'= {field.default}'}"
                yield from stored_forms(field.type, name)
        case inspect.CollectionType():
            yield from stored_forms(kind.item_type, f"{path}[]")
        case inspect.DictType():
            yield from stored_forms(kind.value_type, f"{path}{{}}")
        case inspect.EnumType():
            yield from (f"{path}: {each.value!r}" for each in kind.cls)
        case inspect.LiteralType():
            yield from (f"{path}: {value!r}" for value in kind.values)
        case _:
            yield f"{path}: {type(kind).__name__.removesuffix('Type').lower()}"


def test_every_stored_field_keeps_its_name_and_form():
    live = set(stored_forms(inspect.type_info(Entry), ""))
    frozen = set(FROZEN.read_text().splitlines())
    assert len(frozen) > 100
    assert frozen - live == set(), "stored journals hold these, so they must still be read"
    assert live - frozen == set(), "give them defaults; run python -m tests.journal.test_format"


if __name__ == "__main__":  # Adds the new fields, and removes none.
    lines = {*FROZEN.read_text().splitlines(), *stored_forms(inspect.type_info(Entry), "")}
    FROZEN.write_text("".join(f"{line}\n" for line in sorted(lines)))
