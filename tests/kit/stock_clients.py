"""Clients that have never heard of us, and a Grid that is not ours."""

import secrets
import threading
from importlib import import_module
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
from flwr.app import Array, ArrayRecord, Context, Error, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid

from dsml_flower.engines.grid.internals import empty_run, set_message_id

ROWS = {"bern": 10, "leeds": 30, "oslo": 60, "pisa": 20}
STEPS = {"bern": [1.0, -2.0], "leeds": [0.5, 4.0], "oslo": [-3.0, 0.25], "pisa": [2.0, 1.5]}
SITES = list(ROWS)
# SCORES[model][site]. The sites vote for leeds, oslo, leeds and bern; bern has the best mean, and pisa the worst.
SCORES = np.array([[1.0, 0.80, 0.85, 0.99], [0.9, 1.0, 0.86, 0.4], [0.6, 0.81, 1.0, 0.5], [0.2, 0.3, 0.1, 1.0]])


def mean_step(sites=SITES, weighted=True):
    return np.average([STEPS[site] for site in sites], axis=0, weights=[ROWS[s] for s in sites] if weighted else None)


def record(**arrays):
    return ArrayRecord({name: Array(np.asarray(values)) for name, values in arrays.items()})


def zeros():
    return record(w=np.zeros(2))


def reply(message, metrics, arrays=None):
    content = RecordDict({"their-metrics": MetricRecord(metrics)})
    if arrays is not None:
        content["their-model"] = arrays
    return Message(content, reply_to=message)


def stepping_app(mods=(), train_mods=(), evaluates=True):
    """Each site adds its own step to the weights."""
    app = ClientApp(mods=list(mods))

    @app.train(mods=list(train_mods))
    def train(message, context):
        site = context.node_config["site"]
        weights = message.content["arrays"]["w"].numpy() + STEPS[site]
        return reply(message, {"num-examples": ROWS[site], "size": ROWS[site]}, record(w=weights))

    def evaluate(message, context):
        total = float(message.content["arrays"]["w"].numpy().sum())
        return reply(message, {"num-examples": ROWS[context.node_config["site"]], "accuracy": total})

    if evaluates:
        app.evaluate()(evaluate)
    return app


def voting_app(mods=()):
    """Site i's model is an array of i + 1 values, and it scores as SCORES says."""
    app = ClientApp(mods=list(mods))

    @app.train()
    def train(message, context):
        site = context.node_config["site"]
        return reply(message, {"num-examples": ROWS[site]}, record(w=np.ones(SITES.index(site) + 1)))

    @app.evaluate()
    def evaluate(message, context):
        site = context.node_config["site"]
        score = float(SCORES[message.content["arrays"]["w"].shape[0] - 1, SITES.index(site)])
        return reply(message, {"num-examples": ROWS[site], "accuracy": score, "eval_loss": 1 - score})

    return app


def at(site, action, fault):
    """A mod that hands one site's replies to `fault`."""

    def mod(message, context, call_next):
        answer = call_next(message, context)
        if context.node_config["site"] == site and message.metadata.message_type.startswith(action):
            fault(answer.content)
        return answer

    return mod


def crash(content):
    raise OSError("the disk is full")


def encoded(message):
    new = find_spec("flwr.supercore.inflatable") is not None
    objects = import_module("flwr.supercore.inflatable.inflatable_object" if new else "flwr.common.inflatable")
    utils = import_module("flwr.supercore.inflatable.inflatable_utils" if new else "flwr.common.inflatable_utils")
    parts = {key: part.deflate() for key, part in objects.get_all_nested_objects(message).items()}
    return utils.inflate_object_from_contents(message.object_id, parts)


class WireGrid(Grid):
    """Encodes each message as a deployment does, has huge unordered node ids, and answers in reverse.

    silent: says which messages get no reply. `asked` and `heard` keep what the server sent and saw, by site.
    """

    def __init__(self, app, sites=SITES, *, silent=lambda site, message: False, named=True):
        ids = [2**63 + secrets.randbits(62) for _ in sites]
        self.app, self.silent, self.named = app, silent, named
        self.sites = dict(zip(ids, sites, strict=True))
        self.contexts = {
            node: Context(1, node, {"site": site, "partition-id": at, "num-partitions": len(ids)}, RecordDict(), {})
            for at, (node, site) in enumerate(self.sites.items())
        }
        self.asked, self.heard, self.timeouts = [], [], []
        self._lock = threading.Lock()

    run = property(lambda self: empty_run(1))
    set_run = create_message = push_messages = pull_messages = None

    def get_node_ids(self):
        return list(self.sites)

    def get_nodes(self):
        return [SimpleNamespace(node_id=node, name=site if self.named else "") for node, site in self.sites.items()]

    def send_and_receive(self, messages, *, timeout=None):
        assert isinstance(messages, list)  # a deployed Grid reads them twice
        with self._lock:
            self.timeouts += [timeout] * bool(messages)
            return [answer for message in messages[::-1] if (answer := self._deliver(message)) is not None]

    def _deliver(self, message):
        node, received = message.metadata.dst_node_id, encoded(message)
        for copy in (message, received):
            set_message_id(copy, f"message-{len(self.asked)}")
        self.asked.append((self.sites[node], message))
        if self.silent(self.sites[node], message):
            return None
        try:
            answer = self.app(received, self.contexts[node])
        except Exception as error:
            answer = Message(Error(2, f"{type(error)}:<'{error}'>"), reply_to=received)
        assert answer.metadata.message_type == message.metadata.message_type
        self.heard.append((self.sites[node], encoded(answer)))
        return encoded(answer)


def server_context():
    return Context(1, 1, {}, RecordDict(), {})
