"""Imports run one way, as docs/architecture.md says. Imports inside functions count too."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

import dsml_flower
from dsml_flower.methods.catalogue import STRATEGIES
from dsml_flower.study.setting_list import all_settings

PACKAGE = Path(dsml_flower.__file__).parent
PAGE = (PACKAGE.parent / "docs" / "architecture.md").read_text()
_TABLE = PAGE.split("## Layers")[1].split("\n## ")[0]
LAYERS = [re.findall(r"`(\w+)`", row.split("|")[1]) for row in _TABLE.splitlines() if row.startswith("| `")]
DEPTH = {package: depth for depth, layer in enumerate(LAYERS) for package in layer}
WITH_FLOWER = ("flower_adapters/", "engines/", "protocol/wire.py")
NON_PUBLIC = ("flwr.supercore", "flwr.compat", "flwr.superlink", "flwr.proto", "flwr.server.workflow.constant")
MODULES = [path for path in sorted(PACKAGE.rglob("*.py")) if path.parent != PACKAGE]


def imports_of(path, annotations=True):
    tree = ast.parse(path.read_text("utf-8"))
    if not annotations:
        tree.body = [node for node in tree.body if not ast.unparse(node).startswith("if TYPE_CHECKING")]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level <= 1, "a relative import leaves its package"
            yield from (f"{node.module}.{alias.name}" for alias in node.names if not node.level)


def test_every_module_has_a_layer():
    assert sorted(path.name for path in PACKAGE.glob("*.py")) == ["__init__.py", "__main__.py"]
    assert {path.relative_to(PACKAGE).parts[0] for path in MODULES} == set(DEPTH)


@pytest.mark.parametrize("own", DEPTH)
def test_a_package_imports_only_from_below(own):
    for path in (PACKAGE / own).rglob("*.py"):
        for name in imports_of(path):
            top, other, *_ = [*name.split("."), ""]
            assert top != "dsml_flower" or other == own or DEPTH[other] > DEPTH[own], (path, name)
            assert not name.startswith(NON_PUBLIC) or path.name == "internals.py", (path, name)
            assert top not in ("pickle", "cloudpickle", "joblib"), (path, name)
        if not path.relative_to(PACKAGE).as_posix().startswith(WITH_FLOWER):
            assert not [name for name in imports_of(path, annotations=False) if name.startswith("flwr")], path


def test_a_methods_halves_and_mathematics_keep_apart():
    for path in (PACKAGE / "methods").glob("*/**/*.py"):
        names = " ".join(imports_of(path))
        if path.stem == "site":
            assert not re.search(r"methods\.([\w.]+server|base)\b", names), path
        else:
            assert not re.search(r"dsml_flower\.(methods\.[\w.]+\.)?site\.", names), path
        assert "protocol.wire" not in names, path


def test_only_the_catalogue_names_a_method():
    """The layers do not forbid these imports to the files above and beside the methods' folders."""
    folders = "|".join(path.name for path in (PACKAGE / "methods").iterdir() if (path / "__init__.py").exists())
    general = [*(PACKAGE / "methods").glob("*.py"), *(PACKAGE / "study").rglob("*.py")]
    general += [path for kind in ("fit", "describe", "validate") for path in (PACKAGE / "analyses" / kind).glob("*.py")]
    for path in general:
        if path.name == "catalogue.py":
            continue
        assert not re.search(rf"dsml_flower\.methods\.({folders})\b", " ".join(imports_of(path))), path
        values = {node.value for node in ast.walk(ast.parse(path.read_text("utf-8"))) if isinstance(node, ast.Constant)}
        assert not values & set(STRATEGIES), path


def test_the_page_names_only_files_and_classes_that_exist():
    source = "\n".join(path.read_text("utf-8") for path in MODULES)
    prose = re.sub(r"```.*?```", "", PAGE, flags=re.DOTALL)
    for name in re.findall(r"`([A-Z][a-z]+(?:[A-Z][a-z]+)*)[`.(]", prose):
        assert re.search(rf"\bclass {name}\b|^{name} = |import .*\b{name}\b", source, re.MULTILINE), name
    files = [path.as_posix() for path in (*MODULES, *(PACKAGE.parent / "tests").glob("*.py"))]
    for name in re.findall(r"`([\w/]+\.py)`", prose):
        assert any(file.endswith(f"/{name}") for file in files), name


def test_a_sites_process_imports_no_server_half():
    code = """
import importlib, sys
from dsml_flower.clients import client_app
from dsml_flower.analyses import SITE_HALVES
for module in ("dsml_flower.site.answers.study", *SITE_HALVES.values()):
    importlib.import_module(module)
print(*sys.modules)
"""
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "dsml_flower.methods.svm.landmark.site" in loaded
    assert [
        name for name in loaded if re.match(r"dsml_flower\.(methods\.(base|.*server)|study|flower_adapters)", name)
    ] == []


def test_no_sentence_below_the_command_line_names_a_flag():
    flags = re.compile(rf"--({'|'.join(setting.name.replace('_', '-') for setting in all_settings())})\b")
    for path in MODULES:
        if path.parent.name != "cli":
            nodes = [node for node in ast.walk(ast.parse(path.read_text("utf-8"))) if not isinstance(node, ast.Expr)]
            texts = [
                part.value for node in nodes for part in ast.iter_child_nodes(node) if isinstance(part, ast.Constant)
            ]
            assert [text for text in texts if isinstance(text, str) and flags.search(text)] == [], path


POLICY_NUMBERS = {"min_rows", "min_group_rows", "max_leverage", "max_hessian_columns_per_row"}
NAMES_FOR_THEM = {"least", "held_back_min_cell", "min_cell", "min_patients"}
MAY_COMPARE = {
    "engines/consortium/assessing.py",  # it words a small number for the site's own operator
    "tables/rows/splitting.py",  # its `min_patients` is no number of a policy
    "study/rare_lines.py",  # it advises a number of folds after a rule has refused
    "trainers/clusters.py",  # it builds clusters of the size that `MeansOfPatients` asks for, and the gate checks them
}


def is_of_a_policy(node):
    """Whether it is such a number, or arithmetic on one. A function that is given one may be a rule."""
    if isinstance(node, ast.BinOp):
        return is_of_a_policy(node.left) or is_of_a_policy(node.right)
    return getattr(node, "attr", getattr(node, "id", None)) in POLICY_NUMBERS | NAMES_FOR_THEM


def test_only_a_rule_compares_a_count_with_a_policy():
    """Other code may compare the number with 1, which asks only whether the rule is off."""
    found = []
    for path in MODULES:
        name = path.relative_to(PACKAGE).as_posix()
        if name.startswith("disclosure/") or name in MAY_COMPARE:
            continue
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            sides = [node.left, *node.comparators] if isinstance(node, ast.Compare) else []
            others = [side for side in sides if not is_of_a_policy(side)]
            if len(others) < len(sides) and any(ast.unparse(side) not in ("1", "None") for side in others):
                found.append(f"{name}:{node.lineno}: {ast.unparse(node)}")
    assert not found, "\n".join(found)
