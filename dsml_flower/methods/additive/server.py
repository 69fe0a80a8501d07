"""An additive model with pairs (Hastie and Tibshirani, 1986; Lou and others, 2013), from totals over its cells."""

from dataclasses import dataclass

import numpy as np

from dsml_flower.families import ADDITIVE_FAMILIES, family_named
from dsml_flower.methods.additive.cells import messages as counts
from dsml_flower.methods.additive.cells.finding import find_cuts
from dsml_flower.methods.additive.fitting.asking import Asker
from dsml_flower.methods.additive.fitting.course import fit_terms
from dsml_flower.methods.additive.notices import notes_on_many_levels, warnings_on_a_deciding_column
from dsml_flower.methods.additive.predictor import AdditivePredictor
from dsml_flower.methods.additive.private import messages as noisy
from dsml_flower.methods.additive.private.server import fit_privately
from dsml_flower.methods.additive.report.explaining import sections_of
from dsml_flower.methods.additive.settings import AdditiveSettings
from dsml_flower.methods.additive.sums.asking import find_max_share
from dsml_flower.methods.additive.sums.messages import CellSums, Shares
from dsml_flower.methods.base import Fit, StandardMethod
from dsml_flower.methods.checks import require_count
from dsml_flower.methods.needs import Needs
from dsml_flower.methods.regression.hazards.of_any_model import (
    replies_for_a_baseline,
    require_suited_times,
    with_baseline_hazard,
)
from dsml_flower.protocol.private_sites import PrivateSites
from dsml_flower.protocol.sites import Federation
from dsml_flower.report.convergence import Convergence
from dsml_flower.support.cores import single_threaded_blas
from dsml_flower.support.errors import InputError
from dsml_flower.support.notices import Notice
from dsml_flower.tables.options import ColumnOptions

_USUAL_MAX_PAIRS = 40
_MAX_PAIRS = 200


@dataclass(kw_only=True, eq=False)
class Additive(AdditiveSettings, StandardMethod):
    """A curve for each column, and a table for each of a few pairs of columns. It finds its own smoothness.

    family: binomial (the default, for two classes or more), gaussian, poisson or cox. The study can name it instead.
    pairs: the most pairs of columns. The default is as many as help, up to 40.
    """

    family: str | None = None

    held_for_the_study = (*StandardMethod.held_for_the_study, "family")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.pairs is not None:
            require_count(self, "pairs", minimum=0, maximum=_MAX_PAIRS)
        if self.family is not None:
            family_named(self.family)

    def needs(self) -> Needs:
        return Needs(
            replies=(*counts.REPLIES, CellSums),
            replies_if_masked=(Shares,),
            replies_by_options=replies_for_a_baseline,
            private_replies=noisy.REPLIES,
            families=ADDITIVE_FAMILIES,
            takes_weights=True,
            has_a_column_for_each_level=False,
            is_scale_free=True,
            fits_cells=True,
        )

    def require_suited(self, options: ColumnOptions) -> None:
        super().require_suited(options)
        require_suited_times(options)
        if options.baseline == "shared":
            raise InputError("⟦baseline=shared⟧ cannot be combined with additive. Use ⟦strategy=newton⟧.")
        formula = options.formulas().model
        if formula is not None and any(len(term) > 1 or term[0].df for term in formula.terms):
            raise InputError(
                "The additive model finds its own curves and pairs, so its ⟦formula⟧ cannot have a spline or an "
                "interaction. Name the columns alone, or use ⟦strategy=newton⟧."
            )

    def notes_under_own_rules(self, sites: Federation) -> list[Notice]:
        return [
            Notice.general(
                "Under its own rules, a site draws in or leaves out an outcome that only a few of its patients have or "
                "come near, so the model can predict too little of a rare one (min-group-rows)."
            )
        ]

    @single_threaded_blas()
    def train(self, sites: Federation) -> Fit:
        return with_baseline_hazard(sites, self._fit)

    @single_threaded_blas()
    def train_privately(self, sites: PrivateSites) -> Fit:
        return fit_privately(sites)

    def _fit(self, sites: Federation) -> Fit:
        """Cut each column into cells, fit the curves, add pairs, and explain the result."""
        cells, max_share = sites.together([(sites.schema, find_cuts), (sites.schema, find_max_share)])
        max_pairs = _USUAL_MAX_PAIRS if self.pairs is None else self.pairs
        terms = fit_terms(Asker(sites, cells, max_share), cells, max_pairs)
        has_intercept = sites.schema.family.has_intercept
        intercepts = terms.intercepts if has_intercept else np.zeros_like(terms.intercepts)
        predictor = AdditivePredictor(terms.grid, terms.values, intercepts)

        fit = Fit(predictor, sections=[Convergence("loss", terms.losses, settled=terms.has_settled)])
        if sites.delivered:
            fit.notes += [*cells.notes, *notes_on_many_levels(sites.design)]
            fit.warnings += warnings_on_a_deciding_column(terms)
            fit.sections += sections_of(sites, predictor, terms.patients, cells.centres, terms.crossings)
        if not terms.has_settled:
            fit.warnings.append(Notice.general("The curves were still changing at the last trip. Try fewer ⟦pairs⟧."))
        return fit
