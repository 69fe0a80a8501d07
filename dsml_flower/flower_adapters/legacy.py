"""Our two strategies for plain clients as strategies of Flower's legacy API. It only translates.

Each legacy hook turns its `Parameters` into an `ArrayRecord`, calls our strategy's hook, and turns the messages back.
A *proxy* is the legacy API's handle on one client.
"""

import copy
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Never

from flwr.app import ArrayRecord, ConfigRecord, Error, Message
from flwr.common import Code, EvaluateIns, FitIns, FitRes, Parameters, ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server import strategy as legacy
from flwr.server.workflow import SecAggPlusWorkflow
from flwr.serverapp.strategy import Result

from dsml_flower.engines.grid.client_errors import in_one_line
from dsml_flower.engines.grid.internals import Failure, called_from
from dsml_flower.engines.grid.nodes import registered_nodes
from dsml_flower.engines.grid.trip_grid import TripGrid
from dsml_flower.flower_adapters import privacy_wrappers, stock
from dsml_flower.flower_adapters.secagg_server import make_shares_odd
from dsml_flower.flower_adapters.stock_sgd import OneShotSGD
from dsml_flower.flower_adapters.stock_strategy import StockStrategy
from dsml_flower.flower_adapters.strategy import refuse_wrapper
from dsml_flower.methods.keywords import require_known
from dsml_flower.support.errors import InputError, RunError
from dsml_flower.support.log import log

Scalars = dict[str, Any]
_CLIENT_RAISED = Failure.RAISED.value
_TRIP_SECONDS = 3600
_MAX_THREADS = 64
_KEYWORDS = ("initial_parameters", "on_fit_config_fn", "on_evaluate_config_fn", "evaluate_fn")
_SILENCE = "Expected one Message but got: 0"  # What a proxy raises when its client does not reply.
_WRAPPERS = tuple(getattr(legacy, name) for name in legacy.__all__ if name.startswith(("DifferentialPrivacy", "DP")))


def as_legacy(
    strategy: StockStrategy,
    *,
    initial_parameters: Parameters | None = None,
    on_fit_config_fn: Callable[[int], Scalars] | None = None,
    on_evaluate_config_fn: Callable[[int], Scalars] | None = None,
    evaluate_fn: Callable[[int, list[Any], Scalars], tuple[float, Scalars] | None] | None = None,
    **others: Never,
) -> "_Adapter":
    """`DSVM` or `OneShotSGD` for `NumPyClient`s and `server_fn`. The keywords are those of the legacy `FedAvg`.

    `ServerConfig` sets the rounds. After each, `.result` holds what `start` would have returned.
    """
    require_known("as_legacy", others, _KEYWORDS)
    if isinstance(strategy, type):
        raise InputError(f"as_legacy takes a strategy, not its class. Write as_legacy({strategy.__name__}()).")
    if not isinstance(strategy, StockStrategy):
        raise InputError(f"as_legacy takes DSVM or OneShotSGD. {type(strategy).__name__} needs run_study.")
    if getattr(strategy, "secagg", None) is not None:
        raise InputError("With the legacy API, give the SecAggPlusWorkflow to DefaultWorkflow(fit_workflow=...).")
    if strategy.rounds != 1:
        log.warning("With the legacy API, ServerConfig(num_rounds=...) sets the rounds, and rounds= has no effect.")
    return _Adapter(copy.copy(strategy), initial_parameters, on_fit_config_fn, on_evaluate_config_fn, evaluate_fn)


class _Adapter(legacy.Strategy):
    """A legacy strategy that translates each hook's arguments, and calls the same hook of our strategy."""

    def __init__(
        self, inner: StockStrategy, initial: Any, fit_config: Any, evaluate_config: Any, evaluate_fn: Any
    ) -> None:
        self.result: Any = None  # until a round has ended; then of the type that the strategy's `start` returns
        self._inner = inner
        self._initial = initial
        self._evaluate_fn = evaluate_fn
        self._fit_config: Callable[[int], Scalars] = fit_config or (lambda _: {})
        self._evaluate_config: Callable[[int], Scalars] = evaluate_config or (lambda _: {})
        self._history = Result()

    def initialize_parameters(self, client_manager: Any) -> Parameters | None:
        self._history = Result()
        self.result = None
        # Flower would ask one client for the start, and wait a day for it.
        # Asking for the count makes Flower look for nodes at once; waiting alone would take its next 5 s.
        if self._initial is None:
            has_a_site = client_manager.num_available() or client_manager.wait_for(1, self._inner.wait)
            if not has_a_site:
                raise RunError(f"No site connected within {self._inner.wait:g} s. Start the sites, or raise wait.")
        return self._initial

    def configure_fit(self, server_round: int, parameters: Parameters, client_manager: Any) -> list[tuple[Any, FitIns]]:
        """Return each client's instruction for this round, as our strategy's `configure_train` makes it.

        The first round also checks any SecAgg+ workflow or privacy wrapper, and makes a grid of the clients.
        """
        if server_round == 1:
            self._check_privacy_tools(_to_record(parameters))
            self._grid = _ProxyGrid(client_manager)
        # The legacy loop never calls our strategy's `start`. Without this, it would take itself to be inside a wrapper.
        self._inner._begin(_TRIP_SECONDS, self._evaluate_config(server_round))
        config = ConfigRecord(self._fit_config(server_round))
        messages = self._inner.configure_train(server_round, _to_record(parameters), config, self._grid)
        self._instructions = self._instruct(FitIns, messages)
        # Flower's SecAgg+ workflow, if it is the caller, crashes the sites on an even number of shares.
        make_shares_odd(called_from(SecAggPlusWorkflow), len(self._instructions))
        return self._instructions

    def aggregate_fit(self, server_round: int, results: list[Any], failures: list[Any]) -> tuple[Parameters, Scalars]:
        if isinstance(self._inner, OneShotSGD) and called_from(*_WRAPPERS):  # they add to the config after us
            _, instruction = self._instructions[0]
            self._inner._clipping_norm = instruction.config.get(privacy_wrappers.CLIPPING_NORM)
        self._history.arrays, metrics = self._inner.aggregate_train(server_round, self._replies(results, failures))
        if metrics is not None:
            self._history.train_metrics_clientapp[server_round] = metrics
        self.result = self._inner._result(vars(self._history))
        return _to_parameters(self._history.arrays), dict(metrics or {})

    def configure_evaluate(self, server_round: int, parameters: Parameters, client_manager: Any) -> list[Any]:
        arrays = _to_record(parameters)
        config = ConfigRecord(self._evaluate_config(server_round))
        messages = self._inner.configure_evaluate(server_round, arrays, config, self._grid)
        if self.result is not None:
            self.result.arrays = arrays  # a wrapper may have added noise
        return self._instruct(EvaluateIns, messages)

    def aggregate_evaluate(self, server_round: int, results: list[Any], failures: list[Any]) -> tuple[Any, Scalars]:
        metrics = self._inner.aggregate_evaluate(server_round, self._replies(results, failures))
        if metrics is None:
            return None, {}
        self._history.evaluate_metrics_clientapp[server_round] = metrics
        return metrics.get("loss"), {name: value for name, value in metrics.items() if name != "loss"}

    def evaluate(self, server_round: int, parameters: Parameters) -> tuple[float, Scalars] | None:
        if self._evaluate_fn is None:
            return None
        scores = self._evaluate_fn(server_round, parameters_to_ndarrays(parameters), {})
        if scores is not None:
            loss, metrics = scores
            self._history.evaluate_metrics_serverapp[server_round] = stock.numbers_in({**metrics, "loss": loss})
        return scores

    def _check_privacy_tools(self, start: ArrayRecord) -> None:
        """Refuse SecAgg+ or a privacy wrapper where the strategy cannot honour it, and warn where it is in doubt."""
        masked = called_from(SecAggPlusWorkflow)
        noised = called_from(*_WRAPPERS)
        if not isinstance(self._inner, OneShotSGD):
            if masked or noised:
                refuse_wrapper(self._inner)
        elif masked and not self._inner.weighted:
            raise InputError(
                "Under DefaultWorkflow, SecAgg+ weights each site by its examples, whatever the strategy says. Leave "
                "out weighted=False; for a plain mean, have every client report the same count."
            )
        elif noised:
            for doubt in privacy_wrappers.doubts(start, self._inner.weighted):
                log.warning("%s", doubt)

    def _instruct(self, kind: Any, messages: Iterable[Message]) -> list[tuple[Any, Any]]:
        """Remember the messages as sent, and return them as the legacy pairs of a proxy and an instruction."""
        self._sent = {message.metadata.dst_node_id: message for message in messages}
        proxies = self._grid.proxies
        return [(proxies[node], _instruction(kind, message)) for node, message in self._sent.items()]

    def _replies(self, results: list[Any], failures: list[Any]) -> list[Message]:
        """Return the legacy results and failures as replies to the messages that were sent.

        The legacy loop does not say whose exception is whose, so the silent sites share them.
        """
        answers = {proxy.node_id: answer for proxy, answer in results}
        errors = []
        for failure in failures:
            if isinstance(failure, tuple):
                proxy, answer = failure
                answers[proxy.node_id] = answer
            elif isinstance(failure, BaseException):
                error = _as_error(failure)
                if error is not None:
                    errors.append(error)
        shared_error = _as_one_error(errors)
        return _replies((answers.get(node, shared_error), message) for node, message in self._sent.items())


class _ProxyGrid(TripGrid):
    """A Grid over the legacy proxies, for DSVM's vote: the legacy loop cannot send one client several instructions."""

    def __init__(self, client_manager: Any) -> None:
        super().__init__()
        self._manager = client_manager
        self.proxies: dict[int, Any] = {}  # kept after a node goes offline, so that it fails under its name

    def get_node_ids(self) -> list[int]:
        online = {proxy.node_id: proxy for proxy in list(self._manager.all().values())}
        self.proxies |= online
        return list(online)

    def get_nodes(self) -> Iterable[Any]:
        any_proxy = next(iter(self.proxies.values()), None)
        grid = getattr(any_proxy, "grid", None)
        return registered_nodes(grid)

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        def evaluate(message: Message) -> tuple[Any, Message]:
            proxy = self.proxies[message.metadata.dst_node_id]
            try:
                return proxy.evaluate(_instruction(EvaluateIns, message), timeout, None), message
            except Exception as error:
                return _as_error(error), message

        with ThreadPoolExecutor(_MAX_THREADS) as pool:
            return _replies(pool.map(evaluate, messages))


def _to_record(parameters: Parameters) -> ArrayRecord:
    return ArrayRecord(parameters_to_ndarrays(parameters))


def _to_parameters(arrays: ArrayRecord) -> Parameters:
    return ndarrays_to_parameters(arrays.to_numpy_ndarrays())


def _instruction(kind: Any, message: Message) -> Any:
    arrays, config = stock.read_instruction(message.content)
    return kind(_to_parameters(arrays), dict(config))


def _as_error(failure: BaseException) -> Error | None:
    """Return a client's exception as an `Error`, or None if it only means silence.

    A workflow wraps the client's `Error`, and a proxy only quotes it.
    """
    if failure.args and isinstance(failure.args[0], Error):
        return failure.args[0]
    return None if str(failure) == _SILENCE else Error(_CLIENT_RAISED, str(failure))


def _as_one_error(errors: list[Error]) -> Error | None:
    """Return an error that gives each distinct reason once, or None if there are no errors."""
    if not errors:
        return None
    reasons = dict.fromkeys(in_one_line(error.reason or "") for error in errors)
    if len(reasons) == 1:
        return errors[0]
    return Error(_CLIENT_RAISED, "; ".join(reasons))


def _replies(answers: Iterable[tuple[Any, Message]]) -> list[Message]:
    return [_reply(answer, message) for answer, message in answers if answer is not None]


def _reply(answer: Any, message: Message) -> Message:
    """Return a legacy `FitRes` or `EvaluateRes`, or an `Error`, as the reply to `message`."""
    if isinstance(answer, Error):
        return Message(answer, reply_to=message)
    if answer.status.code != Code.OK:
        return Message(Error(_CLIENT_RAISED, answer.status.message), reply_to=message)
    metrics = {**answer.metrics, stock.EXAMPLES: answer.num_examples}
    if isinstance(answer, FitRes):
        return Message(stock.answer(metrics, _to_record(answer.parameters)), reply_to=message)
    return Message(stock.answer(metrics | {"loss": answer.loss}), reply_to=message)
