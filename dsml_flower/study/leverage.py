"""The coordinator's part in the rules on leverage, where they are for the total. It takes no trip of its own.

1. In the census, each site flags whether its own rows leave a fit in doubt. More rows only lower a leverage.
2. If any does, X'WX is totalled beside the columns' totals, or beside the counts of a formula's terms.
3. In the method's first trip, each site judges its patients against that total.

A patient with a leverage near 1 all but determines a coefficient, which then shows that patient's outcome. Here a
*fit* is named by the parts that it holds back, and its *products* are its X'WX. The *draft* schema comes from the
columns' names alone. A *rough* scaling comes from the census, so that step 2 need not wait for the exact one.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from dsml_flower.disclosure.hat_matrix import root_of
from dsml_flower.disclosure.leverage import (
    LOW_LEVERAGE,
    NO_DOMINANT_VALUE,
    Carried,
    as_published,
    judged_columns,
    possible_causes,
)
from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.random_effects import HIDDEN_SITE_EFFECTS, Exposure
from dsml_flower.disclosure.rule import Evidence, Limit, Refusal
from dsml_flower.disclosure.sizes import NARROW_HESSIAN, Hessian
from dsml_flower.disclosure.small_counts import is_few
from dsml_flower.methods.needs import Needs
from dsml_flower.protocol.leverage_messages import FindDoubts, HeldBack, JudgeColumns, JudgeTerms, SumProducts
from dsml_flower.protocol.ring import LARGEST
from dsml_flower.protocol.sites import Federation, LeverageDoubts
from dsml_flower.support.errors import RunError
from dsml_flower.tables.feature import Feature
from dsml_flower.tables.formula.specification import formulas_of, specified, splines_of, with_terms
from dsml_flower.tables.formula.structure import Formula
from dsml_flower.tables.formula.support import compound_terms
from dsml_flower.tables.rows.splitting import Split
from dsml_flower.tables.schema import Schema

Result = TypeVar("Result")
_NOTHING_HELD_BACK: HeldBack = ()  # the fit to all rows
MAX_COLUMNS = 4_000  # The products then take 128 MB. No method may ask for a wider Hessian, or it would go unjudged.
# How far a rough scaling may be off, in true scales, before the products lose digits or outgrow a masked number.
_MAX_OFFSET = 16
_MAX_SCALE = 2**12
_MAX_PRODUCT = LARGEST / 4  # A total so near to the largest masked number may have been clipped.


class _View(NamedTuple):
    """Which rows a model compares with each other: all, those of a site, or those of a group with a random effect."""

    within_sites: bool = False
    within_groups: bool = False


class _Summed(NamedTuple):
    """A model's total X'WX for each fit that is in doubt."""

    model: Schema
    products: dict[HeldBack, np.ndarray]
    view: _View


class LeverageCheck:
    """Takes one study through the three steps above."""

    def __init__(self, needs: Needs, split: Split, chooses: bool, policy: Policy) -> None:
        """A study that `chooses` settings from held-back scores has folds within its folds."""
        kinds = needs.kinds
        self.policy = policy
        self._split = split
        self._fits = _fits_of(split, chooses)
        self._chooses = chooses
        # Beside cluster means, a gradient is of kernel values. A method that declares nothing may send any sums.
        self._is_linear = "hessians" in kinds or not kinds or ("gradients" in kinds and "means" not in kinds)
        self._is_linear &= not needs.fits_cells
        self._holds_rows = "rows" in kinds  # The method sends whole rows, which a site has expressly allowed.
        self._site_intercepts = needs.fits_site_intercepts
        self._in_doubt: tuple[HeldBack, ...] = ()
        self._rough: Schema | None = None  # The roughly scaled model, if step 2 can use it.
        self._has_thin_column = False
        self._summed: list[_Summed] = []
        self._agreed: Schema | None = None
        self.doubts = LeverageDoubts()

    def census_job(self, sites: Federation) -> None:
        """Find the fits that some site's own rows leave in doubt. `sites` has the draft schema."""
        if not self._is_linear:
            return
        lacks_knots = any(not spline.knots for spline in splines_of(sites.schema))
        model = _unscaled_model(sites.schema, lacks_knots)
        if model.design.width > 2 * MAX_COLUMNS:  # A draft has more columns than the model.
            return
        min_cell = self.policy.min_group_rows
        total = sites.under(model).evidence(FindDoubts(fits=self._fits, folds=len(self._split.folds), enough=min_cell))
        # The last two count the sites that would add to an adjustment for site, and those that would stand out in it.
        *doubting_sites, contributing_sites, exposed_sites = total.sites
        if exposed_sites and model.options.formulas().has_random_sites:  # Nobody learns which cause a site had.
            exposure = Exposure(is_tiny=True, shows_few=True, sites=len(sites.header.peers), schema=model)
            self._require(HIDDEN_SITE_EFFECTS, exposure)
        self._in_doubt = tuple(
            fit for fit, n_sites in zip(self._fits, doubting_sites, strict=True) if n_sites or lacks_knots
        )
        # `apart` counts the rows in which each column differs within a site: in all rows, and then in each part.
        # If they are few, the column's products are a few patients' rows, so they wait for the rule on rare values.
        self._has_thin_column = bool(is_few(total.apart, min_cell).any())
        sites_hide_each_other = contributing_sites >= self.policy.min_sites_in_total and not exposed_sites
        self.doubts = LeverageDoubts(
            in_doubt=_NOTHING_HELD_BACK in self._in_doubt,
            is_safe_within_sites=sites_hide_each_other and not is_few(total.apart[0], min_cell).any(),
        )
        if not lacks_knots and not compound_terms(model.design):
            self._rough = _roughly_scaled(model, total.sizes)

    def beside_the_columns(self, sites: Federation, job: Callable[[Federation], Result]) -> Result:
        """Run the job that totals the columns."""
        return self._beside(sites, job, self._rough)

    def beside_the_terms(self, sites: Federation, job: Callable[[Federation], Result]) -> Result:
        """Run the job that counts the rows behind interactions and splines, if it has any to count."""
        model = _spanning(sites.schema)
        return self._beside(sites, job, model if compound_terms(model.design) else None)

    def note_scaling(self, agreed: Schema) -> None:
        """Keep the unweighted means and scales of all rows."""
        self._agreed = agreed

    def take_folds(self, joins: int) -> None:
        """Change to other folds than the census judged. Fewer rows can raise a leverage, so all are in doubt."""
        if self._is_linear:
            fits = _fits_of(self._split, self._chooses, joins)
            self._in_doubt = tuple(fit for fit in fits if fit != _NOTHING_HELD_BACK or fit in self._in_doubt)
        self._summed = []

    def settle(self, sites: Federation, by_fold: Mapping[int, Schema] | None = None) -> None:
        """Get the products that are still lacking.

        This takes a trip only if they could not go with other totals, or if a fold has a simpler model.
        """
        assert self._agreed is not None
        if _is_too_wide(sites.design.width, sites, self.policy):
            self._in_doubt = ()  # The gate refuses such a Hessian. Without one, only each column is judged.
        # A fold with a simpler model needs products of its own. The other fits share the model of all rows.
        fits_by_model: list[tuple[Schema, list[HeldBack]]] = []
        for fold, schema in (by_fold or {}).items():
            if schema.design.names != sites.design.names:
                fits_by_model.append((as_published(schema), [fit for fit in self._in_doubt if fit[:1] == (fold,)]))
        simpler = {fit for _, fits in fits_by_model for fit in fits}
        others = [fit for fit in self._in_doubt if fit not in simpler]
        if self._summed and self._still_serves(self._summed[0], sites):
            self._summed = [
                summed._replace(products={fit: summed.products[fit] for fit in others}) for summed in self._summed
            ]
        else:
            self._summed = []
            fits_by_model.insert(0, (_spanning(sites.schema), others))
        sites.together([(model, partial(self._sum_products, fits)) for model, fits in fits_by_model if fits])

    def verdict(self, sites: Federation) -> None:
        """Have the sites judge their patients, and raise at an objection. It goes ahead of the method's first trip."""
        assert self._agreed is not None
        jobs: list[tuple[Schema, Callable[[Federation], Any]]] = []
        if not self._holds_rows and judged_columns(self._agreed):
            jobs.append((_spanning(specified(self._agreed, sites.design.knots)), self._judge_columns))
        jobs += [(summed.model, partial(self._judge_terms, summed)) for summed in self._summed if summed.products]
        sites.together(jobs)

    def _beside(self, sites: Federation, job: Callable[[Federation], Result], model: Schema | None) -> Result:
        """Run the job and, if they are needed and may be asked for yet, total the model's products in its trip."""
        if model is None or not self._in_doubt or self._has_thin_column:
            return job(sites)
        if _is_too_wide(model.design.width + 1, sites, self.policy):
            return job(sites)
        return sites.together([(sites.schema, job), (model, partial(self._sum_products, self._in_doubt))])[0]

    def _still_serves(self, summed: _Summed, sites: Federation) -> bool:
        """Return whether products that were asked for before the columns were agreed are good for the final model."""
        assert self._agreed is not None
        if summed.model is not self._rough:
            return True
        if any(feature.stand_in is not None for feature in sites.design.predictors):
            return False  # Rare levels have been merged since.
        was_clipped = any(np.abs(matrix).max() >= _MAX_PRODUCT for matrix in summed.products.values())
        return not was_clipped and _is_near(summed.model, self._agreed, sites.rows)

    def _within_sites(self, model: Schema) -> bool:
        """Return whether the model compares patients only within sites, as a Cox model stratified by site does."""
        return self._site_intercepts or model.is_stratified_by_site

    def _views(self, model: Schema) -> list[_View]:
        """A mixed model lies between a pooled one and one within its groups, so it is judged as each of those."""
        formulas = model.options.formulas()
        views = [_View(within_sites=self._within_sites(model))]
        if formulas.has_random_sites:
            views.append(_View(within_sites=True))
        if any(term.column is not None for term in formulas.all_random()):
            views.append(_View(within_groups=True))
        return views

    def _sum_products(self, fits: Sequence[HeldBack], sites: Federation) -> None:
        """Total X'WX of the sites' schema for each of these fits, and keep it."""

        def sum_for(view: _View, job: Federation) -> _Summed:
            total = job.total(SumProducts(fits=tuple(fits), **view._asdict()))
            return _Summed(job.schema, dict(zip(fits, total.products, strict=True)), view)

        views = self._views(sites.schema)
        summed = sites.together([(sites.schema, partial(sum_for, view)) for view in views])
        self._summed += summed

    def _judge_terms(self, summed: _Summed, sites: Federation) -> None:
        """Send the sites a root of each total, from which they work out their leverages. Raise if any objects."""
        products = summed.products
        roots = np.array([root_of(matrix) for matrix in products.values()])
        request = JudgeTerms(fits=tuple(products), roots=roots, **summed.view._asdict())
        for held_back, objections in zip(products, sites.total(request).sites, strict=True):
            causes = zip(possible_causes(sites.schema), objections, strict=False)
            names = [name for name, n_sites in causes if n_sites]
            self._require(LOW_LEVERAGE, Carried(names, in_fold=bool(held_back)))

    def _judge_columns(self, sites: Federation) -> None:
        """Ask whether one patient's value dominates any single column. Raise if a site says so."""
        objections = zip(judged_columns(sites.schema), sites.total(JudgeColumns()).sites, strict=True)
        names = [feature.name for feature, n_sites in objections if n_sites]
        self._require(NO_DOMINANT_VALUE, Carried(names))

    def _require(self, rule: Limit[Evidence], evidence: Evidence) -> None:
        try:
            rule.require(evidence, self.policy)
        except Refusal as refusal:
            raise RunError(f"The sites' policy refuses this ({refusal.rule}): {refusal.why}") from None


def _is_too_wide(n_columns: int, sites: Federation, policy: Policy) -> bool:
    """Return whether the products could be solved for the rows, as a Hessian could. They are then not asked for."""
    assert sites.header.census is not None
    sizes = sites.header.census.sizes(sites.header.split)
    return n_columns > MAX_COLUMNS or not NARROW_HESSIAN.allows(Hessian(n_columns, sizes), policy)


def _fits_of(split: Split, chooses: bool, joins: int = 0) -> tuple[HeldBack, ...]:
    """Return the parts that each fit of a study holds back, as `choosing.py` has them.

    For three folds these are (), (0,), (1,) and (2,). A study that `chooses` settings adds (0, 1), (0, 2) and (1, 2).
    """
    folds = split.joined(joins)
    validated = [fold for fold in folds if fold[0] in split.validated]
    fits = [_NOTHING_HELD_BACK]
    fits += validated if split.holdout else folds
    if chooses:
        nested = {tuple(sorted(outer + inner)) for outer in validated for inner in folds if inner != outer}
        fits += sorted(nested)
    return tuple(fits)


def _unscaled_model(draft: Schema, lacks_knots: bool) -> Schema:
    """Return the model that the census judges. If the knots are not known yet, each spline is a straight line."""
    features = tuple(replace(feature, mean=0.0, scale=1.0, constant=False) for feature in draft.design.features)
    model = _spanning(specified(replace(draft, design=replace(draft.design, features=features))))
    if not lacks_knots:
        return model
    terms = [tuple(replace(factor, df=0, knots=()) for factor in term) for term in model.design.model_terms]
    return with_terms(model, Formula(tuple(dict.fromkeys(terms)), True))


def _spanning(schema: Schema) -> Schema:
    """Return one model with the terms of both the study's model and the one that it is tested against.

    Dropping columns never raises a leverage, so to judge this model is to judge both.
    """
    if schema.options.against is not None:
        schema = with_terms(schema, Formula(tuple(dict.fromkeys(formulas_of(schema).terms())), True))
    return as_published(schema)


def _roughly_scaled(model: Schema, sizes: np.ndarray) -> Schema:
    """Return the model with means and scales from the census's rough `sizes`, which has a line for each number."""
    sizes_by_number = iter(sizes)

    def scaled(feature: Feature) -> Feature:
        if feature.levels is not None:
            return feature
        n_sites, summed_centres, summed_squares = next(sizes_by_number)
        if not n_sites:
            return feature
        centre = summed_centres / n_sites
        spread = math.sqrt(summed_squares / n_sites - centre**2)
        return replace(feature, mean=float(centre), scale=spread or abs(float(centre)) or 1.0)

    return replace(model, design=replace(model.design, features=tuple(map(scaled, model.design.features))))


def _is_near(rough: Schema, agreed: Schema, n_rows: int) -> bool:
    """Return whether the rough scaling was near enough to the agreed one for the products to keep their digits."""
    for feature in judged_columns(agreed):
        guess = rough.design.feature(feature.name)
        is_centred = abs(guess.mean - feature.mean) <= _MAX_OFFSET * feature.scale
        is_scaled = n_rows**-0.5 <= feature.scale / guess.scale <= _MAX_SCALE
        if not (is_centred and is_scaled):
            return False
    return True
