"""The recipe from which a site derives its rows' propensity weights, and the two schemas that go with it.

The study's own schema is the one that the sites agreed. Under the *score's schema* the treatment is the outcome of a
logistic regression. The *weighted schema* is the study's, with one more column for its sampling weights.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

from pydantic import FiniteFloat

from dsml_flower.tables.feature import Feature
from dsml_flower.tables.formula.specification import with_score_terms
from dsml_flower.tables.formula.structure import Score
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.outcome import Classes
from dsml_flower.tables.schema import Schema

WEIGHTS = "(propensity weights)"  # the name of the derived column


class Treatment(NamedTuple):
    """The column of the treatment, and its two levels."""

    column: str
    control: str
    treated: str


@dataclass(frozen=True, kw_only=True)
class Weighting:
    """It goes with every request under the score's schema or the weighted one."""

    study: Schema
    treatment: Treatment
    # Of the score's scaled columns, and then its intercept unless each site has its own. Empty until it is fitted.
    coef: tuple[FiniteFloat, ...] = ()

    @property
    def score(self) -> Score:
        return score_of(self.study.options)

    @property
    def estimand(self) -> str:
        return self.study.options.estimand or "ate"

    @property
    def base_weight_unit(self) -> float:
        """The mean of the study's own ⟦weights⟧, or 1."""
        column = self.study.options.weights
        return 1.0 if column is None else self.study.design.feature(column).mean

    def score_schema(self) -> Schema:
        """Return the schema of the logistic regression of the treatment, under the study's own ⟦weights⟧."""
        study = self.study
        options = ColumnOptions(
            label=self.treatment.column,
            levels=study.options.levels,
            merge_levels=study.options.merge_levels,
            distinct_levels=study.options.distinct_levels,
            complete_cases=True,
            group=study.options.group,
            weights=study.options.weights,
        )
        outcome = Classes(column=self.treatment.column, names=self.treatment[1:], as_text=False)
        design = replace(study.design, scaled=True, random=())
        schema = with_score_terms(
            Schema(outcome=outcome, design=design, options=options, exact=True), self.score.formula
        )
        features = schema.design.predictors
        if options.weights is not None:
            features.append(design.feature(options.weights))
        return replace(schema, design=replace(schema.design, features=tuple(dict.fromkeys(features))))

    def weighted_options(self) -> ColumnOptions:
        return replace(self.study.options, weights=WEIGHTS)

    def weighted(self, schema: Schema, weights: Feature) -> Schema:
        """Return a schema of the study's with the derived `weights`, which take the place of any of its own."""
        design = schema.design
        features = list(design.features)
        if schema.options.weights is not None:
            own_weights = design.feature(schema.options.weights)
            if design.terms is None or own_weights not in design.predictors:
                features.remove(own_weights)
        order = (*design.order, WEIGHTS) if design.order else ()
        design = replace(design, features=(*features, weights), order=order)
        return replace(schema, design=design, options=self.weighted_options())

    def unweighted(self, schema: Schema) -> Schema:
        """Return the study's own schema with the terms of a weighted one."""
        agreed = self.study.design
        return replace(self.study, design=replace(schema.design, features=agreed.features, order=agreed.order))


def score_of(options: ColumnOptions) -> Score:
    score = options.formulas().score
    if score is None:
        raise ValueError("the study has no propensity score")
    return score
