"""What the sites have agreed: the outcome, the design, and how their files are read."""

from dataclasses import dataclass, replace

import numpy as np

from dsml_flower.families import Family, family_named
from dsml_flower.tables.compared_sets import NOT_COMPARED, compared_sets, has_compared_sets
from dsml_flower.tables.design import Design
from dsml_flower.tables.formula.strata import strata_features
from dsml_flower.tables.names import column_key
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.outcome import Outcome
from dsml_flower.tables.private.settings import as_bounds_entries
from dsml_flower.tables.table import Table


@dataclass(frozen=True, kw_only=True)
class Schema:
    outcome: Outcome
    design: Design
    options: ColumnOptions
    recodes_by_label: tuple[str, ...] = ()  # what the sites made of the study's recodes of labelled codes
    exact: bool = False  # it is a regression's: no values may be merged, and no rows left out, for being rare
    fills_gaps: bool = False  # a mean or a level stands in for some missing value, so no standard error is valid

    def __post_init__(self) -> None:
        if self.outcome.kind not in ("none", self.family.outcome_kind):
            raise ValueError(f"its outcome does not suit the family {self.family.name}")

    @property
    def family(self) -> Family:
        return family_named(self.options.family)

    @property
    def is_stratified_by_site(self) -> bool:
        """Whether each site has a baseline that the likelihood does not see, as by default in Cox's model."""
        return not self.family.has_intercept and self.options.baseline is None

    def stratified_by_site(self) -> "Schema":
        """Return the schema of the same model without a shared baseline hazard, as the fits within sites have it."""
        return replace(self, options=replace(self.options, baseline=None))

    def model_options(self) -> ColumnOptions:
        """Return the options by which a model reads new rows, whose file need not have the value labels' codes."""
        recodes = tuple(dict.fromkeys([*self.options.recode, *self.recodes_by_label]))
        options = replace(self.options.with_plain_site_terms(), propensity=None, estimand=None)
        return replace(options, recode=recodes, cohort=None, auxiliary=())

    def model_bounds(self) -> tuple[str, ...]:
        """Return the entries of ⟦bounds⟧ by which a private model clips new rows. Their outcome is left as it is."""
        stated = {name: self.options.bounds_of(name) for feature in self.design.predictors for name in feature.columns}
        return tuple(as_bounds_entries({name: bounds for name, bounds in stated.items() if bounds is not None}))

    def has_role(self, column: str) -> bool:
        """Return whether the column is the outcome, a time, the exposure, the weights or that of matched sets."""
        names = [self.outcome.column, *self.options.roles().values(), self.options.formulas().matched_sets]
        return column_key(column) in map(column_key, filter(None, names))

    def encode_outcome(self, table: Table) -> np.ndarray:
        return self.outcome.encode(table, self.options)

    def contributing(self, table: Table) -> np.ndarray:
        """Flag the rows that add to a model's sums. One censored before its site's first event adds nothing."""
        if self.outcome.kind != "survival" or self.options.baseline is not None:
            return np.ones(table.n_rows, bool)
        if has_compared_sets(self):
            return compared_sets(table, self) != NOT_COMPARED
        times = table.column(self.options.time or "").values
        first_event = times[self.encode_outcome(table) == 1].min(initial=np.inf)
        return times >= first_event

    def for_prediction(self) -> "Schema":
        """Return the schema without the features that only the training needed."""
        if self.design.terms is None:
            return self
        features = self.design.predictors + strata_features(self)
        if self.options.exposure:
            features.append(self.design.feature(self.options.exposure))
        design = replace(self.design, features=tuple(dict.fromkeys(features)))
        needed = {column_key(name): name for name in design.columns}
        in_order = [needed[key] for key in map(column_key, design.order) if key in needed]
        order = in_order if len(in_order) == len(needed) else needed.values()
        return replace(self, design=replace(design, order=tuple(order)))
