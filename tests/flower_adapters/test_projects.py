"""Each project in strategies/, run by its README's own `flwr run` line."""

import json
import re
import shutil
import subprocess
import sys

import pytest
from kit.paths import ROOT
from kit.processes import offline
from sklearn.datasets import load_breast_cancer, load_digits

from dsml_flower import load_model

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="finds its processes in /proc")]


@pytest.fixture(scope="module")
def flwr_run(tmp_path_factory):
    pytest.importorskip("ray")
    with offline(tmp_path_factory.mktemp("home")) as environment:
        del environment["FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION"]  # the README must set it

        def run(name, more_config=""):
            folder = shutil.copytree(ROOT / "strategies" / name, tmp_path_factory.mktemp("project") / name)
            shutil.rmtree(folder / "out", ignore_errors=True)
            lines = re.findall(r"^(?:export|flwr run) .*", (folder / "README.md").read_text(), re.MULTILINE)
            script = "\n".join(lines).replace('--run-config "', f'--run-config "{more_config} ')

            def shell(script):
                done = subprocess.run(
                    ["bash", "-ec", script], cwd=folder, env=environment, capture_output=True, text=True, timeout=300
                )
                assert done.returncode == 0, done.stdout + done.stderr
                return done.stdout

            output = shell(script)
            run_id = re.search(r"started run (\d+)", output)[1]
            (listed,) = json.loads(shell(f"flwr ls local --run-id {run_id} --format json"))["runs"]
            assert listed["status"] == "finished:completed", output
            assert "Test accuracy: 0." in output
            return folder / "out"

        yield run


def test_every_project_is_tested_here():
    found = {path.parent.name for path in ROOT.glob("strategies/*/pyproject.toml")}
    assert found == {"dsvm-table", "sgd-table", "pytorch", "legacy"}


def test_dsvm_on_a_table(flwr_run):
    out, test = flwr_run("dsvm-table"), load_digits(as_frame=True).frame.iloc[1500:]
    report = json.loads((out / "report.json").read_text())
    assert report["winner"] in [site["name"] for site in report["sites"]] == ["site-0", "site-1", "site-2"]
    assert report["rows_disclosed"] > 0
    assert (load_model(out / "model.npz").predict(test) == test["target"]).mean() > 0.85


def test_masked_sgd_on_a_table(flwr_run):
    out, (X, y) = flwr_run("sgd-table"), load_breast_cancer(return_X_y=True)
    report = json.loads((out / "report.json").read_text())
    assert (report["rows_disclosed"], report["trips"]) == (0, 6)
    assert (load_model(out / "model.npz").predict(X[450:]) == y[450:]).mean() > 0.95


def test_pytorch_with_stock_clients(flwr_run):
    torch = pytest.importorskip("torch")
    out = flwr_run("pytorch")
    result = json.loads((out / "result.json").read_text())
    assert len(result["sites"]) == 3
    assert result["test_accuracy"] > 0.85
    assert torch.load(out / "model.pt")["1.num_batches_tracked"] == 150


def test_legacy_clients(flwr_run):
    result = json.loads((flwr_run("legacy") / "result.json").read_text())
    assert len(result["sites"]) == 3
    assert result["winner"] in result["sites"]
    assert result["test_accuracy"] > 0.85
