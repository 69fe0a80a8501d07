"""Flower's hooks for clients that answer only plain `train` and `evaluate`, and whose models are opaque arrays.

A *stock client* is a plain Flower client, with none of our handlers.
A strategy is *wrapped* if something other than our own `start` or `as_legacy` calls its hooks, as Flower's
differential-privacy wrappers do. To *lose* a site is to go on without it, which `min_sites` must allow.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, TypeVar

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from dsml_flower.engines.grid.internals import Failure
from dsml_flower.engines.grid.nodes import collect, wait_for_nodes
from dsml_flower.flower_adapters import stock
from dsml_flower.flower_adapters.strategy import EvaluateFn, FlowerStrategy, SitesResult, StudyGrid
from dsml_flower.protocol.roster import Roster, SitesFailed
from dsml_flower.support.errors import InputError, RunError
from dsml_flower.support.log import log

Value = TypeVar("Value")
_NO_HANDLER = ("No evaluate function registered", "does not implement `evaluate`")  # in each of Flower's APIs


@dataclass(kw_only=True, eq=False)
class StockStrategy(FlowerStrategy):
    """The base of the strategies for stock clients. A subclass makes one model of the sites' models, in `_combine`."""

    if TYPE_CHECKING:  # Each subclass declares this field in its own way.
        rounds: int = 1

    _for_our_clients: ClassVar[tuple[str, ...]] = ()  # settings that a stock client never sees
    _when_repeated: ClassVar[str]  # what the method becomes with more than one round

    def _run_hooks(
        self,
        grid: Grid,
        initial_arrays: ArrayRecord | None,
        num_rounds: int | None,
        timeout: float,
        train_config: ConfigRecord | None,
        evaluate_config: ConfigRecord | None,
        evaluate_fn: EvaluateFn | None,
    ) -> dict[str, Any]:
        """Run Flower's own loop over our hooks, and return the fields of its result."""
        if not isinstance(initial_arrays, ArrayRecord | None):
            raise InputError("start takes the model as an ArrayRecord, such as ArrayRecord(list_of_arrays).")
        self._begin(timeout, evaluate_config or {})
        self._knows_rounds = True
        try:
            arrays = initial_arrays or ArrayRecord()
            rounds = self._rounds(num_rounds)
            if rounds > 1 and not isinstance(grid, StudyGrid):
                self._say_repeated(f"{rounds} rounds", meant=rounds == self.rounds)
            return vars(Strategy.start(self, grid, arrays, rounds, timeout, train_config, evaluate_config, evaluate_fn))
        finally:
            self._unwrapped = False
            self._knows_rounds = False

    def _begin(self, timeout: float | None, evaluate_config: Mapping[str, Any]) -> None:
        """Mark a run as driven by us. A wrapper calls the hooks and never `start`, so it does not come this way."""
        self._unwrapped = True
        self._timeout = timeout
        self._evaluate_config = evaluate_config

    @property
    def _wrapped(self) -> bool:
        return not getattr(self, "_unwrapped", False)

    def _result(self, fields: dict[str, Any]) -> SitesResult:
        return SitesResult(**fields, sites=self._combined_sites, absent=self._roster.absent)

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        if server_round == 1 or not hasattr(self, "_roster"):
            self._roster = self._gather(grid)
        # A wrapper or the legacy server counts the rounds itself, so only a second round shows that there are several.
        if server_round == 2 and not getattr(self, "_knows_rounds", False):
            self._say_repeated("more than one round", meant=self.rounds > 1)
        self._start_arrays = arrays
        self._combined_round = 0  # This stays 0 until the round has given a model.
        self._combined_sites: list[str] = []
        return self._to_all("train", stock.instruction(arrays, config, server_round), server_round)

    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> tuple[ArrayRecord, MetricRecord | None]:
        models = self._by_site(replies, self._read_trained)
        arrays = self._combine(models, server_round)
        self._combined_round = server_round
        self._combined_sites = list(self._roster.nodes)
        return arrays, stock.mean_metrics([models[site].metrics for site in self._roster.nodes])

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        if self._combined_round != server_round:  # Flower would go on, and end with no model or an old one
            raise RunError(
                f"Round {server_round} gave no model: Flower's privacy wrapper or SecAgg+ dropped it, as they do when "
                "sites fail. See Flower's log above, and the sites' own logs."
            )
        return self._to_all("evaluate", stock.instruction(arrays, config, server_round), server_round)

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> MetricRecord | None:
        replies = list(replies)
        if len(replies) == len(self._sent) and all(map(cannot_evaluate, replies)):
            log.warning("No site evaluated the model: there is no handler, or a mod such as LocalDpMod is app-wide.")
            return None
        return stock.mean_metrics(list(self._by_site(replies, stock.read_metrics).values()))

    def _read_trained(self, content: RecordDict) -> stock.Trained:
        return stock.read_trained(content)

    def _combine(self, models: dict[str, stock.Trained], server_round: int) -> ArrayRecord:
        raise NotImplementedError

    def _say_repeated(self, rounds: str, *, meant: bool) -> None:
        """Say what the method becomes with several rounds, as a warning unless the user meant it.

        A project that came from FedAvg still has its `num_rounds`. Whoever sets `rounds` has chosen to repeat.
        """
        said = f"With {rounds}, {self._when_repeated}"
        if meant:
            log.info("%s", said)
        else:
            log.warning("%s For the published method, set num_rounds=1.", said)

    def _unused_by_stock_clients(self) -> list[str]:
        """Return the names of the settings that were given, and that only our own handlers would heed."""
        return self._changed([*self._for_our_clients, "class_weight", "scaling", "probability", "threshold"])

    def _gather(self, grid: Grid) -> Roster:
        """Check the settings, wait for the sites, and return their roster."""
        if self._wrapped and self.rounds != 1:
            log.warning("Under a wrapper, num_rounds in its start() sets the rounds, and rounds= has no effect.")
        if len(self.candidates()) > 1:
            raise InputError("A list of settings is chosen from in a study. Use add_handlers and run_study.")
        ignored = self._unused_by_stock_clients()
        if ignored:
            log.warning("Your clients train in their own way and ignore %s. Use train_config.", ", ".join(ignored))
        expected = self.expected_sites
        roster = Roster(wait_for_nodes(grid, expected, self.wait, self.min_sites), self.min_sites)
        if expected is not None and not isinstance(expected, int):
            roster.check_names(expected, among=roster.nodes)
        roster.require_present(expected, self.wait)
        return roster

    def _to_all(self, message_type: str, content: RecordDict, server_round: int) -> list[Message]:
        nodes = self._roster.nodes.values()
        self._sent = [Message(content, node, message_type, group_id=str(server_round)) for node in nodes]
        return self._sent

    def _by_site(self, replies: Iterable[Message], read: Callable[[RecordDict], Value]) -> dict[str, Value]:
        """Return what `read` makes of each site's reply. The sites that gave nothing usable are lost."""
        sites = [self._roster.names[message.metadata.dst_node_id] for message in self._sent]
        values, failure = collect(self._roster, self._sent, replies, read)
        self._lose(failure)
        return {sites[position]: value for position, value in values.items()}

    def _lose(self, failure: SitesFailed | None) -> None:
        """Go on without the failed sites, if any, or raise if too few would remain."""
        if failure is not None:
            self._roster.lose(failure)

    def initialize_parameters(self, client_manager: Any) -> NoReturn:
        """Refuse Flower's legacy server, whose first call this is."""
        raise InputError(f"The legacy API needs the adapter: strategy=as_legacy({type(self).__name__}(...)).")

    def __getstate__(self) -> dict[str, Any]:
        return self.get_params()  # a copy starts afresh, and a run's grid cannot be copied


def cannot_evaluate(reply: Message) -> bool:
    """Return whether the ClientApp is built without `evaluate`, so that nothing went wrong at the site."""
    if not reply.has_error():
        return False
    return reply.error.code == Failure.MOD_REFUSED or any(words in (reply.error.reason or "") for words in _NO_HANDLER)
