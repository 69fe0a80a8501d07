"""Scoring a saved model at sites that need never have seen it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dsml_flower.methods.base import Method
from dsml_flower.models.applying import baselines_of
from dsml_flower.models.model import Model
from dsml_flower.protocol.messages import Reply
from dsml_flower.protocol.score_messages import OwnFigures, model_digest
from dsml_flower.protocol.sites import Federation
from dsml_flower.study.scoring import stacked
from dsml_flower.study.settings import EVALUATE, Study
from dsml_flower.support.errors import InputError
from dsml_flower.support.text import listed, printable, quoted, sites_named
from dsml_flower.tables.agreement.columns import Agreement
from dsml_flower.tables.agreement.summary import Summary
from dsml_flower.tables.checks.units import apart
from dsml_flower.tables.design import Design, Feature, level_indices
from dsml_flower.tables.names import column_key, folded_key
from dsml_flower.tables.options import ColumnOptions, split_scope
from dsml_flower.tables.outcome import Classes
from dsml_flower.tables.typing.declared_levels import as_entries, parse_levels
from dsml_flower.tables.typing.recodes import parse_recodes


@dataclass(kw_only=True, eq=False)
class Evaluator(Method):
    model: Model

    @property
    def _name(self) -> str:
        return EVALUATE

    def require_suited(self, options: ColumnOptions) -> None:
        """Any model can be scored."""

    def replies(self) -> tuple[type[Reply], ...]:
        return (OwnFigures,)

    def event(self, name: str | None) -> int:
        outcome = self.model._schema.outcome
        keys = list(map(folded_key, outcome.names)) if outcome.kind == "classes" else []
        if name is None or keys[1:] == [folded_key(name)]:
            return 1
        if len(keys) != 2 or keys[0] != folded_key(name):
            raise InputError(
                f"⟦event⟧ takes one of a model's two classes, and this one has {listed(outcome.names) or 'none'}."
            )
        if getattr(self.model._predictor, "threshold", None) is not None:
            raise InputError(f"The model's threshold is for {quoted(outcome.names[1])}, so that is its ⟦event⟧.")
        return 0

    def in_words(self) -> str:
        """For a request for approval. The digest comes first."""
        model, rows = self.model, " and holds training rows" * self.model._predictor.holds_rows
        digest = model_digest(stacked([(model, None)])["arrays"], model._schema.for_prediction())
        return f"{digest} (it is {model._predictor.plain.kind}{rows})"

    def model_for(self, sites: Federation) -> Model:
        """A site takes no model whose options are not the study's own."""
        schema = self.model._schema.for_prediction()
        outcome = replace(schema.outcome, column=sites.outcome.column)
        outcome = replace(outcome, weights=()) if isinstance(outcome, Classes) else outcome
        return Model(replace(schema, outcome=outcome, options=sites.schema.options), self.model._predictor)

    def relevant(self, agreed: Agreement) -> list[str]:
        """Its warnings, but for the model's own settings that match no cell at these sites."""
        own = [printable(flag) for flag in self.model._schema.options.valued_settings()]
        return [one for one in agreed.warnings if not (one in agreed.unmatched and one.startswith(tuple(own)))]

    def departures(self, agreed: Design, summaries: Mapping[str, Summary]) -> Iterator[str]:
        """Warnings of columns that are unlike the training rows'. A masked study knows only all sites' together."""
        held, design = {column_key(one.name): one for one in agreed.features}, self.model._schema.design
        for feature in design.predictors:
            name, found = quoted(feature.name), held.get(column_key(feature.name))
            if found is None:
                yield f"No site has values of {name}, so every row is scored as if it were missing."
            elif feature.levels is None:
                yield from _other_unit(feature, found, summaries)
            elif not feature.other_level:
                places = level_indices(self.model._schema.options, feature.name, found.levels or (), feature.levels, -1)
                if unseen := [level for level, at in zip(found.levels or (), places, strict=True) if at < 0]:
                    taken = (
                        f"none of {listed(feature.levels)}" if feature.stand_in is None else quoted(feature.stand_in)
                    )
                    yield (
                        f"Column {name} holds {listed(unseen)}, which the model has never seen and takes as "
                        f"{taken}. If they mean the same, use ⟦recode=COL:OLD=NEW⟧."
                    )

    def notes(self, sites: list[str]) -> Iterator[str]:
        baselines = baselines_of(self.model._predictor)
        if baselines and (new := [site for site in sites if site not in baselines]):
            yield f"The model has no baseline for {sites_named(new)}, which took the median of its own sites'."
        if self.model._predictor.holds_rows:
            yield "The model holds training rows, as support vectors, and each site was sent them."


def _other_unit(feature: Feature, found: Feature, summaries: Mapping[str, Summary]) -> Iterator[str]:
    own = {
        f"site {quoted(site)}": (column.mean, np.sqrt(column.squares / column.present))
        for site, summary in summaries.items()
        for column in summary.columns
        if column_key(column.name) == column_key(feature.name) and column.mean is not None and column.present >= 5
    }
    for where, (mean, spread) in (own or {"the sites": (found.mean, found.scale * (not found.constant))}).items():
        if not feature.constant and apart(np.array([mean, feature.mean]), np.array([spread, feature.scale])):
            yield (
                f"Column {quoted(feature.name)} averages {mean:.4g} at {where}, and {feature.mean:.4g} in the model's "
                "training rows. Is the unit different, or does a code stand for missing (⟦missing⟧)?"
            )


def for_model(study: Study, model: Model) -> Study:
    """The study, with the settings by which the model's own files were read, wherever it has none of its own."""
    from dsml_flower.tables.reading import keeping_levels  # pandas is slow to import

    schema = model._schema.for_prediction()
    stored, features = keeping_levels(schema), schema.design.features
    if stored.formula and study.label and column_key(study.label) != column_key(stored.label or ""):
        raise InputError(
            f"The model's formula names its outcome, so the column must be called {quoted(stored.label or '')}."
        )
    needed = {column_key(name) for name in (*schema.design.columns, stored.label or "", *stored.roles().values())}
    needed |= {column_key(name) for _, name in stored.used_columns()}
    plain = [one for one in features if one.source is None]
    recodes = [one for one in parse_recodes(stored.recode) if column_key(one.column) in needed]
    declared = {name: levels for name, levels in parse_levels(stored.levels).items() if column_key(name) in needed}
    lists: dict[str, Any] = {
        "categorical": [one.name for one in plain if one.levels is not None],
        "numeric": [one.name for one in plain if one.levels is None],
        "missing": [one for one in stored.missing if _looks_in(one, needed)],
        "not_missing": [one for one in stored.not_missing if _looks_in(one, needed)],
        "recode": map(str, recodes),
        "levels": [] if study.levels else as_entries(declared),
        **{name: [one for one in getattr(stored, name) if column_key(one) in needed] for name in _OF_LEVELS},
    }
    settings: dict[str, Any] = {
        name: tuple(dict.fromkeys([*own, *getattr(study, name)])) for name, own in lists.items()
    }
    settings |= {name: getattr(study, name) or getattr(stored, name) for name in _TAKEN_OVER}
    if study.positive and (schema.outcome.count != 2 or not study.negative):
        settings["negative"] = ()
    if study.positive and schema.outcome.count != 2:
        raise InputError("⟦positive⟧ makes two classes, and the model does not have two.")
    names_first_class = folded_key("".join(schema.outcome.names[:1])) in map(folded_key, study.positive)
    if schema.outcome.kind == "classes" and names_first_class and not stored.positive:
        first = schema.outcome.names[0]
        remedy = f"Use ⟦event={first}⟧ in its place."
        if getattr(model._predictor, "threshold", None) is not None:
            remedy = f"Its threshold is for the second: leave ⟦positive⟧ out, or fit again with ⟦positive={first}⟧."
        raise InputError(
            f"⟦positive⟧ lists what the model's second class is called in these files, and {quoted(first)} is its "
            f"first. {remedy}"
        )
    Evaluator(model=model).event(study.event)
    settings["label"] = settings["label"] or schema.outcome.column
    settings["complete_cases"] = stored.complete_cases if study.complete_cases is None else study.complete_cases
    return replace(
        study, **settings, formula=stored.formula, family=stored.family, columns=tuple(schema.design.columns)
    )


_OF_LEVELS = ("merge_levels", "distinct_levels")
_TAKEN_OVER = ("label", "positive", "negative", "where", "time", "exposure")


def _looks_in(entry: str, columns: set[str]) -> bool:
    return not (column := split_scope(entry)[0]) or column_key(column) in columns
