"""The source's own shape."""

from graphlib import TopologicalSorter

import grimp


def test_no_files_import_each_other_in_a_circle():
    """Imports inside functions, and those for type checking, count too."""
    graph = grimp.build_graph("elmvar", cache_dir=None)
    files = graph.modules - {"elmvar"}  # the package names its parts, and imports them on first use
    imports = {name: graph.find_modules_directly_imported_by(name) & files for name in files}
    assert set(TopologicalSorter(imports).static_order()) == files
