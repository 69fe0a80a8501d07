"""Imports run one way, as docs/architecture.md says. Imports inside functions count too."""

import ast
from pathlib import Path

import pytest

import dsml_flower

PACKAGE = Path(dsml_flower.__file__).parent
LAYERS = [
    ["cli"],
    ["engines"],
    ["study"],
    ["strategies", "clients", "report"],
    ["protocol"],
    ["models", "solvers"],
    ["trainers", "tables"],
]
DEPTH = {package: depth for depth, layer in enumerate(LAYERS) for package in layer}
WITHOUT_FLOWER = {"report", "models", "solvers", "trainers", "tables"}
NON_PUBLIC = ("flwr.supercore", "flwr.compat", "flwr.superlink", "flwr.proto", "flwr.server.workflow.constant")
MODULES = [path for path in sorted(PACKAGE.rglob("*.py")) if path.parent != PACKAGE or not path.name.startswith("__")]


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level <= 1, "a relative import leaves its package"
            yield from (f"{node.module}.{alias.name}" for alias in node.names if not node.level)


@pytest.mark.parametrize("path", MODULES, ids=lambda path: str(path.relative_to(PACKAGE)))
def test_a_module_imports_only_from_below(path):
    own = path.relative_to(PACKAGE).parts[0]
    assert own in DEPTH or path.parent == PACKAGE
    for name in imports_of(path):
        top, _, rest = name.partition(".")
        other = rest.partition(".")[0]
        if top == "dsml_flower" and other != own and other in DEPTH:
            assert DEPTH[other] > DEPTH.get(own, len(LAYERS)), name
        assert top != "flwr" or (own in DEPTH and own not in WITHOUT_FLOWER), name
        assert not name.startswith(NON_PUBLIC) or path.name == "internals.py", name
        assert top not in ("pickle", "cloudpickle", "joblib"), name
