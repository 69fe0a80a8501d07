"""The package as a user gets it: from a wheel or a git URL, with no extras, away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from kit.hospitals import hospitals, write_sites
from kit.paths import ROOT

UV = shutil.which("uv", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not UV, reason="needs uv, whose cache makes an install quick")]


def run(*command, cwd, status=0):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    """A repository of the checkout's files as they are now, so that no build writes in the checkout."""
    folder = tmp_path_factory.mktemp("copy")
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")
    for arguments in (("init", "-q"), ("add", "."), (*author, "commit", "-qm", "Copy")):
        run("git", *arguments, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(copy):
    run(UV, "build", "-q", "--wheel", "--python", sys.executable, cwd=copy)
    return next(copy.glob("dist/*.whl"))


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    folder = tmp_path_factory.mktemp("venv")
    run(UV, "venv", "-q", "--python", sys.executable, folder, cwd=folder)
    return folder


def test_the_wheel_holds_the_whole_package_and_nothing_else(copy, wheel):
    held = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert held == set(run("git", "ls-files", "dsml_flower", cwd=copy).split())
    assert {"dsml_flower/py.typed", "dsml_flower/report/templates/run.html.jinja"} <= held


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_demo_and_fit_run_with_no_extras(origin, copy, wheel, venv, tmp_path):
    python, program = venv / "bin" / "python", venv / "bin" / "dsml-flower"
    source = wheel if origin == "wheel" else f"git+{copy.as_uri()}"
    run(UV, "pip", "install", "-q", "--python", python, "--reinstall-package", "dsml-flower", source, cwd=tmp_path)
    (told,) = venv.glob("lib/*/site-packages/dsml_flower-*.dist-info/direct_url.json")
    assert ("vcs_info" in json.loads(told.read_text())) == (origin == "git")

    assert "One-shot SGD" in run(program, "demo", cwd=tmp_path)
    fit = (program, "fit", *write_sites(tmp_path, hospitals()), "--label", "label", "--out", "out")
    run(*fit, cwd=tmp_path)
    assert json.loads((tmp_path / "out" / "report.json").read_text())["strategy"] == "auto"
    assert "leeds" in (tmp_path / "out" / "report.html").read_text("utf-8")
    assert "pip install 'dsml-flower[simulation]'" in run(*fit, "--engine", "ray", cwd=tmp_path, status=2)


def test_a_run_leaves_nothing_that_hides_a_later_editable_install(copy, wheel, venv, tmp_path):
    python = venv / "bin" / "python"
    install = (UV, "pip", "install", "-q", "--python", python, "--reinstall-package", "dsml-flower")
    run(*install, wheel, cwd=tmp_path)
    run(python, "-c", "from dsml_flower.trainers import sgd; next(sgd.row_order(5, 1, 0))", cwd=tmp_path)
    run(*install, "-e", copy, cwd=tmp_path)
    assert str(copy) in run(python, "-c", "import dsml_flower; print(dsml_flower.__file__)", cwd=tmp_path)
