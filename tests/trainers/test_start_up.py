import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import dsml_flower

SHUFFLE = """
from dsml_flower.trainers import sgd
assert sorted(next(sgd.row_order(5, 1, 0))) == [0, 1, 2, 3, 4]
print(sum(sgd.shuffle_passes.stats.cache_hits.values()))
"""


def python(code, cwd=None, **variables):
    inherited = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=cwd, env=inherited | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.fixture
def read_only_install(tmp_path):
    """A file in the place of `__pycache__` stops even root from writing there."""
    package = tmp_path / "dsml_flower"
    shutil.copytree(Path(dsml_flower.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    (package / "trainers" / "__pycache__").touch()
    return tmp_path


def test_passing_a_model_on_loads_nothing_heavy():
    code = """
import sys
from dsml_flower.trainers import checks, cores, devices, kernel, pairwise
print(sorted({"numba", "scipy", "sklearn", "torch"} & set(sys.modules)))
from dsml_flower.trainers import ovo, products, sgd
print(sorted({"sklearn", "torch"} & set(sys.modules)))
"""
    assert python(code).split() == ["[]", "[]"]


def test_a_read_only_install_caches_in_the_home_folder_until_inlined_code_changes(read_only_install):
    def cache_hits():
        home = str(read_only_install / "home")
        return python(SHUFFLE, read_only_install, HOME=home, XDG_CACHE_HOME=home)

    assert [cache_hits(), cache_hits()] == ["0", "1"]
    with (read_only_install / "dsml_flower" / "trainers" / "strips.py").open("a") as source:
        source.write("# changed\n")
    assert cache_hits() == "0"


def test_it_runs_when_no_folder_is_writable(read_only_install):
    home = read_only_install / "home"
    home.touch()
    assert python(SHUFFLE, read_only_install, HOME=str(home), XDG_CACHE_HOME=str(home)) == "0"


@pytest.mark.slow
def test_the_loops_are_right_without_wide_vectors_or_fused_multiply_add(tmp_path):
    files = [str(Path(__file__).with_name(f"test_{name}.py")) for name in ("products", "sgd", "svm")]
    code = f"import pytest; raise SystemExit(pytest.main({[*files, '-q']}))"
    assert "passed" in python(code, NUMBA_CPU_NAME="generic", NUMBA_CACHE_DIR=str(tmp_path))
