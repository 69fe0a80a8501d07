"""Every non-public part of Flower that we use. tests/test_flower_internals.py says which has moved, if one has."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from flwr.app import Message

_IDENTITY_FIELDS = ("_run_id", "_node_id", "_task_id")
_identity_lock = threading.Lock()
_borrowers: list[object] = []


def empty_run(run_id: int) -> Any:
    home = "flwr.supercore.run" if find_spec("flwr.supercore.run") else "flwr.common.typing"
    return import_module(home).Run.create_empty(run_id)


def set_message_id(message: Message, message_id: str) -> None:
    """As Flower's own grids do when they push a message."""
    message.metadata.__dict__["_message_id"] = message_id


def app_mods(app: Any) -> list[Any]:
    return app._mods


@contextmanager
def task_identity() -> Iterator[None]:
    """From Flower 1.38, a message cannot be made outside a run. The identity is the process's, so a run's stays."""
    if find_spec("flwr.supercore.task_identity") is None:
        yield
        return
    identity = import_module("flwr.supercore.task_identity").TaskIdentity
    with _identity_lock:
        borrowed = bool(_borrowers) or identity._run_id is None
        if borrowed:
            _borrowers.append(identity)
            identity.run_id = identity.node_id = identity.task_id = 1
    try:
        yield
    finally:
        with _identity_lock:
            if borrowed and _borrowers.pop() and not _borrowers:
                for name in _IDENTITY_FIELDS:
                    setattr(identity, name, None)
