"""A plan, once it has been read: its analyses in order, each with all its settings."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from dsml_flower.analyses.catalogue import analysis_of
from dsml_flower.models.model import Model
from dsml_flower.study.analysis import Analysis
from dsml_flower.study.settings import Study
from dsml_flower.tables.formula.parsing import parse_formulas

# What a model brings from its fit, unless its evaluation has a value of its own; and the lists that both add to.
_FROM_THE_FIT = ("label", "positive", "negative", "competing", "where", "time", "entry", "exposure")
_LISTS_OF_BOTH = ("categorical", "numeric", "missing", "not_missing", "recode", "merge_levels", "distinct_levels")


@dataclass(frozen=True, kw_only=True)
class Entry:
    """One analysis of a plan."""

    name: str
    title: str | None = None
    study: Study
    model_of: "Entry | None" = None  # the plan's fit whose model it evaluates

    @property
    def kind(self) -> str:
        return self.study.analysis

    @property
    def heading(self) -> str:
        """Its table's line in the file, by which errors name it."""
        return f"[{self.kind}.{self.name}]"

    def analysis(self, model: Model | None = None) -> Analysis:
        """Return the analysis. Without its `model`, an evaluation of the plan's own fit is only good for rehearsing."""
        if self.model_of is None:
            return analysis_of(self.study)
        from dsml_flower.analyses.validate.analysis import Evaluating

        if model is None:
            return Evaluating(_reading_as(self.model_of.study, self.study), None)
        return Evaluating.of_model(self.study, model)


def _reading_as(fit: Study, evaluation: Study) -> Study:
    """Return the evaluation with the settings that the fit's model will bring, as far as the fit's own tell them."""
    options = fit.column_options()
    settings = {name: getattr(evaluation, name) or getattr(fit, name) for name in _FROM_THE_FIT}
    for name in _LISTS_OF_BOTH:
        settings[name] = tuple(dict.fromkeys([*getattr(fit, name), *getattr(evaluation, name)]))
    complete_cases = options.complete_cases if evaluation.complete_cases is None else evaluation.complete_cases
    return replace(
        evaluation,
        **settings,
        model=None,
        columns=tuple(_predictors(fit)),
        formula=fit.formula,
        family=fit.family,
        levels=fit.levels,
        drop=fit.drop,
        complete_cases=complete_cases,
    )


def _predictors(fit: Study) -> list[str]:
    """Return the columns that its model will need, or none if only a table can name them."""
    formulas = parse_formulas(fit.formula, site_column=fit.site_column)
    if fit.formula is None or formulas.has_dot:
        return []
    predictors = [name for name in formulas.columns() if name not in formulas.outcome_columns()]
    return [*predictors, *filter(None, [fit.exposure])]


@dataclass(frozen=True, kw_only=True)
class Plan:
    path: Path
    title: str | None
    names: Mapping[str, str]  # the printed names, as `Paper` takes them
    place: Study  # only the settings that say where it runs, and `out`
    entries: tuple[Entry, ...]  # in the order of the file
    notes: list[str] = field(default_factory=list)  # on settings that have no effect
