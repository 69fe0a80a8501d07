"""DSVM for clients that answer only plain `train` and `evaluate`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, RecordDict
from flwr.serverapp import Grid

from dsml_flower.engines.grid.internals import LOCAL_DP_REFUSAL
from dsml_flower.engines.grid.nodes import collect, pair_up
from dsml_flower.flower_adapters import local_noise, stock
from dsml_flower.flower_adapters.stock_strategy import StockStrategy, cannot_evaluate
from dsml_flower.flower_adapters.strategy import DSVMResult, EvaluateFn, StudyGrid
from dsml_flower.methods.svm.dsvm import server
from dsml_flower.methods.svm.dsvm.voting import count_votes, over_all_rows, scoring_plan
from dsml_flower.protocol.roster import SitesFailed, unusable
from dsml_flower.support.errors import InputError, RunError
from dsml_flower.support.log import log
from dsml_flower.support.text import listed, quoted

_LOWER_IS_BETTER = ("loss", "error", "mse", "mae", "perplexity", "entropy", "nll")
_TRIAL_SECONDS = 120.0


@dataclass(kw_only=True, eq=False)
class DSVM(StockStrategy, server.DSVM):
    """DSVM, in a study or over your own clients. A study's models are SVMs, whose support vectors are training rows.

    metric, higher_is_better, rounds: for stock clients. A metric named like a loss or an error is minimised, and
        each further round starts from the winner.
    """

    metric: str = "accuracy"
    higher_is_better: bool | None = None

    _for_our_clients = ("C", "kernel", "gamma", "degree", "coef0")
    _for_stock_clients = ("metric", "higher_is_better", "rounds")
    _when_repeated = "DSVM trains and votes again in each, starting from the last winner."

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (isinstance(self.metric, str) and self.metric):
            raise InputError(f"metric must be the name of a metric that 'evaluate' returns, not {self.metric!r}.")

    def start(
        self,
        grid: Grid,
        initial_arrays: ArrayRecord | None = None,
        num_rounds: int | None = None,
        timeout: float = 3600,
        train_config: ConfigRecord | None = None,
        evaluate_config: ConfigRecord | None = None,
        evaluate_fn: EvaluateFn | None = None,
    ) -> DSVMResult:
        arguments = (initial_arrays, num_rounds, timeout, train_config, evaluate_config, evaluate_fn)
        if isinstance(grid, StudyGrid):
            if self.metric != "accuracy" or self.higher_is_better is False:
                raise InputError("In a study DSVM votes on accuracy; metric= is for stock clients. Leave it out.")
            return cast(DSVMResult, super().start(grid, *arguments))
        return self._result(self._run_hooks(local_noise.NoiseRefusingGrid(grid), *arguments))

    def unused_settings(self) -> list[str]:
        once = (
            f"In a study DSVM has one round, so rounds={self.rounds} has no effect: an SVM cannot start from the "
            "winner. Leave it out; cascade-svm and landmark-svm do gain from rounds."
        )
        return [once] * (self.rounds != 1) + super().unused_settings()

    def _unused_by_stock_clients(self) -> list[str]:
        return super()._unused_by_stock_clients() + self._changed(["seed"] if self.score_sites is None else [])

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        if self._wrapped:
            self._refuse_wrapper()
        if self.row_free:
            raise InputError(
                "row_free needs our handlers at the sites: use add_handlers and run_study. Your own clients' models "
                "would go to every site as they are."
            )
        self._grid = grid
        if server_round == 1:
            self._guesses: dict[str, float] = {}  # by site, the score of a start that has learnt nothing
        messages = super().configure_train(server_round, arrays, config, grid)
        self._require_two()
        # Most clients fail on an empty model, and the default is too often right to be worth their traceback.
        if server_round == 1 and (arrays or self._changed(["metric"])):
            self._try_metric(arrays)
            self._require_two()
            self._sent = messages = [one for one in messages if one.metadata.dst_node_id in self._roster.names]
        return messages

    def _try_metric(self, start: ArrayRecord) -> None:
        """Have the start evaluated, so that a wrong name costs no training. A client need not be able to score it."""
        log.info("Looking for the metric %s in the sites' evaluation of the start", quoted(self.metric))
        content, nodes = stock.instruction(start, self._evaluate_config, 1), self._roster.nodes
        sent = [Message(content, node, "evaluate", group_id="1-start") for node in nodes.values()]
        replies = list(self._grid.send_and_receive(sent, timeout=min(self._timeout or np.inf, _TRIAL_SECONDS)))
        _require_evaluate(replies)
        causes, scores = {}, {}
        for site, reply in zip(nodes, pair_up(sent, replies), strict=True):
            try:
                if reply is not None and reply.has_content() and stock.holds_scores(reply.content):
                    scores[site] = self._score(reply.content)
            except ValueError as error:
                causes[site] = unusable(error)
        self._lose(SitesFailed(causes) if causes else None)
        if start and not any(array.numpy().any() for array in start.values()):
            self._guesses = scores

    def _combine(self, models: dict[str, stock.Trained], server_round: int) -> ArrayRecord:
        names, nodes = list(models), self._roster.nodes
        self._require_two()
        plan = scoring_plan(len(names), self.score_sites, self.seed)
        cells = [(model, site) for site, chosen in enumerate(plan) for model in chosen]
        contents = [stock.instruction(models[name].arrays, self._evaluate_config, server_round) for name in names]
        sent = [Message(contents[m], nodes[names[s]], "evaluate", group_id=f"{server_round}-{m}") for m, s in cells]
        replies = list(self._grid.send_and_receive(sent, timeout=self._timeout))
        _require_evaluate(replies)
        scores, failure = collect(self._roster, sent, replies, self._score)
        self._lose(failure)
        higher = self._maximises()
        matrix, causes = np.full((len(names), len(names)), np.nan), {}
        for at, score in scores.items():
            model, site = cells[at]
            matrix[model, site] = score
            # An infinite loss is the model's fault, and only puts it last.
            if not (score if higher else -score) < np.inf and names[site] not in self._roster.absent:
                causes[names[site]] = (
                    f"its {quoted(self.metric)} for the model of {quoted(names[model])} is NaN or infinite."
                )
        self._lose(SitesFailed(causes) if causes else None)
        self._require_two()
        staying = [at for at, name in enumerate(names) if name not in self._roster.absent]
        names, matrix = [names[at] for at in staying], matrix[np.ix_(staying, staying)]
        rows: Sequence[Any] = [models[name].metrics.get(stock.EXAMPLES, 0) for name in names]
        winner = names[self._elect({name: models[name] for name in names}, matrix, rows, server_round)]
        best = "highest" if higher else "lowest"
        log.info("The model of site %s won the vote for the %s %s", quoted(winner), best, quoted(self.metric))
        self._vote: dict[str, Any] = {"sites": names, "accuracy_matrix": matrix, "winner": winner}
        return models[winner].arrays

    def _elect(
        self, models: dict[str, stock.Trained], matrix: np.ndarray, rows: Sequence[float], server_round: int
    ) -> int:
        """A site scores its own model only where that can change the outcome, since it costs a trip."""
        names, sign = list(models), 1 if self._maximises() else -1
        scores = sign * matrix
        ballot = count_votes(scores, True, rows)
        guesses = sign * np.array([self._guesses.get(name, np.nan) for name in names])

        def below_guessing(model: int, at_home: float = np.nan) -> bool:
            compared = ~np.isnan(scores[model]) & np.isfinite(guesses)
            guess_at_home = np.nan if np.isnan(at_home) else guesses[model]
            ours = over_all_rows(np.where(compared, scores[model], np.nan), model, at_home, rows)
            return ours < over_all_rows(np.where(compared, guesses, np.nan), model, guess_at_home, rows)

        if len(ballot.leaders) == 1 and not below_guessing(ballot.winner):
            return ballot.winner
        leaders = {names[model]: models[names[model]] for model in ballot.leaders}
        at_home = dict(zip(ballot.leaders, sign * self._scores_at_home(leaders, server_round), strict=True))
        winner = max(
            ballot.leaders, key=lambda model: (over_all_rows(scores[model], model, at_home[model], rows), rows[model])
        )
        if below_guessing(winner) and below_guessing(winner, at_home[winner]):
            raise RunError(
                f"DSVM's winner, the model of site {quoted(names[winner])}, does worse than guessing: at the other "
                f"sites and over all rows, the start of all zeros has the better {quoted(self.metric)}. The sites may "
                "be too unlike for one site's model to serve all. OneShotSGD and FedAvg learn from every site."
            )
        return winner

    def _scores_at_home(self, models: dict[str, stock.Trained], server_round: int) -> np.ndarray:
        """NaN for a site that gives none: the vote can do without, and the last `evaluate` will find a lost site."""
        sent = [
            Message(
                stock.instruction(model.arrays, self._evaluate_config, server_round),
                self._roster.nodes[site],
                "evaluate",
                group_id=f"{server_round}-home",
            )
            for site, model in models.items()
        ]
        replies = self._grid.send_and_receive(sent, timeout=self._timeout)
        scores, _ = collect(self._roster, sent, replies, self._score)
        found = np.array([scores.get(at, np.nan) for at in range(len(sent))])
        return np.where(np.isfinite(found), found, np.nan)

    def _require_two(self) -> None:
        if len(self._roster.names) < 2:
            raise RunError(f"DSVM needs at least two sites, and there is only {listed(self._roster.nodes)}.")

    def _score(self, content: RecordDict) -> float:
        return stock.number(stock.read_metrics(content), self.metric, ". Name one with DSVM(metric=...)")

    def _maximises(self) -> bool:
        if self.higher_is_better is not None:
            return self.higher_is_better
        name = self.metric.lower()
        return name.startswith("neg_") or not any(word in name for word in _LOWER_IS_BETTER)

    def _result(self, found: dict[str, Any]) -> DSVMResult:
        return DSVMResult(**found, **self._vote, absent=self._roster.absent)


class MeasuredDSVM(DSVM):
    """For a search or an experiment, which wants a poor winner's score: it is delivered, with a warning."""

    _refuses_a_guess = False


def _require_evaluate(replies: list[Message]) -> None:
    if any(reply.has_error() and LOCAL_DP_REFUSAL in (reply.error.reason or "") for reply in replies):
        raise InputError(local_noise.REFUSAL)
    if replies and all(map(cannot_evaluate, replies)):
        raise InputError(
            "DSVM votes on the sites' replies to 'evaluate', and the ClientApp gives none: it has no such handler, "
            "or a mod turns them down. Add the handler, or take the mod off it."
        )
