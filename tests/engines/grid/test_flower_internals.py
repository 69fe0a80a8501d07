"""One test for each non-public part of Flower that we use, so that a failure names the part that has moved."""

import ast
import inspect
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from flwr.app import ArrayRecord, ConfigRecord, Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp

import dsml_flower
from dsml_flower.engines.grid import internals

PUBLIC = {
    *("flwr", "flwr.app", "flwr.clientapp", "flwr.clientapp.mod", "flwr.serverapp", "flwr.serverapp.strategy"),
    *("flwr.client.mod", "flwr.common", "flwr.server", "flwr.server.strategy", "flwr.server.workflow"),
    "flwr.simulation",
}
PACKAGE = Path(dsml_flower.__file__).parent


def imports_from_flower():
    return sorted(
        (path.relative_to(PACKAGE).as_posix(), node.module, alias.name)
        for path in PACKAGE.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.ImportFrom) and (node.module or "").partition(".")[0] == "flwr"
        for alias in node.names
    )


IMPORTS = imports_from_flower()


def source_of(module):
    return inspect.getsource(import_module(module))


def test_only_one_module_imports_flowers_non_public_parts():
    assert {path for path, module, _ in IMPORTS if module not in PUBLIC} == {"engines/grid/internals.py"}


def test_every_name_that_we_import_is_there():
    def exists(module, name):
        try:
            return hasattr(import_module(module), name)
        except ImportError:
            return False

    assert [f"{module}.{name}, in {path}" for path, module, name in IMPORTS if not exists(module, name)] == []


def test_serde_puts_a_whole_message_into_one_protobuf():
    with internals.task_identity():
        message = Message(RecordDict({"arrays": ArrayRecord([np.arange(3.0)])}), 2, "query.dsml")
    back = internals.message_from_bytes(internals.message_to_bytes(message, 7))
    assert (back.metadata.run_id, back.metadata.message_type) == (7, "query.dsml")
    assert back.content.object_id == message.content.object_id


def test_run_create_empty():
    assert internals.empty_run(7).run_id == 7


def test_task_identity_lets_a_message_be_made_and_is_given_back():
    def can_make_one():
        try:
            return Message(RecordDict(), 2, "train").metadata.dst_node_id == 2
        except RuntimeError:
            return False

    before = can_make_one()
    with internals.task_identity():
        with internals.task_identity():
            assert can_make_one()
        assert can_make_one()
    assert can_make_one() == before


def test_metadata_message_id():
    with internals.task_identity():
        internals.set_message_id(message := Message(RecordDict(), 2, "train"), "abc")
        assert Message(RecordDict(), reply_to=message).metadata.reply_to_message_id == "abc"


def test_clientapp_mods():
    assert internals.app_mods(ClientApp(mods=[print])) == [print]


def test_local_dp_turns_down_a_second_record_under_its_own_name():
    from flwr.clientapp.mod import LocalDpMod

    with internals.task_identity():
        message = Message(RecordDict({"a": ArrayRecord(), "b": ArrayRecord()}), 2, "train")
        assert internals.LOCAL_DP_REFUSAL in LocalDpMod(1.0, 1.0, 1.0, 0.1)(message, None, None).error.reason


def test_wording_of_a_stalled_upload():
    if find_spec("flwr.supernode.fleet_http_client") is None:
        pytest.skip("this Flower's SuperNodes do not speak HTTP")
    assert internals.upload_stalled(Error(3, source_of("flwr.superlink.grid.http_grid")))


def test_recorddict_compat_and_its_fitres_records():
    content = internals.fit_result_records([np.arange(3.0)], 5)
    (array,), examples = internals.read_fit_result(content)
    assert (array.tolist(), examples, "fitres.parameters" in content) == ([0, 1, 2], 5, True)


def test_secaggplus_stage_names():
    stages = import_module("flwr.common.secure_aggregation.secaggplus_constants").Stage.all()
    assert stages == ("setup", "share_keys", "collect_masked_vectors", "unmask")


def test_secaggplus_workflow_state_and_the_mods_state_record():
    from flwr.client.mod import secaggplus_mod
    from flwr.common import FitIns, Parameters
    from flwr.server.workflow import SecAggPlusWorkflow

    sent, instruction = [], FitIns(Parameters([], ""), {})
    grid = SimpleNamespace(send_and_receive=lambda messages, timeout: sent.extend(messages) or [])
    strategy = SimpleNamespace(configure_fit=lambda *_: [(SimpleNamespace(node_id=n), instruction) for n in (2, 3, 4)])
    context = Context(1, 2, {}, RecordDict(), {})
    with internals.task_identity():
        internals.run_secagg(SecAggPlusWorkflow(3, 2, max_weight=50.0), grid, strategy)
        assert isinstance(sent[0].content[internals.SECAGG_RECORD], ConfigRecord)
        assert internals.secagg_stage(sent[0].content) == "setup"
        secaggplus_mod(sent[0], context, None)
    assert internals.secagg_limits(context) == (3, 8.0, 2**22, 2**32, 50.0)


def test_legacy_wrappers_call_the_strategy_from_a_method_of_their_own():
    from flwr.server.strategy import DifferentialPrivacyServerSideFixedClipping as Wrapper

    inner = SimpleNamespace(configure_fit=lambda *_: internals.called_from(Wrapper))
    assert Wrapper(inner, 1.0, 1.0, 2).configure_fit(1, import_module("flwr.common").Parameters([], ""), None)
    assert not internals.called_from(Wrapper)


def test_grid_client_proxy_has_its_node_id_and_grid():
    proxy = import_module("flwr.server.compat.grid_client_proxy").GridClientProxy(node_id=5, grid="grid", run_id=1)
    assert (proxy.node_id, proxy.grid) == (5, "grid")


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("CLIENT_APP_RAISED_EXCEPTION", 2),
        ("MESSAGE_UNAVAILABLE", 3),
        ("REPLY_MESSAGE_UNAVAILABLE", 4),
        ("NODE_UNAVAILABLE", 5),
        ("MOD_FAILED_PRECONDITION", 6),
    ],
)
def test_error_code(name, code):
    assert getattr(import_module("flwr.common.constant").ErrorCode, name) == code


def test_wording_of_a_legacy_client_without_evaluate():
    from flwr.client import Client

    assert "does not implement `evaluate`" in Client().evaluate(None).status.message


@pytest.mark.parametrize(
    ("module", "words"),
    [
        ("flwr.clientapp.client_app", "function registered with name"),
        ("flwr.clientapp.client_app", "No {category} function registered"),
        ("flwr.client.message_handler.message_handler", "Invalid message type"),
        ("flwr.server.compat.grid_client_proxy", "Expected one Message but got: "),
    ],
)
def test_wording_of_an_error_that_we_recognise(module, words):
    assert words in source_of(module)
