"""The matrix that all the equations share, and which of its lines predict each incomplete column.

The matrix has a column for each of a site's rows. Its lines are the intercept, the outcome, the weights, the source
columns, the model's terms of complete columns, and the products of the outcome with each *modifier*: a column that the
model crosses with an incomplete one. If a column's effect on the outcome depends on a modifier, so does the outcome's
on the column. Where the chains model the outcome, the *drawn terms* take the place of the outcome and its products.
They are the model's terms of incomplete columns, and predict only the outcome.
"""

import math
from collections.abc import Sequence
from itertools import permutations
from typing import NamedTuple

import numpy as np

from dsml_flower.tables.chained.outcome import count_outcome_lines
from dsml_flower.tables.chained.plan import Plan, Source, sources_of
from dsml_flower.tables.formula.strata import strata_features
from dsml_flower.tables.formula.structure import Factor, Term
from dsml_flower.tables.names import column_key
from dsml_flower.tables.schema import Schema

INTERCEPT = 0  # its line, and its place among an equation's predictors
_N_SPREADS = 3


class Parameters(NamedTuple):
    """One equation's. There is a row of coefficients for each line of its column."""

    coefficients: np.ndarray
    residual_sd: float  # It is 1 for classes.
    site_sd: float
    cluster_sd: float

    def flat(self) -> np.ndarray:
        return np.append(self.coefficients, self[1:])


class OutcomeParameters(NamedTuple):
    """Those of the outcome's model. Each linear function has a coefficient for every line."""

    coefficients: np.ndarray
    sd: float  # of a measurement's residuals, or of a count's rates. It is 1 for any other outcome.

    def flat(self) -> np.ndarray:
        return np.append(self.coefficients, self.sd)


class Equation(NamedTuple):
    """The model of one incomplete column. Its *units* are the rows, or the clusters if it has one value in each."""

    source: Source
    lines: slice  # the column's own
    predictors: np.ndarray  # the lines that predict it
    is_per_cluster: bool
    has_cluster_effects: bool
    terms: list[Term]  # the drawn terms that its column is in

    @property
    def n_parameters(self) -> int:
        return self.source.width * len(self.predictors) + _N_SPREADS

    @property
    def has_plain_products(self) -> bool:
        """Whether its information is the rows' unweighted cross-products, which such equations share."""
        return not (self.source.n_classes or self.is_per_cluster)

    @property
    def class_pairs(self) -> list[tuple[int, int]]:
        """The pairs of its column's lines, each once. Its information has a block for each."""
        return [(first, second) for first in range(self.source.width) for second in range(first + 1)]


class Layout:
    """Where everything is in the matrix. The coordinator and each site work it out alike from the plan."""

    def __init__(self, plan: Plan) -> None:
        schema = plan.schema
        self.plan = plan
        self.sources = sources_of(schema)
        self.width = INTERCEPT + 1

        n_outcome_lines = count_outcome_lines(plan)
        self.outcome = self._add(n_outcome_lines)
        self.cluster_outcome = self._add(n_outcome_lines if plan.has_clusters else 0)
        self.weights = self._add(1 if schema.options.weights else 0)
        self.columns = {name: self._add(source.width) for name, source in self.sources.items()}
        drawn = terms_of_columns(schema, plan.incomplete)
        strata = [(Factor(feature.name),) for feature in strata_features(schema)]
        complete = dict.fromkeys(term for term in [*_further_terms(schema), *strata] if term not in drawn)
        self.terms = {term: self._add(_width_of(term, schema)) for term in complete}
        self.drawn_terms = {term: self._add(_width_of(term, schema)) for term in drawn if plan.models_outcome}

        crossed = set() if plan.models_outcome else crossed_columns(schema)
        self.modifiers = {
            name: [modifier for modifier in plan.modifiers if (name, modifier) in crossed] for name in plan.incomplete
        }
        in_use = dict.fromkeys(modifier for modifiers in self.modifiers.values() for modifier in modifiers)
        self.products = {name: self._add(n_outcome_lines * self.sources[name].width) for name in in_use}
        self.equations = [self._equation(name) for name in plan.incomplete]

        # The outcome's model has a linear function for each cause, or else one.
        self.n_functions = max(len(plan.causes), 1) if plan.models_outcome else 0
        self.outcome_predictors = self._outcome_predictors()

    def _add(self, n_lines: int) -> slice:
        self.width += n_lines
        return slice(self.width - n_lines, self.width)

    def _outcome_predictors(self) -> np.ndarray:
        """Flag the lines of each of the outcome's linear functions.

        The event's has all of the model's terms, whose sums its fit sends in any case. Another cause goes without an
        interaction in which a level has a few patients of some status.
        """
        plan = self.plan
        predicts = np.ones((self.n_functions, self.width), bool)
        predicts[:, INTERCEPT] = not plan.causes
        thin = [name for name, _ in crossed_columns(plan.schema) if name not in plan.modifiers]
        for term in terms_of_columns(plan.schema, thin):
            if term in self.drawn_terms:
                predicts[1:, self.drawn_terms[term]] = False
        return predicts

    def _equation(self, name: str) -> Equation:
        is_per_cluster = name in self.plan.per_cluster
        predicts = np.ones(self.width, bool)
        predicts[self.columns[name]] = False
        predicts[self.outcome] = not is_per_cluster  # A cluster's outcome has lines of its own.
        for modifier, lines in self.products.items():
            predicts[lines] = modifier in self.modifiers[name]
        for lines in self.drawn_terms.values():
            predicts[lines] = False
        return Equation(
            self.sources[name],
            self.columns[name],
            np.flatnonzero(predicts),
            is_per_cluster,
            has_cluster_effects=self.plan.has_clusters and not is_per_cluster,
            terms=[term for term in terms_of_columns(self.plan.schema, [name]) if term in self.drawn_terms],
        )

    @property
    def n_parameters(self) -> int:
        of_outcome = self.n_functions * self.width + 1 if self.n_functions else 0
        return sum(equation.n_parameters for equation in self.equations) + of_outcome

    def parameters_in(self, numbers: np.ndarray) -> list[Parameters]:
        """Return each equation's parameters, from the numbers of one chain and sweep."""
        ends = np.cumsum([equation.n_parameters for equation in self.equations])
        parameters = []
        for equation, own in zip(self.equations, np.split(numbers, ends)[:-1], strict=True):
            coefficients = own[:-_N_SPREADS].reshape(equation.source.width, -1)
            parameters.append(Parameters(coefficients, *own[-_N_SPREADS:]))
        return parameters

    def outcome_parameters_in(self, numbers: np.ndarray) -> OutcomeParameters:
        """Return those of the outcome's model, which come last."""
        coefficients = numbers[-1 - self.n_functions * self.width : -1]
        return OutcomeParameters(coefficients.reshape(self.n_functions, self.width), numbers[-1])


def terms_of_columns(schema: Schema, names: Sequence[str]) -> list[Term]:
    """Return the interactions, splines and other further terms that any of these source columns is in."""
    design = schema.design
    keys = {column_key(column) for name in names for column in design.feature(name).columns}
    return [
        term
        for term in _further_terms(schema)
        if any(column_key(column) in keys for factor in term for column in design.feature(factor.feature).columns)
    ]


def _further_terms(schema: Schema) -> list[Term]:
    """Return the model's terms, but for those that a source column's lines are already."""
    scales = {column_key(source.feature.columns[0]): source.scale_name for source in sources_of(schema).values()}
    terms = []
    for term in schema.design.model_terms:
        feature = schema.design.feature(term[0].feature)
        scale = scales.get(column_key(feature.columns[0]), "")
        made_by = feature.source
        if made_by is None or made_by.op == "column":
            is_on_its_scale = not scale
        else:
            is_on_its_scale = made_by.op == scale and made_by.is_mild
        if len(term) > 1 or term[0].df or not is_on_its_scale:
            terms.append(term)
    return terms


def crossed_columns(schema: Schema) -> set[tuple[str, str]]:
    """Return each ordered pair of source columns that an interaction of the model crosses."""
    design = schema.design
    names = {column_key(name): name for name in sources_of(schema)}
    pairs: set[tuple[str, str]] = set()
    for term in design.model_terms:
        if len(term) > 1:
            keys = {column_key(name) for factor in term for name in design.feature(factor.feature).columns}
            pairs.update(permutations([names[key] for key in keys if key in names], 2))
    return pairs


def _width_of(term: Term, schema: Schema) -> int:
    def lines_of(factor: Factor) -> int:
        feature = schema.design.feature(factor.feature)
        return factor.df or (1 if feature.levels is None else feature.width - 1)

    return math.prod(map(lines_of, term))
