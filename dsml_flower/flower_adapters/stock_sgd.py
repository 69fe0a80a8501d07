"""One-shot SGD in Flower's hooks: for stock clients, and for Flower's wrappers, which call nothing else.

A *stock client* is a plain Flower client, with none of our handlers.
The hooks serve two cases: `_study` is the study's grid if they run in a study, and None over stock clients.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid

from dsml_flower.engines.grid.route import DIRECT, Route
from dsml_flower.flower_adapters import privacy_wrappers, stock
from dsml_flower.flower_adapters.averaging import average, misfits
from dsml_flower.flower_adapters.secagg_server import MaskedGrid
from dsml_flower.flower_adapters.secagg_site import secure_average_mod
from dsml_flower.flower_adapters.stock_strategy import StockStrategy
from dsml_flower.flower_adapters.strategy import EvaluateFn, SitesResult, StudyGrid, refuse_wrapper, zero_start
from dsml_flower.methods.needs import Needs
from dsml_flower.methods.sgd import server
from dsml_flower.models.predictors import Predictor
from dsml_flower.protocol.roster import SitesFailed
from dsml_flower.protocol.sites import added
from dsml_flower.protocol.wire import from_record, to_record
from dsml_flower.report.contents import Findings
from dsml_flower.support.errors import InputError
from dsml_flower.support.log import log
from dsml_flower.support.serialisation.arrays import checked

_HOOKS = ("configure_train", "aggregate_train")


@dataclass(kw_only=True, eq=False)
class OneShotSGD(StockStrategy, server.OneShotSGD):
    """One common start, SGD at each site, one average: in a study, over your own clients, or under a wrapper.

    secagg: a Flower `SecAggPlusWorkflow`, under which each site's model arrives masked, though with masks of only
        32 bits of secret each. Clients need `secure_average_mod`.
    """

    secagg: Any = None

    _for_our_clients = ("learning_rate", "epochs", "l2", "seed")
    _when_repeated = server.WHEN_REPEATED

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.secagg is None or callable(self.secagg)):
            raise InputError(f"secagg must be a SecAggPlusWorkflow from flwr.server.workflow, not {self.secagg!r}.")
        if self.secagg is not None and self.merge == "curvature":
            raise InputError(
                "SecAgg+ covers the average only: its fixed range would clip a Hessian. Use merge='average'."
            )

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
        """Train over stock clients or in a study. A study uses the hooks only if a subclass has changed them."""
        arguments = (num_rounds, timeout, train_config, evaluate_config, evaluate_fn)
        if not isinstance(grid, StudyGrid):
            return self._result(self._run_hooks(self.route().wrap(grid), initial_arrays, *arguments))
        if all(getattr(type(self), hook) is getattr(OneShotSGD, hook) for hook in _HOOKS):
            return super().start(grid, initial_arrays, *arguments)
        if grid.sites.header.peers:
            raise InputError(
                "A strategy's own configure_train and aggregate_train see each site's reply, so it cannot be masked."
            )
        fields = self._run_hooks(grid, initial_arrays or zero_start(grid.sites.schema), *arguments)
        return SitesResult(**fields, sites=grid.sites.names)

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        """Return a round's messages: plain `train` for stock clients, and our own request in a study."""
        if self._wrapped and self.secagg is not None:
            raise InputError("A wrapper would bypass secagg=, and needs each site's model. Use one or the other.")
        if self._wrapped and server_round == 1:
            for doubt in privacy_wrappers.doubts(arrays, self.weighted):
                log.warning("%s", doubt)
        self._start_arrays = arrays
        self._clipping_norm: Any = config.get(privacy_wrappers.CLIPPING_NORM) if self._wrapped else None
        self._study = grid if isinstance(grid, StudyGrid) else None
        if self._study is None:
            if self.merge == "curvature":
                raise InputError("merge='curvature' needs our handlers at the sites: use add_handlers and run_study.")
            return super().configure_train(server_round, arrays, config, grid)
        if self.merge == "curvature" and self._wrapped:
            refuse_wrapper(self)
        sites = self._study.sites
        coef = checked(from_record(arrays), "coef", (sites.outcome.n_linear_predictors, sites.design.width + 1))
        self._request = self.request(sites, coef, server_round)
        return self._study.messages(self._request, config)

    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> tuple[ArrayRecord, MetricRecord | None]:
        if self._study is None:
            return super().aggregate_train(server_round, replies)
        answers = self._study.answers(self._request, replies)
        is_average = self.merge == "average"
        models = {}
        if is_average:
            models = {site: to_record({"coef": answer.coef}) for site, answer in answers.items()}
        causes = self._unclipped(models)
        if causes:
            raise SitesFailed(causes)
        total = added(answers.values(), self.weighted and is_average)
        return to_record({"coef": self.merged(self._study.sites, total)}), None

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        """Ask stock clients to evaluate. A study delivers and validates the model itself."""
        return super().configure_evaluate(server_round, arrays, config, grid) if self._study is None else []

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> MetricRecord | None:
        return super().aggregate_evaluate(server_round, replies) if self._study is None else None

    def _read_trained(self, content: RecordDict) -> stock.Trained:
        trained = stock.read_trained(content)
        if self.weighted:
            stock.metric(trained.metrics, stock.EXAMPLES, ". Send it, or use OneShotSGD(weighted=False)")
        return trained

    def _combine(self, models: dict[str, stock.Trained], server_round: int) -> ArrayRecord:
        """Return the average of the models, without the sites whose arrays do not fit or were not clipped."""
        causes = misfits({site: model.arrays for site, model in models.items()}, self._start_arrays)
        if causes:
            self._lose(SitesFailed(causes))
        causes = self._unclipped({site: models[site].arrays for site in self._roster.nodes})
        if causes:
            self._lose(SitesFailed(causes))
        usable = [models[site] for site in self._roster.nodes]
        weights = [stock.metric(model.metrics, stock.EXAMPLES) if self.weighted else 1 for model in usable]
        return average([model.arrays for model in usable], weights)

    def _unclipped(self, models: dict[str, ArrayRecord]) -> dict[str, str]:
        if self._clipping_norm is None:
            return {}
        return privacy_wrappers.unclipped(models, self._start_arrays, self._clipping_norm)

    def needs(self) -> Needs:
        return replace(super().needs(), is_protected_by_flower=self.secagg is not None)

    def route(self) -> Route:
        if self.secagg is None:
            return DIRECT
        return Route(lambda grid: MaskedGrid(grid, self.secagg, self.weighted), (secure_average_mod,))

    def result_of(self, predictor: Predictor, findings: Findings, sites: list[str]) -> SitesResult:
        result = super().result_of(predictor, findings, sites)
        del result.arrays["kind"]  # As from the hooks, the result has just the one array that was averaged.
        return result
