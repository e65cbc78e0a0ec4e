"""No module imports itself by way of others. import-linter's `acyclic_siblings` judges whole folders instead."""

import graphlib
import re
import subprocess
import sys
from importlib.resources import files

import grimp

PACKAGES = ("nodeward", "nodeward_agent", "nodeward_common", "nodeward_controller")
STATIC = (files("nodeward_controller") / "web" / "static").resolve()
JS_IMPORT = re.compile(r"""\b(?:from|import)\s*\(?\s*["'](\.[^"']+\.js)["']""")


def cycle_in(imports):
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        return " -> ".join(map(str, reversed(error.args[1])))
    return None


def test_python_modules_have_no_import_cycle_even_through_a_function_or_type_checking():
    graph = grimp.build_graph(*PACKAGES, cache_dir=None)
    assert cycle_in({module: graph.find_modules_directly_imported_by(module) for module in graph.modules}) is None


def test_the_dashboards_modules_have_no_import_cycle():
    imports = {
        file: {(file.parent / target).resolve() for target in JS_IMPORT.findall(file.read_text())}
        for file in STATIC.rglob("*.js")
    }
    assert set().union(*imports.values()) == imports.keys() - {STATIC / "main.js"}, "an import was not recognised"
    assert cycle_in(imports) is None


def test_a_controller_loads_no_library_that_only_an_option_needs():
    code = "import sys, nodeward_controller.__main__; print({'amqtt', 'asyncpg', 'cryptography'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
