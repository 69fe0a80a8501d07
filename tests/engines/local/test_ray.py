"""`--engine ray`: Flower's own simulation engine."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from flwr.server.workflow import SecAggPlusWorkflow
from kit.hospitals import hospitals, patients, write_sites
from kit.paths import ROOT
from kit.processes import MARK, eventually, listening, offline, started_with
from kit.running import command

from dsml_flower import InputError, load_model, simulate
from dsml_flower.engines.local.ray import run_child
from dsml_flower.methods.catalogue import STRATEGIES
from dsml_flower.strategies import OneShotSGD
from dsml_flower.study.settings import Study

TABLES = hospitals(classes=("high", "low", "mid"))
# `ray start` adds no node to a cluster that is kept on loopback.
TWO_NODES = """
import time
import ray._private.utils
from ray.cluster_utils import Cluster
ray._private.utils.write_ray_address = lambda *_: None  # or every later ray.init() would look for this cluster
cluster = Cluster()
for _ in range(2):
    cluster.add_node(num_cpus=1, node_ip_address="127.0.0.1", include_dashboard=False, object_store_memory=200_000_000)
print(cluster.address, flush=True)
time.sleep(600)
"""
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="finds its processes in /proc")


@pytest.fixture
def environment(tmp_path, monkeypatch):
    pytest.importorskip("ray")
    with offline(tmp_path) as environment:
        for name in (MARK, "SPT_NOENV"):
            monkeypatch.setenv(name, environment[name])
        yield environment


def start_fit(folder, environment, *options):
    arguments = [*write_sites(folder, TABLES), "--label", "label", "--engine", "ray", "--out", folder / "out", *options]
    return subprocess.Popen(
        [sys.executable, "-m", "dsml_flower", "fit", *arguments],
        env=environment,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a shell's background job ignores it
    )


def assert_none_left(environment):
    eventually(lambda: not started_with(environment), 5)
    assert started_with(environment) == {}


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [name for name in STRATEGIES if name != Study().strategy_name]
)  # which the next test runs
def test_ray_and_the_embedded_engine_agree(name, environment):
    strategy = Study(strategy=name, seed=3).make_method()
    ray, embedded = (simulate(strategy, TABLES, label="label", engine=engine) for engine in ("ray", "embedded"))
    np.testing.assert_array_equal(ray.model.scores(TABLES["bern"]), embedded.model.scores(TABLES["bern"]))
    assert ray.report["trips"] == embedded.report["trips"]
    assert ray.result.sites == embedded.result.sites
    assert_none_left(environment)


@pytest.mark.slow
@on_linux
def test_fit_agrees_too_uses_a_worker_for_each_core_and_listens_only_on_loopback(tmp_path, environment):
    # The engine must keep Ray on loopback by itself.
    environment = {name: value for name, value in environment.items() if name != "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"}
    fit, hosts, actors = start_fit(tmp_path, environment, "--cv", "2", "--jobs", "2"), set(), set()
    while fit.poll() is None:
        processes = started_with(environment)
        hosts |= listening(processes)
        actors |= {pid for pid, line in processes.items() if "ClientAppActor" in line}
        time.sleep(0.3)
    assert fit.returncode == 0, fit.stderr.read()
    assert (hosts, len(actors)) == ({"127.0.0.1"}, 2)
    assert_none_left(environment)
    embedded = simulate(Study().make_method(), TABLES, label="label", cv=2).model
    np.testing.assert_array_equal(
        load_model(tmp_path / "out" / "model.npz").scores(TABLES["bern"]), embedded.scores(TABLES["bern"])
    )


@pytest.mark.slow
@on_linux
def test_a_cluster_of_two_nodes_gives_the_embedded_engines_model(environment, monkeypatch):
    rows, how = patients(256 * 30), {"label": "label", "sites": 256}
    monkeypatch.setenv(
        "DSML_RAY_CLUSTER", f"127.0.0.1:{environment['FLWR_LOCAL_SUPERLINK_HTTP_API_PORT']}"
    )  # it is free
    with pytest.raises(InputError, match="none answers"):
        simulate(OneShotSGD(), rows, engine="ray", **how)
    cluster = subprocess.Popen([sys.executable, "-c", TWO_NODES], env=environment, stdout=subprocess.PIPE, text=True)
    monkeypatch.setenv("DSML_RAY_CLUSTER", next(line for line in cluster.stdout if line.startswith("127.")).strip())
    with ThreadPoolExecutor() as pool:
        running, nodes = pool.submit(simulate, OneShotSGD(), rows, engine="ray", **how), set()
        while not running.done():
            actors = [pid for pid, line in started_with(environment).items() if "ClientAppActor" in line]
            with suppress(OSError):  # a worker's parent is its node's raylet
                nodes |= {Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1] for pid in actors}
            time.sleep(0.3)
    np.testing.assert_array_equal(running.result().model.coef_, simulate(OneShotSGD(), rows, **how).model.coef_)
    assert len(nodes) == 2 and listening(started_with(environment)) == {"127.0.0.1"}


@pytest.mark.slow
def test_a_failed_run_is_reported(tmp_path, environment):
    fit = start_fit(tmp_path, environment, "--strategy", "one-shot-sgd", "--learning-rate", "1e6")
    errors = fit.communicate(timeout=300)[1]
    assert fit.returncode == 1
    assert "'bern'" in errors
    assert "SGD diverged" in errors
    assert not (tmp_path / "out" / "model.npz").exists()
    assert_none_left(environment)


@pytest.mark.slow
@on_linux
@pytest.mark.parametrize(
    ("victim", "how"), [("fit", signal.SIGINT), ("fit", signal.SIGKILL), ("ray_child", signal.SIGKILL)]
)
def test_an_interrupted_run_leaves_no_process(victim, how, tmp_path, environment):
    def find(word):
        return [pid for pid, line in started_with(environment).items() if word in line]

    fit = start_fit(tmp_path, environment, "--strategy", "one-shot-sgd", "--epochs", "100000000")
    assert eventually(lambda: find("ClientAppActor"), 200)
    child = find("dsml_flower.engines.local.ray_engine")[0]
    scratch = Path(started_with(environment)[child].split()[-1])
    assert (scratch / "job.json").exists()
    os.kill(fit.pid if victim == "fit" else child, how)
    errors = fit.communicate(timeout=30)[1]
    assert fit.returncode != 0
    assert victim == "fit" or "simulation engine failed" in errors
    assert_none_left(environment)
    assert not (scratch / "0.npz").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "status", "words"),
    [
        ("raise ImportError('libray.so is lost')", 2, ["installed but cannot be imported", "libray.so is lost"]),
        ("", 1, ["simulation engine failed", "ray"]),  # it imports, and fails only once the engine starts
    ],
)
def test_a_broken_ray_ends_the_run(source, status, words, tmp_path, environment):
    (tmp_path / "broken" / "ray").mkdir(parents=True)
    (tmp_path / "broken" / "ray" / "__init__.py").write_text(source)
    fit = start_fit(tmp_path, environment | {"PYTHONPATH": f"{tmp_path / 'broken'}{os.pathsep}{ROOT}"})
    errors = fit.communicate(timeout=60)[1]
    assert fit.returncode == status
    assert [word for word in words if word not in errors] == [], errors
    assert_none_left(environment)


@pytest.mark.parametrize("system", ["Windows", "macOS"])
def test_the_child_is_ended_where_its_group_cannot_be(system, tmp_path, monkeypatch):
    def refuse(group, how):
        raise PermissionError

    if system == "Windows":
        monkeypatch.delattr(os, "killpg")
        monkeypatch.delattr(signal, "SIGKILL")
    else:
        monkeypatch.setattr(os, "killpg", refuse)
    stand_in = tmp_path / "python"
    stand_in.write_text("#!/bin/sh\necho last words\n")
    stand_in.chmod(0o700)
    monkeypatch.setattr(sys, "executable", str(stand_in))
    monkeypatch.setattr(subprocess.Popen, "kill", subprocess.Popen.terminate)  # as on Windows
    assert run_child("anything", tmp_path) == "last words"


def test_a_missing_extra_names_the_install_command(tmp_path, monkeypatch):
    from dsml_flower.clients import add_torch_handlers

    files = write_sites(tmp_path, TABLES)
    with monkeypatch.context() as hidden:
        hidden.setitem(sys.modules, "ray", None)
        done = command("fit", *files, "--label", "label", "--engine", "ray", "--out", tmp_path / "out")
        hidden.setitem(sys.modules, "torch", None)
        with pytest.raises(InputError, match=r"pip install 'dsml-flower\[torch\]'"):
            add_torch_handlers(None, None, None)
    assert done.status == 2
    assert "pip install 'dsml-flower[simulation]'" in done.err


def test_a_strategy_that_cannot_be_rebuilt_in_rays_process_is_refused():
    pytest.importorskip("ray")
    with pytest.raises(InputError, match="run_study with flwr run"):
        simulate(OneShotSGD(secagg=SecAggPlusWorkflow(3, 2)), TABLES, label="label", engine="ray")
