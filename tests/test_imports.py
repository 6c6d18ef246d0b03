"""No module of the source imports itself, however indirectly."""

import tomllib
from graphlib import TopologicalSorter

import grimp

from tests.support.outside import PROJECT


def test_there_is_no_circle_even_through_late_imports_or_those_for_types():
    settings = tomllib.loads((PROJECT / "pyproject.toml").read_text())
    graph = grimp.build_graph(*settings["tool"]["importlinter"]["root_packages"], cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(TopologicalSorter(imports).static_order())  # A circle raises, with its modules.
    assert order.index("mandate.errors") < order.index("cli.failures")
