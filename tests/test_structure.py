import ast
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import perflab
from perflab.operators import OPERATORS

PACKAGE = Path(perflab.__file__).parent
LAYERS = [
    "model",
    "storage",
    "buffers",
    "memory",
    "simd",
    "autotune",
    "peers",
    "operators",
    "cases",
    "worker",
    "checks",
    "bench",
    "results",
    "runner",
    "views",
    "cli",
    "__main__",
]
MODULES = [file for file in sorted(PACKAGE.rglob("*.py")) if file != PACKAGE / "__init__.py"]


def layer(file):
    return file.relative_to(PACKAGE).parts[0].removesuffix(".py")


def imports(file):
    """Each imported name, and whether it is imported as the module loads."""
    tree = ast.parse(file.read_text(encoding="utf-8"))
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from ((prefix + alias.name, node in tree.body) for alias in node.names)


def test_imports_go_one_way():
    against = [
        f"{file.relative_to(PACKAGE)} imports {name}"
        for file in MODULES
        for name, on_loading in imports(file)
        if name.startswith("perflab.")
        and LAYERS.index(target := name.split(".")[1]) > LAYERS.index(layer(file))
        and (on_loading or (layer(file), target) != ("results", "views"))
    ]
    assert not against


@pytest.mark.parametrize(
    ("libraries", "home"), [(("altair", "ipywidgets", "anywidget"), "views"), (("llvmlite",), "simd")]
)
def test_libraries_stay_in_their_layer(libraries, home):
    users = {layer(file) for file in MODULES for name, _ in imports(file) if name.startswith(libraries)}
    assert users == {home}


def test_checks_bench_and_views_name_no_operator():
    naming = [
        f"{file.relative_to(PACKAGE)} names {node.value}"
        for file in MODULES
        if layer(file) in ("checks", "bench", "views")
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8")))
        if isinstance(node, ast.Constant) and node.value in OPERATORS
    ]
    assert not naming


def test_no_module_has_a_public_function_name():
    names = {file.parent.name if file.stem == "__init__" else file.stem for file in MODULES}
    assert names & set(perflab.__all__) == {"simd"}


def test_importing_loads_no_heavy_library():
    program = "import sys, perflab.cli; print(sorted({'numba', 'pandas', 'altair'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"


def test_the_conda_environment_has_the_packages_requirements():
    project = tomllib.loads((PACKAGE.parent / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    environment = (PACKAGE.parent / "environment.yml").read_text(encoding="utf-8").partition("dependencies:")[2]
    listed = re.findall(r"(?m)^  - (\S+)$", environment.replace("nbconvert-core", "nbconvert"))  # without pandoc
    assert set(listed) - {"pip", "pip:"} == {f"python{project['requires-python']}", *project["dependencies"]}
