"""The guides, followed on the four heart hospitals: SuperLink, nginx and SuperNodes, with TLS and node keys."""

import copy
import http.client
import json
import os
import pickle
import re
import shutil
import ssl
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from kit.paths import KIT_POLICY
from kit.supernodes import HOSPITALS, MISSING_TOOLS, Consortium, run_id, succeeded

from dsml_flower.models.storage import read_model_file
from dsml_flower.tables.file_format import FileFormat
from dsml_flower.tables.new_rows import read_like

pytestmark = [pytest.mark.slow, pytest.mark.skipif(bool(MISSING_TOOLS), reason=f"needs {MISSING_TOOLS}")]

SECRET = b"PATIENT-"
REFUSAL = b"This address serves SuperNodes only.\n"
# Appended to the ServerApp, to keep a copy of every reply that reaches it.
RECORDER = """
import os, pickle
from flwr.superlink.grid import HttpGrid

def recording(self, ids, pull=HttpGrid.pull_messages):
    replies = list(pull(self, ids))
    for reply in replies:
        os.makedirs(folder := f"replies/{self.run.run_id}", exist_ok=True)
        with open(f"{folder}/{os.urandom(8).hex()}", "wb") as file:
            pickle.dump(reply, file)
    return replies

HttpGrid.pull_messages = recording
"""


@pytest.fixture(scope="module")
def consortium(tmp_path_factory, data_dir):
    tables = {name: data_dir / "heart" / f"{name}.csv" for name in HOSPITALS}
    with Consortium(tmp_path_factory.mktemp("heart"), tables) as consortium:
        shutil.copy(KIT_POLICY, consortium.folder)
        for name, site in consortium.sites.items():
            header, *rows = tables[name].read_text().splitlines()
            named = [f"{row},{SECRET.decode()}{number}" for number, row in enumerate(rows)]
            site.data.write_text("\n".join([f"{header},patient", *named]))
            site.settings.write_text(site.settings.read_text().replace('# drop = ["name"]', 'drop = ["patient"]'))
        yield consortium


class Study:
    """The guide's study with another name and method: rehearsed, then run."""

    def __init__(self, consortium, name, method="--strategy newton"):
        self.consortium, self.name, self.folder = consortium, name, consortium.folder / name
        self.results = self.folder / "results"
        succeeded(consortium.shell(self.step("Write the study").replace("--strategy newton", method)))
        with (self.folder / "study_server.py").open("a") as file:
            file.write(RECORDER)
        for stray in ("rows.csv", "rows.json", "rows.yaml", "notes.md", "site.toml", "notes/study.toml"):
            (self.folder / stray).parent.mkdir(exist_ok=True)
            (self.folder / stray).write_bytes(SECRET)

    def step(self, heading):
        return self.consortium.step(heading).replace("heart-study", self.name)

    def rehearse(self):
        script = re.sub(r"(\w+)\.csv", lambda found: str(self.consortium.tables[found[1]]), self.step("Rehearse"))
        succeeded(self.consortium.shell(script))
        self.rehearsed = contents(self.consortium.folder / "rehearsal" / "model.npz")

    def run(self, options=""):
        self.done = self.consortium.shell(f"{self.step('Run').strip()} {options}")
        self.id = run_id(self.done.text)
        if self.done.status == 0:
            self.report = json.loads((self.results / "report.json").read_text())
            self.at_sites = {name: contents(site.out / "model.npz") for name, site in self.consortium.sites.items()}
        return self.done

    def rows_received(self):
        """The sites' rows, as a model sees them, that lie in any array that reached the ServerApp."""
        replies = [pickle.loads(file.read_bytes()) for file in (self.consortium.folder / "replies" / self.id).iterdir()]
        assert len(replies) == len(HOSPITALS) * self.report["trips"]
        schema, _ = read_model_file(self.results / "model.npz")
        rows = np.vstack(
            [schema.design.encode(read_like(f, schema, FileFormat())[0])[0] for f in self.consortium.tables.values()]
        )
        records = [record for reply in replies for record in reply.content.array_records.values()]
        arrays = [array.numpy() for record in records for array in record.values()]
        vectors = [vector for array in arrays if array.shape[1:] == (schema.design.width,) for vector in array]
        return sum(bool((np.abs(rows - vector).max(axis=1) < 1e-5).any()) for vector in vectors)


def contents(model):
    with np.load(model) as stored:
        arrays = {name: stored[name].tolist() for name in stored}
    return arrays | {"about": json.loads(bytes(arrays["about"]))}


@pytest.fixture(scope="module")
def newton(consortium):
    return completed(Study(consortium, "heart-study"))


def completed(study):
    study.rehearse()
    succeeded(study.run())
    return study


def assert_audits_match(consortium, study):
    assert [entry["name"] for entry in study.report["sites"]] == list(HOSPITALS)
    for entry in study.report["sites"]:
        lines = consortium.sites[entry["name"]].audit(study.id)
        assert [line["outcome"] for line in lines] == ["sent"] * study.report["trips"]
        assert sum(line["bytes"] for line in lines) == entry["bytes_sent"]
        assert sum(line["rows_disclosed"] for line in lines) == entry["rows_disclosed"]


def test_the_model_equals_the_rehearsal_and_every_site_has_it(consortium, newton):
    assert contents(newton.results / "model.npz") == newton.rehearsed
    expected = copy.deepcopy(newton.rehearsed)
    for name, site in consortium.sites.items():
        # A site's copy keeps the site's own settings.
        expected["about"]["schema"]["options"] |= {"drop": ["ca", "patient"], "site": name}
        assert newton.at_sites[name] == contents(site.out / "models" / f"{newton.id}.npz") == expected


def test_the_audit_logs_add_up_to_the_report(consortium, newton):
    assert_audits_match(consortium, newton)


def test_no_row_reaches_the_server(newton):
    assert newton.rows_received() == newton.report["rows_disclosed"] == 0


def test_the_summary_is_in_the_log(consortium, newton):
    for text in (newton.done.text, succeeded(consortium.shell(f"flwr log {newton.id} consortium --show"))):
        assert f"from 920 rows at 4 sites, in {newton.report['trips']} trips" in text
        assert "No row left any site" in text
        assert f"study.toml in {newton.results}" in text


def test_each_operator_can_check_predict_and_audit(consortium, newton):
    for site in consortium.sites.values():
        shutil.copy(newton.folder / "study.toml", site.home)
        assert re.search(r"this study +yes", site.follow("Check"))
        assert newton.id in site.follow("Use the model, and see what left")
        ill = pd.read_csv(site.home / "export.csv")["label"] > 0
        assert (pd.read_csv(site.home / "predictions.csv")["prediction"] == ill).mean() > 0.7


def test_the_published_dsvm_needs_the_operators_consent(consortium, newton):
    def kept():
        models = [site.out / "model.npz" for site in consortium.sites.values()]
        return {file: file.read_bytes() for file in [*models, *newton.results.iterdir()]}

    study, before = Study(consortium, "published", "--strategy dsvm --no-row-free"), kept()
    refused = study.run(f"--out {newton.results}")
    assert refused.status == 1
    assert "Traceback" not in refused.text
    for words in (*HOSPITALS, "allow-rows = false", "row-free = true"):
        assert words in refused.text.splitlines()[-1]
    assert kept() == before
    assert [site.audit(study.id)[-1]["outcome"] for site in consortium.sites.values()] == ["refused"] * 4


def test_sites_receive_the_app_and_nothing_else_from_its_folder(consortium, newton):
    for site in consortium.sites.values():
        (app,) = (site.home / "cache" / "flwr" / "apps").glob("*heart-study*")
        files = {str(file.relative_to(app)) for file in app.rglob("*") if file.is_file() and file.suffix != ".pyc"}
        assert files == {"pyproject.toml", "study.toml", "study_server.py", "study_client.py"}


def test_no_cell_is_on_the_coordinators_machine_or_in_an_audit_log(consortium, newton):
    files = [file for file in consortium.folder.rglob("*") if file.is_file()]
    files += [consortium.link.log, *(site.out / "audit.jsonl" for site in consortium.sites.values())]
    held = b"".join(content for file in files if (content := file.read_bytes()) != SECRET)  # but for our own strays
    lines = [line for table in consortium.tables.values() for line in table.read_bytes().splitlines()[1:]]
    assert b"thalach" in held
    assert [cells for cells in (SECRET, *lines) if cells in held] == []


def request(consortium, port, method, path, body=b"", **headers):
    context = ssl.create_default_context(cafile=consortium.folder / "keys" / "ca.pem")
    with closing(http.client.HTTPSConnection("127.0.0.1", port, context=context, timeout=30)) as connection:
        connection.request(method, path, body, {"Content-Type": "application/protobuf", **headers})
        response = connection.getresponse()
        return response.status, response.read()


def test_the_proxy_refuses_runs_and_keys(consortium, newton):
    outside = consortium.folder / "outside"
    outside.mkdir()
    config = (consortium.folder / "flwr" / "config.toml").read_text()
    (outside / "config.toml").write_text(config.replace(f":{consortium.link_port}", f":{consortium.proxy_port}"))
    state = "flwr ls consortium --format json; flwr supernode list consortium --format json"
    before = sorted(re.findall(r'"(?:run|node)-id": (.*)', succeeded(consortium.shell(state))))
    succeeded(consortium.shell("ssh-keygen -q -t ecdsa -b 384 -N '' -f outside/key"))
    for command in ("dsml-flower run heart-study consortium", "flwr supernode register outside/key.pub consortium"):
        assert consortium.shell(f"FLWR_HOME={outside} {command}").status != 0
    failures = (consortium.folder / "nginx-failures.log").read_text()
    assert 'POST /v1/control/start-run HTTP/1.1" 403' in failures
    assert 'POST /v1/control/register-node HTTP/1.1" 403' in failures
    assert len(before) > len(HOSPITALS)
    assert sorted(re.findall(r'"(?:run|node)-id": (.*)', succeeded(consortium.shell(state)))) == before


@pytest.mark.parametrize(
    "line",
    [
        "POST /v1/control/list-runs",
        "POST /v1/runtime/pull-messages",
        "POST /v1/fleet/register-node",
        "POST /v1/fleet/unregister-node",
        "GET /docs",
        "GET /v1/fleet/get-run",
        "PUT /v1/fleet/get-run",
        "POST /v1/fleet/get-run/",
        "POST /V1/FLEET/GET-RUN",
        "POST //v1/fleet/get-run",
        "POST /v1/fleet/get-run?/v1/control/list-runs",
        "POST /v1/fleet/get-run/../../control/list-runs",
        "POST /v1/fleet/%2e%2e/control/list-runs",
        "POST /v1/fleet/get-run%2f..%2f..%2fcontrol%2flist-runs",
        "POST /v1/control/list-runs/../../fleet/get-run",
        "POST /v1/control/list-runs#/../../fleet/get-run",
    ],
)
def test_the_proxy_passes_exact_routes_only(consortium, line):
    assert request(consortium, consortium.proxy_port, *line.split()) == (403, REFUSAL)


def test_an_open_route_needs_a_nodes_signature(consortium):
    from flwr.proto.message_pb2 import PushObjectRequest

    largest_part = PushObjectRequest(object_content=bytes(5 * 2**20)).SerializeToString()
    for headers in ({}, {"Host": "localhost?"}):
        status, _ = request(consortium, consortium.proxy_port, "POST", "/v1/fleet/push-object", largest_part, **headers)
        assert status == 401


def test_flower_listens_on_the_loopback_address_only(consortium):
    sockets = set()
    for process in (consortium.link, *(site.node for site in consortium.sites.values())):
        for descriptor in (entry for pid in process.members() for entry in Path(f"/proc/{pid}/fd").glob("*")):
            with suppress(OSError):
                sockets.add(os.readlink(descriptor))
    rows = [line.split() for table in Path("/proc/net").glob("tcp*") for line in table.read_text().splitlines()[1:]]
    listening = {row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets}
    assert listening == {f"0100007F:{port:04X}" for port in (consortium.link_port, *consortium.node_ports)}
