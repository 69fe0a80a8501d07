"""DSVM for clients that answer only plain `train` and `evaluate`.

These are the *stock clients*. Each trains a model, scores the other sites' models, and votes for the best of them.
"""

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
from dsml_flower.flower_adapters.strategy import DSVMResult, EvaluateFn, StudyGrid, refuse_wrapper
from dsml_flower.methods.checks import require_count
from dsml_flower.methods.svm.dsvm import server
from dsml_flower.methods.svm.dsvm.voting import count_votes, mean_score, scoring_plan
from dsml_flower.protocol.roster import SitesFailed, unusable
from dsml_flower.support.errors import InputError, RunError
from dsml_flower.support.log import log
from dsml_flower.support.notices import Notice
from dsml_flower.support.text import listed, quoted
from dsml_flower.tables.options import ColumnOptions

_LOWER_IS_BETTER = ("loss", "error", "mse", "mae", "perplexity", "entropy", "nll")
_TRIAL_SECONDS = 120.0  # The longest wait for the sites' evaluation of the start.


@dataclass(kw_only=True, eq=False)
class DSVM(StockStrategy, server.DSVM):
    """DSVM, in a study or over your own clients. A study's models are SVMs, whose support vectors are training rows.

    metric, higher_is_better, rounds: for stock clients. A metric named like a loss or an error is minimised, and
        each further round starts from the winner.
    """

    metric: str = "accuracy"
    higher_is_better: bool | None = None
    rounds: int = 1

    _for_our_clients = ("C", "kernel", "gamma", "degree", "coef0")
    _when_repeated = "DSVM trains and votes again in each, starting from the last winner."

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count(self, "rounds")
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
        """Train and vote, in a study or over stock clients."""
        arguments = (initial_arrays, num_rounds, timeout, train_config, evaluate_config, evaluate_fn)
        if isinstance(grid, StudyGrid):
            return cast(DSVMResult, super().start(grid, *arguments))
        return self._result(self._run_hooks(local_noise.NoiseRefusingGrid(grid), *arguments))

    def require_suited(self, options: ColumnOptions) -> None:
        super().require_suited(options)
        if self.metric != "accuracy" or self.higher_is_better is False:
            raise InputError("In a study DSVM votes on accuracy; metric= is for stock clients. Leave it out.")

    def unused_settings(self) -> list[Notice]:
        warnings = []
        if self.rounds != 1:
            warnings.append(
                Notice.general(
                    f"In a study DSVM has one round, so rounds={self.rounds} has no effect: an SVM cannot start from "
                    "the winner. Leave it out; cascade-svm and landmark-svm do gain from rounds."
                )
            )
        return warnings + super().unused_settings()

    def _unused_by_stock_clients(self) -> list[str]:
        """Add the seed, unless there is a sample of scoring sites to draw. Over stock clients it has no other use."""
        unused = super()._unused_by_stock_clients()
        if self.score_sites is None:
            unused += self._changed(["seed"])
        return unused

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        """Return a round's `train` messages. Before the first, check that the sites report the metric."""
        if self._wrapped:
            refuse_wrapper(self)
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
        # Most clients fail on an empty model. The default metric is too often right to be worth their traceback.
        if server_round == 1 and (arrays or self._changed(["metric"])):
            self._try_metric(arrays)
            self._require_two()
            messages = [message for message in messages if message.metadata.dst_node_id in self._roster.names]
            self._sent = messages
        return messages

    def _try_metric(self, start: ArrayRecord) -> None:
        """Have the start evaluated, so that a wrong name costs no training. A client need not be able to score it."""
        log.info("Looking for the metric %s in the sites' evaluation of the start", quoted(self.metric))
        content = stock.instruction(start, self._evaluate_config, 1)
        nodes = self._roster.nodes
        sent = [Message(content, node, "evaluate", group_id="1-start") for node in nodes.values()]
        replies = list(self._grid.send_and_receive(sent, timeout=min(self._timeout or np.inf, _TRIAL_SECONDS)))
        _require_evaluate(replies)
        causes = {}
        scores = {}
        for site, reply in zip(nodes, pair_up(sent, replies), strict=True):
            try:
                if reply is not None and reply.has_content() and stock.holds_scores(reply.content):
                    scores[site] = self._score(reply.content)
            except ValueError as error:
                causes[site] = unusable(error)
        if causes:
            self._lose(SitesFailed(causes))
        is_all_zeros = not any(array.numpy().any() for array in start.values())
        if start and is_all_zeros:
            self._guesses = scores

    def _combine(self, models: dict[str, stock.Trained], server_round: int) -> ArrayRecord:
        """Have the sites score each other's models, and return the one that wins their vote."""
        self._require_two()
        matrix = self._cross_evaluate(models, server_round)
        self._require_two()
        staying = [index for index, name in enumerate(models) if name not in self._roster.absent]
        matrix = matrix[np.ix_(staying, staying)]
        models = {name: model for name, model in models.items() if name not in self._roster.absent}
        names = list(models)
        n_rows: Sequence[Any] = [model.metrics.get(stock.EXAMPLES, 0) for model in models.values()]
        winner = names[self._elect(models, matrix, n_rows, server_round)]
        best = "highest" if self._maximises() else "lowest"
        log.info("The model of site %s won the vote for the %s %s", quoted(winner), best, quoted(self.metric))
        self._vote: dict[str, Any] = {"sites": names, "accuracy_matrix": matrix, "winner": winner}
        return models[winner].arrays

    def _cross_evaluate(self, models: dict[str, stock.Trained], server_round: int) -> np.ndarray:
        """Return the scores as matrix[model, site], with NaN where there is none. A site that fails is lost."""
        names = list(models)
        nodes = self._roster.nodes
        contents = [stock.instruction(model.arrays, self._evaluate_config, server_round) for model in models.values()]
        cells = []
        sent = []
        for site, models_to_score in enumerate(scoring_plan(len(names), self.score_sites, self.seed)):
            for model in models_to_score:
                cells.append((model, site))
                sent.append(
                    Message(contents[model], nodes[names[site]], "evaluate", group_id=f"{server_round}-{model}")
                )
        replies = list(self._grid.send_and_receive(sent, timeout=self._timeout))
        _require_evaluate(replies)
        scores, failure = collect(self._roster, sent, replies, self._score)
        self._lose(failure)

        matrix = np.full((len(names), len(names)), np.nan)
        # An infinitely bad score is the model's fault, and only puts it last. An infinitely good one is the site's.
        impossibly_good = np.inf if self._maximises() else -np.inf
        causes = {}
        for position, score in scores.items():
            model, site = cells[position]
            matrix[model, site] = score
            if (np.isnan(score) or score == impossibly_good) and names[site] not in self._roster.absent:
                causes[names[site]] = (
                    f"its {quoted(self.metric)} for the model of {quoted(names[model])} is NaN or infinite."
                )
        if causes:
            self._lose(SitesFailed(causes))
        return matrix

    def _elect(
        self, models: dict[str, stock.Trained], matrix: np.ndarray, n_rows: Sequence[float], server_round: int
    ) -> int:
        """Return the index of the winning model, or raise if it does worse than guessing.

        A site scores its own model ("at home") only where that can change the outcome, since it costs a trip.
        """
        names = list(models)
        sign = 1 if self._maximises() else -1  # With it, a higher score is always better.
        scores = sign * matrix
        ballot = count_votes(scores, True, n_rows)
        guesses = sign * np.array([self._guesses.get(name, np.nan) for name in names])

        def below_guessing(model: int, at_home: float = np.nan) -> bool:
            """Return whether the model scores below the start of all zeros, at the sites that scored both."""
            compared = ~np.isnan(scores[model]) & np.isfinite(guesses)
            guess_at_home = np.nan if np.isnan(at_home) else guesses[model]
            model_score = mean_score(np.where(compared, scores[model], np.nan), model, at_home, n_rows)
            guess_score = mean_score(np.where(compared, guesses, np.nan), model, guess_at_home, n_rows)
            return model_score < guess_score

        if len(ballot.leaders) == 1 and not below_guessing(ballot.winner):
            return ballot.winner
        leaders = {names[model]: models[names[model]] for model in ballot.leaders}
        home_scores = dict(zip(ballot.leaders, sign * self._scores_at_home(leaders, server_round), strict=True))

        def score_then_size(model: int) -> tuple[float, float]:
            return mean_score(scores[model], model, home_scores[model], n_rows), n_rows[model]

        winner = max(ballot.leaders, key=score_then_size)
        if below_guessing(winner) and below_guessing(winner, home_scores[winner]):
            raise RunError(
                f"DSVM's winner, the model of site {quoted(names[winner])}, does worse than guessing: at the other "
                f"sites and over all rows, the start of all zeros has the better {quoted(self.metric)}. The sites may "
                "be too unlike for one site's model to serve all. OneShotSGD and FedAvg learn from every site."
            )
        return winner

    def _scores_at_home(self, models: dict[str, stock.Trained], server_round: int) -> np.ndarray:
        """Return each model's score at its own site, with NaN for a site that gives none.

        The vote can do without that score, and the last `evaluate` will find a lost site.
        """
        nodes = self._roster.nodes
        sent = [
            Message(
                stock.instruction(model.arrays, self._evaluate_config, server_round),
                nodes[site],
                "evaluate",
                group_id=f"{server_round}-home",
            )
            for site, model in models.items()
        ]
        replies = self._grid.send_and_receive(sent, timeout=self._timeout)
        scores, _ = collect(self._roster, sent, replies, self._score)
        home_scores = np.array([scores.get(position, np.nan) for position in range(len(sent))])
        return np.where(np.isfinite(home_scores), home_scores, np.nan)

    def _require_two(self) -> None:
        if len(self._roster.names) < 2:
            raise RunError(f"DSVM needs at least two sites, and there is only {listed(self._roster.nodes)}.")

    def _score(self, content: RecordDict) -> float:
        return stock.number(stock.read_metrics(content), self.metric, ". Name one with DSVM(metric=...)")

    def _maximises(self) -> bool:
        """Return whether a higher metric is better: as the user says, or else as its name suggests."""
        if self.higher_is_better is not None:
            return self.higher_is_better
        name = self.metric.lower()
        return name.startswith("neg_") or not any(word in name for word in _LOWER_IS_BETTER)

    def _result(self, fields: dict[str, Any]) -> DSVMResult:
        return DSVMResult(**fields, **self._vote, absent=self._roster.absent)


class MeasuredDSVM(DSVM):
    """DSVM for a search or an experiment, which wants even a poor winner. It is delivered with a warning."""

    _refuses_a_guess = False


def _require_evaluate(replies: list[Message]) -> None:
    """Refuse ClientApps that cannot vote: one with `LocalDpMod`, or all without an `evaluate` handler."""
    if any(reply.has_error() and LOCAL_DP_REFUSAL in (reply.error.reason or "") for reply in replies):
        raise InputError(local_noise.REFUSAL)
    if replies and all(map(cannot_evaluate, replies)):
        raise InputError(
            "DSVM votes on the sites' replies to 'evaluate', and the ClientApp gives none: it has no such handler, "
            "or a mod turns them down. Add the handler, or take the mod off it."
        )
