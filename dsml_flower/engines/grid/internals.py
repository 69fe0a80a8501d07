"""Every non-public part of Flower that we use. Each has a test, which names it if it has moved."""

import inspect
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Context, Error, Message, RecordDict

SECAGG_RECORD = "secaggplus_configs"
LOCAL_DP_REFUSAL = "LocalDpMod expects exactly one ArrayRecord"
_IDENTITY_FIELDS = ("_run_id", "_node_id", "_task_id")
_identity_lock = threading.Lock()
_n_identity_borrowers = 0  # the open `task_identity` blocks that share the stand-in identity


class Failure(IntEnum):
    """Flower's error codes."""

    RAISED = 2
    NOT_DELIVERED = 3
    REPLY_LOST = 4
    OFFLINE = 5
    MOD_REFUSED = 6
    DIED = 8


class SecAggLimits(NamedTuple):
    """The parameters of a SecAgg+ round, under the names that Flower stores them by."""

    sample_num: int  # The number of sites.
    clipping_range: float  # A weighted value is clipped at plus or minus this,
    target_range: int  # and then rounded to one of so many levels.
    mod_range: int  # The masked sum is taken modulo this.
    max_weight: float  # A site's weight is its number of examples over this.


def empty_run(run_id: int) -> Any:
    home = "flwr.supercore.run" if find_spec("flwr.supercore.run") else "flwr.common.typing"
    return import_module(home).Run.create_empty(run_id)


def set_message_id(message: Message, message_id: str) -> None:
    """Set a message's ID, as Flower's own grids do when they push it."""
    message.metadata.__dict__["_message_id"] = message_id


def message_to_bytes(message: Message, run: int) -> bytes:
    """Return a message in Flower's own encoding, with the records inside."""
    from flwr.common.serde import message_to_proto

    proto = message_to_proto(message)
    proto.metadata.run_id = run
    return proto.SerializeToString()


def message_from_bytes(encoded: bytes) -> Message:
    from flwr.common.serde import message_from_proto
    from flwr.proto.message_pb2 import Message as Proto

    try:
        return message_from_proto(Proto.FromString(encoded))
    except Exception:  # protobuf's own errors, and whatever a record's checks raise
        raise ValueError("it is no Flower message") from None


def app_mods(app: Any) -> list[Any]:
    return app._mods


def upload_stalled(error: Error) -> bool:
    """Return whether a reply's upload broke off. Flower gives that the code of a request that has expired."""
    return error.code == Failure.NOT_DELIVERED and "Reply message objects are unavailable" in (error.reason or "")


def pull_interval(grid: Any) -> float:
    """Return the seconds that the grid's own `send_and_receive` sleeps between pulls."""
    return getattr(grid, "pull_interval", 3.0)


def called_from(*kinds: type) -> Any:
    """Return the object of these classes whose method is running, or None. Legacy wrappers leave no other trace."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_varnames[:1] == ("self",) and isinstance(frame.f_locals.get("self"), kinds):
            return frame.f_locals["self"]
        frame = frame.f_back
    return None


@contextmanager
def task_identity() -> Iterator[None]:
    """Lend the process a stand-in identity, since from Flower 1.38 a message cannot be made outside a run.

    The identity belongs to the whole process. So a real run's is left alone, and the last borrower clears the stand-in.
    """
    global _n_identity_borrowers
    if find_spec("flwr.supercore.task_identity") is None:
        yield
        return
    identity = import_module("flwr.supercore.task_identity").TaskIdentity
    with _identity_lock:
        borrowed = _n_identity_borrowers > 0 or identity._run_id is None
        if borrowed:
            _n_identity_borrowers += 1
            identity.run_id = 1
            identity.node_id = 1
            identity.task_id = 1
    try:
        yield
    finally:
        with _identity_lock:
            if borrowed:
                _n_identity_borrowers -= 1
                if _n_identity_borrowers == 0:
                    for name in _IDENTITY_FIELDS:
                        setattr(identity, name, None)


def run_secagg(workflow: Any, grid: Any, strategy: Any) -> None:
    """Run one round of a `SecAggPlusWorkflow`, without the legacy server loop around it."""
    from flwr.server import LegacyContext
    from flwr.server.workflow.constant import MAIN_CONFIGS_RECORD, MAIN_PARAMS_RECORD, Key

    state = RecordDict({MAIN_CONFIGS_RECORD: ConfigRecord({Key.CURRENT_ROUND: 1}), MAIN_PARAMS_RECORD: ArrayRecord()})
    workflow(grid, LegacyContext(Context(0, 0, {}, state, {}), strategy=strategy))


def secagg_stage(content: RecordDict) -> str:
    """Return the message's stage: "setup", "share_keys", "collect_masked_vectors" or "unmask"."""
    return str(content.config_records[SECAGG_RECORD]["stage"])


def secagg_limits(context: Context) -> SecAggLimits:
    """Return the limits that the workflow's first stage told this site."""
    state: Any = context.state.config_records["secaggplus_state"]
    return SecAggLimits(*(state[name] for name in SecAggLimits._fields))


def secagg_lacks_shares(content: RecordDict, context: Context) -> bool:
    """Whether the site is about to share its secrets among more neighbours than it was told to make shares for."""
    if secagg_stage(content) != "share_keys":
        return False
    state: Any = context.state.config_records.get("secaggplus_state", {})
    n_neighbours = len(content.config_records[SECAGG_RECORD]) - 1  # The record has an entry for each, and the stage.
    return n_neighbours > state.get("share_num", np.inf)


def fit_result_records(arrays: list[np.ndarray], examples: int) -> RecordDict:
    """Return the arrays and the number of examples as a legacy client's reply would hold them."""
    from flwr.common import Code, FitRes, Status, ndarrays_to_parameters

    result = FitRes(Status(Code.OK, ""), ndarrays_to_parameters(arrays), examples, {})
    return _legacy_records().fitres_to_recorddict(result, keep_input=False)


def read_fit_result(content: RecordDict) -> tuple[list[np.ndarray], int]:
    """Return the arrays and the number of examples in a legacy client's reply."""
    from flwr.common import parameters_to_ndarrays

    result = _legacy_records().recorddict_to_fitres(content, keep_input=True)
    return parameters_to_ndarrays(result.parameters), result.num_examples


def fit_instruction_shapes(content: RecordDict) -> list[tuple[int, ...]]:
    """Return the shapes of the arrays sent to a legacy client, or none if the message is not for one."""
    from flwr.common import parameters_to_ndarrays

    if "fitins.parameters" not in content:
        return []
    instruction = _legacy_records().recorddict_to_fitins(content, keep_input=True)
    return [array.shape for array in parameters_to_ndarrays(instruction.parameters)]


def _legacy_records() -> Any:
    moved = "flwr.compat.common.recorddict_compat"
    return import_module(moved if find_spec(moved) else "flwr.common.recorddict_compat")
