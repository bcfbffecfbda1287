"""The import graph of the services. import-linter checks layers, but not circles within one."""

import graphlib

import grimp

SERVICES = ("ams_deploy", "ams_orchestrator", "ams_stage", "ams_train")


def test_no_module_imports_itself_through_others():
    """Imports inside functions, and those for type checking, count too."""
    graph = grimp.build_graph("ams", *SERVICES, cache_dir=None)
    checked = (*SERVICES, "ams.store", "ams.rabbit")
    imports = {
        module: graph.find_modules_directly_imported_by(module)
        for module in graph.modules
        if module.startswith(checked)
    }
    assert len(imports) > 100
    graphlib.TopologicalSorter(imports).prepare()  # raises CycleError, which names the circle
