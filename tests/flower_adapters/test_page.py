"""The Python examples of docs/existing-projects.md, each against the clients that its section assumes."""

import re
import runpy

import pytest
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp
from kit.hospitals import hospitals
from kit.pages import code_blocks
from kit.paths import ROOT
from kit.stock_clients import SITES, WireGrid, server_context, voting_app, zeros

from dsml_flower.clients import add_handlers

pytestmark = pytest.mark.usefixtures("in_a_run")
PAGE = (ROOT / "docs" / "existing-projects.md").read_text("utf-8")
EXAMPLES = {
    section.partition("\n")[0]: code
    for section in re.split(r"^#{2,} ", PAGE, flags=re.MULTILINE)
    for code in code_blocks(section, "python")
}
TABLES = hospitals()
PRINTED = {
    "Change one line": r"^leeds \[\[",
    "The legacy API": r"^$",
    "Our handlers in your app": r"^Odds of 'yes'",
    "Differential privacy": r"3 trips",
    "SecAgg+": r"6 trips",
    "PyTorch": r"^0\.[89]",
    "scikit-learn": r"^\{'strategy__C': 10\} (bern|leeds|oslo)",
}


class Legacy(NumPyClient):
    def __init__(self, at):
        self.at = at

    def fit(self, parameters, config):
        return [zeros()["w"].numpy() + self.at], 10, {}

    def evaluate(self, parameters, config):
        return 0.0, 10, {"accuracy": float(parameters[0][0]) / 2}


def load_frame(context):
    return TABLES[context.node_config["site"]]


def test_every_example_is_run():
    assert (list(EXAMPLES), PAGE.count("```python")) == (list(PRINTED), len(PRINTED))


@pytest.mark.parametrize("section", PRINTED)
def test_example(section, tmp_path, monkeypatch, capsys, request):
    if section == "PyTorch":
        request.getfixturevalue("torch_on_one_thread")
    monkeypatch.chdir(tmp_path)
    load_arrays = runpy.run_path(str(ROOT / "clients" / "sgd_client.py"))["load_data"]
    names = {"initial_arrays": zeros(), "load_frame": load_frame, "load_arrays": load_arrays}
    names["client"] = {
        "The legacy API": ClientApp(client_fn=lambda context: Legacy(context.node_config["partition-id"]).to_client()),
        "Differential privacy": add_handlers(ClientApp(), load_frame),
    }.get(section, voting_app())
    exec(EXAMPLES[section], names)
    if "server" in names:
        names["server"](WireGrid(names["client"], SITES[:3]), server_context())
    assert re.search(PRINTED[section], capsys.readouterr().out)
    if section == "The legacy API":
        assert names["strategy"].result.winner == "oslo"
