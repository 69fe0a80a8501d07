"""What `auto` tried, and what it delivered."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from dsml_flower.report.blocks import Block, Heading, Table
from dsml_flower.report.contents import Report
from dsml_flower.report.formats import measure_name, settings_of
from dsml_flower.report.prediction_words import with_interval
from dsml_flower.report.scores import Estimate
from dsml_flower.report.section import Place, Section
from dsml_flower.support.text import counted

_FOOTNOTE = (
    "The SVM is delivered only if it is clearly better, since the additive model can be read. These scores made the "
    "choice, so they are no estimate of performance."
)


class Tried(NamedTuple):
    """One method's trial."""

    strategy: str
    settings: dict[str, Any]
    score: Estimate
    has_a_fit: bool = True


class Choice(Section, name="auto.Choice"):
    """Its scores are of all sites together, so every site may see it."""

    delivered: str  # the strategy
    why_alone: str = ""  # why nothing else was tried, if so
    metric: str | None = None
    rows: int = 0  # that were scored in the trials
    tried: tuple[Tried, ...] = ()
    by_fold: tuple[str, ...] = ()  # what each validated fold chose without its own rows

    place = Place.METHOD
    is_scored_unasked = True

    def headlines(self, report: Report) -> list[str]:
        if self.metric is None:
            return [f"The model is {self.delivered}: {self.why_alone}."]
        scores = ", ".join(f"{trial.strategy} {self._score_of(trial, with_its_interval=False)}" for trial in self.tried)
        return [f"The model is {self.delivered}, chosen by {measure_name(self.metric)} in trials: {scores}."]

    def methods_sentences(self, report: Report) -> list[str]:
        if self.metric is None:
            return []
        sentences = [
            "An additive model and a kernel support vector machine were compared on held-back rows by their "
            f"{measure_name(self.metric)}. The additive model was to be kept unless the other was clearly better."
        ]
        if report.validation is not None:
            sentences.append("In validation this choice was made again without the rows that were scored.")
        return sentences

    def blocks(self, report: Report) -> Iterator[Block]:
        if self.metric is None:
            return
        yield Heading("The choice of a model")
        yield self._table(self.metric)

    def summary(self, report: Report, verbose: bool, room: int) -> list[Block]:
        return [self._table(self.metric)] if verbose and self.metric is not None else []

    def _table(self, metric: str) -> Table:
        header = ["strategy", "settings", measure_name(metric)]
        if self.by_fold:
            header.append("folds that chose it")
        rows = []
        for trial in self.tried:
            row = [trial.strategy, settings_of(trial.settings), self._score_of(trial, with_its_interval=True)]
            if self.by_fold:
                row.append(str(self.by_fold.count(trial.strategy)))
            rows.append([*row, "delivered" if trial.strategy == self.delivered else ""])
        return Table([*header, ""], rows, f"Trials on {counted(self.rows, 'held-back row')}", _FOOTNOTE, (1,))

    def _score_of(self, trial: Tried, with_its_interval: bool) -> str:
        if not trial.has_a_fit:
            return "failed"
        if trial.score.value is None:
            return "unknown"
        is_whole = with_its_interval or trial.score.bound
        return with_interval(self.metric or "", trial.score if is_whole else Estimate(trial.score.value))

    def json(self) -> dict[str, Any]:
        tried = [
            {"strategy": trial.strategy, "settings": trial.settings, **trial.score.as_stored("score")}
            for trial in self.tried
        ]
        choice = {"delivered": self.delivered, "metric": self.metric, "rows": self.rows}
        return {"auto": choice | {"tried": tried, "by_fold": list(self.by_fold)}}

    def shared_with(self, site: str) -> Section:
        return self
