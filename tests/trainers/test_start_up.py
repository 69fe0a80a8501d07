import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import dsml_flower
from dsml_flower.trainers.jit import compiled

SHUFFLE = """
from dsml_flower.trainers import sgd
assert sorted(next(sgd.row_order(5, 1, 0))) == [0, 1, 2, 3, 4]
print(sum(sgd.shuffle_passes.stats.cache_hits.values()))
"""
CLUSTER = """
import numpy as np
from dsml_flower.trainers.clusters import cluster_means
X, same = np.r_[1:7, 101:107][:, None] * 1.0, np.zeros(12, int)
print(sorted(cluster_means(X, same, same, 2, 5).means.ravel().round(9).tolist()))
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
from dsml_flower.trainers import checks, devices, kernel, pairwise
print(sorted({"numba", "scipy", "sklearn", "torch"} & set(sys.modules)))
from dsml_flower.trainers import ovo, products, sgd
print(sorted({"sklearn", "torch"} & set(sys.modules)))
"""
    assert python(code).split() == ["[]", "[]"]


@pytest.mark.slow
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
    shown = python(SHUFFLE + CLUSTER, read_only_install, HOME=str(home), XDG_CACHE_HOME=str(home))
    assert shown.splitlines() == ["0", "[3.5, 103.5]"]


def test_an_installed_package_is_left_as_it_was_installed(tmp_path):
    package, home = tmp_path / "dsml_flower", tmp_path / "home"
    shutil.copytree(Path(dsml_flower.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "dsml_flower-1.0.dist-info").mkdir()
    python(SHUFFLE, tmp_path, HOME=str(home), XDG_CACHE_HOME=str(home))
    assert list(home.rglob("*.nbc")) and not list(package.rglob("*.nb?"))


@pytest.fixture
def new_loop(tmp_path, monkeypatch):
    """Each call compiles or loads the same function anew, as another process would."""
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))

    def loop():
        def double(number):
            return 2 * number

        return compiled(double)

    return loop


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("damage", [lambda old: b"", lambda old: old[:-40], lambda old: bytes(len(old))])
def test_a_damaged_cache_is_mended(suffix, damage, new_loop, tmp_path):
    new_loop()(1)
    (file,) = tmp_path.rglob(f"*.{suffix}")
    file.write_bytes(damage(file.read_bytes()))
    for hits in (0, 1):
        loop = new_loop()
        assert (loop(21), sum(loop.stats.cache_hits.values())) == (42, hits)


def test_a_cache_that_is_lost_during_a_run_does_no_harm(new_loop, tmp_path):
    loop = new_loop()
    (folder,) = tmp_path.iterdir()
    folder.rmdir()
    folder.touch()
    assert loop(21) == 42


@pytest.mark.slow
def test_the_loops_are_right_without_wide_vectors_or_fused_multiply_add(tmp_path):
    files = [str(Path(__file__).with_name(f"test_{name}.py")) for name in ("products", "sgd", "svm")]
    code = f"import pytest; raise SystemExit(pytest.main({[*files, '-q']}))"
    assert "passed" in python(code, NUMBA_CPU_NAME="generic", NUMBA_CACHE_DIR=str(tmp_path))
