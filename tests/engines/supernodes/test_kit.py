"""What can be checked of a deployment without starting one."""

import pickle
import re
import shutil
import subprocess
import sys
import tomllib
from dataclasses import asdict, fields
from importlib.util import find_spec
from pathlib import Path

import pytest
from flwr.clientapp import ClientApp
from kit.hospitals import hospitals, write_sites
from kit.paths import DEPLOYMENT, KIT_POLICY
from kit.running import command
from kit.supernodes import SCRIPTS, unit_settings

from dsml_flower import run_study
from dsml_flower.clients import Policy, client_app
from dsml_flower.engines.grid.client_app import serve
from dsml_flower.engines.grid.internals import task_identity
from dsml_flower.engines.local.embedded import EmbeddedGrid
from dsml_flower.site.site_file import DataFile, SiteFile, read_site_file, site_of_node
from dsml_flower.strategies import NewtonLogistic

REPLAY = """
import pickle, sys
from dsml_flower.clients import client_app

for message, context in pickle.load(sys.stdin.buffer):
    assert client_app(message, context).has_content()
"""


def test_the_policy_table_states_the_defaults_and_requires_masking():
    stated = tomllib.loads(KIT_POLICY.read_text())["policy"]
    defaults = asdict(Policy(min_sites_in_total=3, mask_with=[]))
    in_comments = ("max_epsilon", "max_delta", "require_noise")
    assert stated == {name.replace("_", "-"): value for name, value in defaults.items() if name not in in_comments}


def test_the_comments_show_every_other_setting(tmp_path):
    text = re.sub(r"^# ([a-z-]+ = |\[tables)", r"\1", KIT_POLICY.read_text(), flags=re.M)
    (tmp_path / "site.toml").write_text(text)
    site = read_site_file(tmp_path / "site.toml")
    unset = [
        f.name
        for kind, one in ((SiteFile, site), (DataFile, site.data))
        for f in fields(kind)
        if getattr(one, f.name) == f.default
    ]
    assert unset == []


def test_the_unit_retries_for_ever_and_binds_the_folders_that_the_site_needs():
    site = read_site_file(KIT_POLICY)
    writable = [f"/var/lib/{unit_settings('StateDirectory')[0]}", f"/var/cache/{unit_settings('CacheDirectory')[0]}"]
    environment = dict(entry.split("=", 1) for entry in unit_settings("Environment"))
    assert unit_settings("Restart") + unit_settings("StartLimitIntervalSec") == ["always", "0"]
    assert site.out == writable[0]
    assert all(environment[name].startswith(writable[1]) for name in ("HOME", "FLWR_HOME", "NUMBA_CACHE_DIR"))
    read = [site.data.file, *re.findall(r"/[\w./-]+", " ".join(unit_settings("ExecStart")))]
    assert [path for path in read if not path.startswith(tuple(unit_settings("BindReadOnlyPaths")))] == []


def test_the_unit_outlives_a_handler_that_runs_out_of_memory_and_binds_no_single_file():
    assert unit_settings("OOMPolicy") == ["continue"]
    assert [path for path in unit_settings("BindReadOnlyPaths") if Path(path.lstrip("-")).is_file()] == []


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
def test_systemd_accepts_the_unit(tmp_path):
    unit = tmp_path / "dsml-flower-site.service"
    unit.write_text(
        (DEPLOYMENT / unit.name).read_text().replace("/opt/dsml-flower/bin", SCRIPTS).replace("\n#IP", "\nIP")
    )
    done = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert (done.returncode, [line for line in done.stderr.splitlines() if unit.name in line]) == (0, [])


def test_the_proxy_lists_the_routes_that_a_supernode_with_a_key_calls():
    if (client := find_spec("flwr.supernode.fleet_http_client")) is None:
        pytest.skip("this Flower's SuperNodes do not speak HTTP")
    called = set(re.findall(r'path="(.*)"', Path(client.origin).read_text()))
    passed = set(re.findall(r'"~\^POST (.*)\$"', (DEPLOYMENT / "nginx.conf").read_text()))
    assert passed == called - {"/v1/fleet/register-node", "/v1/fleet/unregister-node"}


def test_newton_imports_no_heavy_library_after_the_first_trip(tmp_path):
    configs, calls = [], []
    for file in write_sites(tmp_path, hospitals()):
        file.with_suffix(".toml").write_text(f'name = "{file.stem}"\nout = "{file.stem}"\ndata.file = "{file.name}"')
        configs.append({"site-config": str(file.with_suffix(".toml"))})

    def record(message, context, call_next):
        if context.node_config == configs[0]:
            calls.append(pickle.loads(pickle.dumps((message, context))))
        return call_next(message, context)

    app = serve(ClientApp(mods=[record]), lambda context: site_of_node(context.node_config))
    with task_identity():
        run = run_study(EmbeddedGrid(app, configs), NewtonLogistic(), label="label", expected_sites=3)
        client_app(*calls[0])  # parses the file again, since delivery removed the parsed copy
    assert len(calls) == run.report["trips"] > 3
    replay = [sys.executable, "-X", "importtime", "-c", REPLAY]
    done = subprocess.run(replay, input=pickle.dumps(calls[1:]), capture_output=True)
    assert done.returncode == 0, done.stderr[-2000:]
    imported = set(re.findall(r"\| +(\w+)", done.stderr.decode()))
    assert {"numpy", "flwr"} <= imported
    assert not imported & {"pandas", "pyarrow", "sklearn", "scipy", "numba", "torch"}


def test_a_study_without_a_label_is_not_submitted(tmp_path):
    assert command("new", tmp_path / "study").status == 0
    done = command("run", tmp_path / "study", "consortium")
    assert (done.status, "Set label in" in done.err) == (2, True)


def test_a_study_that_could_never_have_enough_sites_is_not_written(tmp_path):
    done = command("new", tmp_path / "study", "--expected-sites", "a,b", "--min-sites", 3)
    assert (done.status, "expects only 2 sites" in done.err, (tmp_path / "study").exists()) == (2, True, False)
