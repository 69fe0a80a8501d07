"""Every library that the package imports is declared, with a lower bound that CI can try."""

import ast
import sys
import tomllib
from pathlib import Path

from packaging.requirements import Requirement

import dsml_flower

PACKAGE = Path(dsml_flower.__file__).parent
PROJECT = tomllib.loads((PACKAGE.parent / "pyproject.toml").read_text())["project"]
DISTRIBUTIONS = {"docx": "python-docx", "sklearn": "scikit-learn"}  # where the name is not the module's
ONLY_IN = {
    "consortium": "engines/consortium/",
    "onnx": "models/export/onnx",
    "privacy": "disclosure/privacy/",
    "simulation": "engines/local/ray.py",
    "torch": "",
}


def libraries_of(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def bounded(requirements):
    parsed = map(Requirement, requirements)
    return {one.name for one in parsed if any(clause.operator in (">=", "==") for clause in one.specifier)}


def test_every_import_is_declared_with_a_lower_bound():
    undeclared = set()
    for path in PACKAGE.rglob("*.py"):
        place = path.relative_to(PACKAGE).as_posix()
        declared = bounded(PROJECT["dependencies"])
        for extra, prefix in ONLY_IN.items():
            if place.startswith(prefix):
                declared |= bounded(PROJECT["optional-dependencies"][extra])
        for module in set(libraries_of(path)) - {*sys.stdlib_module_names, "dsml_flower"}:
            if DISTRIBUTIONS.get(module, module.replace("_", "-")) not in declared:
                undeclared.add((place, module))
    assert undeclared == set()
