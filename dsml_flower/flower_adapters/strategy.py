"""A method as a Flower `Strategy`, and a job's sites as the `Grid` that it is started on.

A *stock client* is a plain Flower client, which has its own `train` and `evaluate` and none of our handlers.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from typing import Any, NoReturn

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy

from dsml_flower.engines.grid.route import DIRECT, Route
from dsml_flower.engines.grid.trip_grid import TripGrid, with_ids
from dsml_flower.methods.base import Fit, Method
from dsml_flower.methods.catalogue import STRATEGIES
from dsml_flower.methods.svm.dsvm.report import Vote
from dsml_flower.models.predictors import Predictor
from dsml_flower.protocol.messages import Answer, Request
from dsml_flower.protocol.shared_trips import Trip
from dsml_flower.protocol.sites import Federation
from dsml_flower.protocol.wire import to_record
from dsml_flower.report.contents import Findings
from dsml_flower.support.errors import InputError
from dsml_flower.support.log import log
from dsml_flower.tables.schema import Schema

EvaluateFn = Callable[[int, ArrayRecord], MetricRecord | None]
_FOR_STOCK_CLIENTS = {
    "DSVM": "dsml_flower.flower_adapters.stock_dsvm",
    "OneShotSGD": "dsml_flower.flower_adapters.stock_sgd",
}


@dataclass(repr=False)
class SitesResult(Result):
    """Flower's `Result`, whose `arrays` are the model, with the sites that took part and those that were lost."""

    sites: list[str] = field(default_factory=list)
    absent: dict[str, str] = field(default_factory=dict)
    _fit: Fit | None = None  # In a study, what the method's `train` returned.


@dataclass(repr=False)
class DSVMResult(SitesResult):
    """`accuracy_matrix[i, j]` is the score of `sites[i]`'s model at `sites[j]`, or NaN. `winner` is a site's name."""

    accuracy_matrix: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    winner: str = ""


def result_of(predictor: Predictor, findings: Findings, sites: list[str]) -> SitesResult:
    """Return a fit as a Flower result, with DSVM's vote if the findings hold one."""
    arrays = to_record(predictor.to_arrays())
    vote = findings.section(Vote)
    if vote is None:
        return SitesResult(arrays=arrays, sites=sites)
    matrix = np.array(vote.accuracy_matrix, float)
    return DSVMResult(arrays=arrays, sites=sites, accuracy_matrix=matrix, winner=vote.winner)


class StudyGrid(TripGrid):
    """One job's sites as a Grid, for a strategy or a wrapper that sends its own messages."""

    def __init__(self, sites: Federation) -> None:
        super().__init__()
        self.sites = sites
        self._names = {member.node: site for site, member in sites.members.items()}

    def get_node_ids(self) -> list[int]:
        return list(self._names)

    def messages(self, request: Request, config: Mapping[str, Any]) -> list[Message]:
        """The first half of `sites.ask`, for a strategy that is driven through Flower's hooks."""
        contents = self.sites.encode(dict.fromkeys(self.sites.names, request), config)
        return [Message(contents[site], node, request.message_type) for node, site in self._names.items()]

    def answers(self, request: Request[Answer], replies: Iterable[Message]) -> dict[str, Answer]:
        """The second half of `sites.ask`: return each site's decoded answer, by its name."""
        contents = {self._names[reply.metadata.src_node_id]: reply.content for reply in replies}
        return self.sites.decode(dict.fromkeys(self.sites.names, request), contents)

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        """Make one of the study's trips. It has the study's timeout, and raises if a site fails."""
        sent = {self._names[message.metadata.dst_node_id]: message for message in with_ids(messages)}
        if not sent:
            return []
        contents = {site: message.content for site, message in sent.items()}
        message_type = next(iter(sent.values())).metadata.message_type
        replies = self.sites.exchange(Trip(contents, message_type, "training at each site"))
        return [Message(replies[site], reply_to=message) for site, message in sent.items()]


class FlowerStrategy(Method, Strategy):
    """Makes a method a Flower strategy. A study calls `train`, and `start` only if a subclass has overridden it."""

    def start(
        self,
        grid: Grid,
        initial_arrays: ArrayRecord | None = None,
        num_rounds: int | None = None,
        timeout: float = 3600,
        train_config: ConfigRecord | None = None,
        evaluate_config: ConfigRecord | None = None,
        evaluate_fn: EvaluateFn | None = None,
    ) -> SitesResult:
        """Run the whole method. `num_rounds` defaults to the strategy's own `rounds`."""
        if not isinstance(grid, StudyGrid):
            raise InputError(
                f"{type(self).__name__} needs agreed columns and our handlers at the sites. Call "
                "run_study(grid, strategy, label=...) in the ServerApp, and add_handlers on the ClientApp."
            )
        rounds = self._rounds(num_rounds)
        method = self.having(rounds=rounds) if num_rounds is not None and hasattr(self, "rounds") else self
        fit = method.train(grid.sites)
        result = self.result_of(fit.predictor, fit, grid.sites.names)
        result._fit = fit
        metrics = evaluate_fn(rounds, result.arrays) if evaluate_fn is not None else None
        if metrics is not None:
            result.evaluate_metrics_serverapp[rounds] = metrics
        return result

    def result_of(self, predictor: Predictor, findings: Findings, sites: list[str]) -> SitesResult:
        return result_of(predictor, findings, sites)

    def _rounds(self, num_rounds: int | None) -> int:
        if num_rounds is not None and num_rounds < 1:
            raise InputError(f"num_rounds must be 1 or more, not {num_rounds}.")
        return num_rounds or getattr(self, "rounds", 1)

    def route(self) -> Route:
        """Return the way that its messages must take to the sites."""
        return DIRECT

    def summary(self) -> None:
        log.info("\t└──> %r", self)

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Refuse. Only a wrapper calls this hook, and a method that can run under one overrides it."""
        refuse_wrapper(self)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        refuse_wrapper(self)

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        return []

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> MetricRecord | None:
        return None


def refuse_wrapper(method: Method) -> NoReturn:
    raise InputError(
        f"{type(method).__name__} cannot run under Flower's differential-privacy wrappers or SecAgg+. They protect "
        "an average of weights, and this method needs more than that from each site. Use OneShotSGD() with its "
        "plain average, or call this strategy's own start()."
    )


@cache
def strategy_class(name: str) -> Any:
    """Return the class that `dsml_flower.strategies` exports for a method: the method, as a Flower strategy."""
    entry = STRATEGIES[name]
    if entry.class_name in _FOR_STOCK_CLIENTS:
        return getattr(import_module(_FOR_STOCK_CLIENTS[entry.class_name]), entry.class_name)
    method_class = entry.method_class()
    attributes = {"__module__": "dsml_flower.strategies", "__doc__": method_class.__doc__}
    return type(entry.class_name, (method_class, FlowerStrategy), attributes)


def zero_start(schema: Schema) -> ArrayRecord:
    """Return a linear model of all zeros, with a coefficient for each column of the design and an intercept."""
    return to_record({"coef": np.zeros((schema.outcome.n_linear_predictors, schema.design.width + 1))})
