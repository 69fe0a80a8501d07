"""A method as a Flower `Strategy`, and a job's sites as the `Grid` that it is started on."""

import copy
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from typing import Any, NoReturn

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy

from dsml_flower.engines.grid.trip_grid import TripGrid, with_ids
from dsml_flower.methods.base import Fit, Method
from dsml_flower.methods.catalogue import server_half
from dsml_flower.models.predictors import Predictor, predictor_from
from dsml_flower.protocol.messages import Answer, Request
from dsml_flower.protocol.shared_trips import Trip
from dsml_flower.protocol.sites import Federation
from dsml_flower.protocol.wire import from_record, to_record
from dsml_flower.report.contents import Findings
from dsml_flower.support.errors import InputError, RunError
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
    _findings: Findings = field(default_factory=Findings)


@dataclass(repr=False)
class DSVMResult(SitesResult):
    """`accuracy_matrix[i, j]` is the score of `sites[i]`'s model at `sites[j]`, or NaN. `winner` is a site's name."""

    accuracy_matrix: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    winner: str = ""


def result_of(predictor: Predictor, findings: Findings, sites: list[str]) -> SitesResult:
    common: dict[str, Any] = {"arrays": to_record(predictor.to_arrays()), "sites": sites, "_findings": findings}
    if (vote := findings.vote) is None:
        return SitesResult(**common)
    return DSVMResult(**common, accuracy_matrix=np.array(vote.accuracy_matrix, float), winner=vote.winner)


class StudyGrid(TripGrid):
    def __init__(self, sites: Federation, nodes: Mapping[str, int]) -> None:
        super().__init__()
        self.sites, self._names = sites, {nodes[site]: site for site in sites.names}

    def get_node_ids(self) -> list[int]:
        return list(self._names)

    def messages(self, request: Request, config: Mapping[str, Any]) -> list[Message]:
        """The first half of `sites.ask`, for a strategy that is driven through Flower's hooks."""
        contents = self.sites.encode(dict.fromkeys(self.sites.names, request), config)
        return [Message(contents[site], node, request.message_type) for node, site in self._names.items()]

    def answers(self, request: Request[Answer], replies: Iterable[Message]) -> dict[str, Answer]:
        contents = {self._names[reply.metadata.src_node_id]: reply.content for reply in replies}
        return self.sites.decode(dict.fromkeys(self.sites.names, request), contents)

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        if not (sent := {self._names[message.metadata.dst_node_id]: message for message in with_ids(messages)}):
            return []
        contents, action = (
            {site: one.content for site, one in sent.items()},
            next(iter(sent.values())).metadata.message_type,
        )
        replies = self.sites.exchange(Trip(contents, action, "training at each site"))
        return [Message(replies[site], reply_to=message) for site, message in sent.items()]


class FlowerStrategy(Method, Strategy):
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
        method, rounds = self if num_rounds is None else copy.copy(self), self._rounds(num_rounds)
        vars(method).update({"rounds": rounds} if hasattr(self, "rounds") else {})
        fit = method.train(grid.sites)
        result = result_of(fit.predictor, fit, grid.sites.names)
        if evaluate_fn is not None and (metrics := evaluate_fn(rounds, result.arrays)) is not None:
            result.evaluate_metrics_serverapp[rounds] = metrics
        return result

    def _rounds(self, num_rounds: int | None) -> int:
        if num_rounds is not None and num_rounds < 1:
            raise InputError(f"num_rounds must be 1 or more, not {num_rounds}.")
        return num_rounds or getattr(self, "rounds", 1)

    def _masked(self, grid: Grid) -> Grid:
        """The grid that its messages should take."""
        return grid

    def summary(self) -> None:
        log.info("\t└──> %r", self)

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self._refuse_wrapper()

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        self._refuse_wrapper()

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        return []

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> MetricRecord | None:
        return None

    def _refuse_wrapper(self) -> NoReturn:
        raise InputError(
            f"{type(self).__name__} cannot run under Flower's differential-privacy wrappers or SecAgg+. They protect "
            "an average of weights, and this method needs more than that from each site. Use OneShotSGD() with its "
            "plain average, or call this strategy's own start()."
        )


def strategy_class(name: str, case: str | None = None) -> Any:
    """The class that `dsml_flower.strategies` exports for a method, or for one of its cases."""
    return _made_once(str(name), case)  # a cache tells a default's subclass of str from str


@cache
def _made_once(name: str, case: str | None) -> Any:
    method = server_half(name, case)
    if method.__name__ in _FOR_STOCK_CLIENTS:
        return getattr(import_module(_FOR_STOCK_CLIENTS[method.__name__]), method.__name__)
    about = {"__module__": "dsml_flower.strategies", "__doc__": method.__doc__}
    return type(method.__name__, (method, strategy_class(name) if case else FlowerStrategy), about)


def innermost(strategy: Any) -> Method:
    """Our strategy, under any of Flower's wrappers."""
    while not isinstance(strategy, Method):
        if isinstance(strategy, type):
            raise InputError(f"A study needs a strategy, not its class. Write {strategy.__name__}().")
        if not hasattr(strategy, "strategy"):
            raise InputError(f"A study needs a strategy from dsml_flower.strategies, such as DSVM(), not {strategy!r}.")
        strategy = strategy.strategy
    return strategy


def masked(strategy: Any, grid: Grid) -> Grid:
    ours = innermost(strategy)
    return ours._masked(grid) if isinstance(ours, FlowerStrategy) else grid


def train(strategy: Any, grid: StudyGrid) -> tuple[Predictor, Findings, Result]:
    """Run a bare method, one of our strategies, or that under Flower's wrappers."""
    ours, schema = innermost(strategy), grid.sites.schema
    if not isinstance(ours, FlowerStrategy):
        if strategy is not ours:
            FlowerStrategy._refuse_wrapper(ours)  # type: ignore[arg-type]
        if not isinstance(fit := ours.train(grid.sites), Fit):
            raise InputError(f"{ours._name}.train must return Fit(predictor), not {type(fit).__name__}.")
        if own := {name: value for name, value in ours.get_params().items() if name not in Method().get_params()}:
            fit.notes.append(f"The settings of {ours._name} were {own}. Repeat the run from Python.")
        result = result_of(fit.predictor, fit, grid.sites.names)
    elif strategy is ours:
        result = ours.start(grid)
    else:
        result = strategy.start(grid, zero_start(schema), num_rounds=ours._rounds(None))
    if not result.arrays:
        raise RunError("Flower's wrapper dropped the round, so there is no model. Its log line above gives the reason.")
    return predictor_from(from_record(result.arrays), schema), getattr(result, "_findings", Findings()), result


def zero_start(schema: Schema) -> ArrayRecord:
    return to_record({"coef": np.zeros((schema.outcome.functions, schema.design.width + 1))})
