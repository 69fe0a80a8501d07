"""A site's part in finding the bands, and its check of those that it is sent. It needs NumPy only."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np

from dsml_flower.disclosure.group_sizes import HIDDEN_SIZES, SIZE_BINS, Band, Counts, Cover, size_bins
from dsml_flower.disclosure.lone_groups import NO_LONE_GROUPS, Likeness
from dsml_flower.disclosure.random_effects import HIDDEN_GROUPS, HIDDEN_SITE_EFFECTS
from dsml_flower.methods.regression.mixed.bands.messages import (
    PATTERN_BINS,
    PATTERN_HASHES,
    BandObjections,
    BandProducts,
    CountSizes,
    JudgeBands,
    OfGroups,
    SizeCounts,
    SumBandProducts,
)
from dsml_flower.methods.regression.mixed.bands.search import Search, finest_terms
from dsml_flower.models.matrix import Matrix
from dsml_flower.site.answers.leverage import matrix_of
from dsml_flower.site.handlers import handles
from dsml_flower.site.site import Rows
from dsml_flower.tables.formula.grouping_terms import RandomTerm
from dsml_flower.tables.formula.random_design import group_numbers, random_columns, random_matrix
from dsml_flower.tables.formula.specification import formulas_of, with_terms
from dsml_flower.tables.formula.structure import Formula
from dsml_flower.tables.table import Table

_PATTERN_STEP = 1e-6  # of the products of scaled columns. Any smaller difference is rounding error.
_HASH_PRIME = 2**31 - 1
_HASH_FACTORS = (48_271, 69_621)


class _Groups(NamedTuple):
    """The groups of one random term, in some of a site's rows."""

    table: Table
    numbers: np.ndarray  # each row's group
    weights: np.ndarray  # each row's
    is_small: np.ndarray

    def sum(self, values: np.ndarray | float) -> np.ndarray:
        return np.bincount(self.numbers, self.weights * values, minlength=len(self.is_small))

    def counted(self, bins: np.ndarray, n_bins: int) -> Counts:
        """Return the histogram. `bins` has each group's."""
        return Counts(
            groups=np.bincount(bins, minlength=n_bins),
            small_groups=np.bincount(bins[self.is_small], minlength=n_bins),
            patients=self.table.patients_by(bins[self.numbers], n_bins),
            rows=np.bincount(bins, self.sum(1.0), minlength=n_bins),
        )


@handles(CountSizes)
def count_sizes(request: CountSizes, rows: Rows) -> SizeCounts:
    if not len(rows.y):
        counts = np.zeros(request.shapes(rows.schema)["counts"])
        # It is taken for a tiny site, or the report's word on bands would tell a few patients from none.
        is_like_a_few = request.term.column is None and HIDDEN_SIZES.applies(rows.site.policy)
        Counts(*counts[0]).small_groups[0] = is_like_a_few and not rows.site.is_a_stand_in
        return SizeCounts(rows=0, counts=counts)
    if rows.site.name in rows.header.left_out and request.by_pattern:
        _own_bands(rows)  # Its own sums follow from the fits with it and without it.
    return _for_the_total(request, rows)


@handles(SumBandProducts)
def sum_band_products(request: SumBandProducts, rows: Rows) -> BandProducts:
    if _shares_bands(rows):
        are_enough = all(HIDDEN_SIZES.is_enough(band, rows.site.policy) for band in request.bands)
        HIDDEN_SIZES.require(Cover(request.term, are_enough), rows.site.policy)
    return _for_the_total(request, rows)


@handles(JudgeBands)
def judge_bands(request: JudgeBands, rows: Rows) -> BandObjections:
    return _for_the_total(request, rows)


def loadings(rows: Rows, sent: Sequence[Band]) -> np.ndarray:
    """Return what the effect of each training row's finest group is multiplied by: √(m / n), or 1 outside any band."""
    term = rows.design.random[-1]
    finest = finest_terms(rows.schema)
    if term not in finest or not HIDDEN_SIZES.applies(rows.site.policy):
        bands = sent if term in finest else ()
    elif not rows.on_totals:
        bands = _own_bands(rows)
    elif any(other.slopes for other in finest):
        bands = ()
    else:
        _require_cover(term, sent, rows)
        bands = sent
    if not bands:
        return np.ones(len(rows.y))
    groups = _groups(term, rows)
    sizes = groups.sum(1.0)
    bins = size_bins(sizes)
    ratios = np.ones(len(sizes))
    for band in bands:
        is_in_band = band.holds(bins) & (sizes > 0)
        ratios[is_in_band] = band.mean_size / sizes[is_in_band]
    return np.sqrt(ratios)[groups.numbers]


def require_no_lone_group(term: RandomTerm, rows: Rows) -> None:
    """Hold a column's groups to the rule of the binomial and Poisson families, under the site's own rules."""
    family = rows.schema.family
    if family.is_least_squares or not (HIDDEN_SIZES.applies(rows.site.policy) and _is_final_fit(rows)):
        return
    by_pattern = _pattern_counts(term, rows)[0] if family.predicts_classes else None
    NO_LONE_GROUPS.require(Likeness(term, _size_counts(term, rows), by_pattern), rows.site.policy)


def _require_cover(term: RandomTerm, bands: Sequence[Band], rows: Rows) -> None:
    """Check the coordinator's bands against the site's own groups and its own policy."""
    policy = rows.site.policy
    own = _size_counts(term, rows)
    is_covered = HIDDEN_SIZES.covers(bands, own, policy)
    if not _is_final_fit(rows) and own.small_groups.any():
        is_covered = is_covered and [(band.start, band.stop) for band in bands] == [(0, SIZE_BINS)]
    if not is_covered:
        raise HIDDEN_SIZES.refusal(
            policy, "it was asked for a linear mixed model's sums in bands of sizes that do not hide its small groups."
        )


def _own_bands(rows: Rows) -> tuple[Band, ...]:
    """Search the site's own rows. The columns are those of the whole study, so that all its models get the same."""
    if all(term.column is None for term in finest_terms(rows.schema)):
        return ()  # Its own rules leave it enough patients, in each part too.
    schema = with_terms(rows.schema, Formula(tuple(dict.fromkeys(formulas_of(rows.schema).terms())), True))
    spanning = replace(rows, header=replace(rows.header, schema=schema))
    return Search(lambda request: _answer(request, spanning), schema, rows.site.policy).bands(_is_final_fit(rows))


def _is_final_fit(rows: Rows) -> bool:
    return rows.header.fold is None and not rows.header.left_out


def _shares_bands(rows: Rows) -> bool:
    return rows.on_totals or not HIDDEN_SIZES.applies(rows.site.policy)


def _for_the_total(request: Any, rows: Rows) -> Any:
    """A site with its own rules has its own bands, so it hides no other's groups, and sends zeros."""
    if _shares_bands(rows):
        return _answer(request, rows)
    zeros = {name: np.zeros(shape) for name, shape in request.shapes(rows.schema).items()}
    return request.answer(rows=len(rows.y), **zeros)


def _answer(request: CountSizes | SumBandProducts | JudgeBands, rows: Rows) -> Any:
    if isinstance(request, CountSizes):
        histograms = _pattern_counts(request.term, rows) if request.by_pattern else [_size_counts(request.term, rows)]
        return SizeCounts(rows=len(rows.y), counts=np.array(histograms, float))
    groups = _groups(request.term, rows)
    bins = _bins(request, groups, rows)
    sums = np.column_stack([groups.sum(column) for column in matrix_of(rows).dense().T])
    scaled_means = sums / np.sqrt(np.maximum(groups.sum(1.0), 1))[:, None]
    if isinstance(request, SumBandProducts):
        in_bands = [scaled_means[band.holds(bins)] for band in request.bands]
        return BandProducts(rows=len(rows.y), products=np.array([means.T @ means for means in in_bands]))
    objections = [
        HIDDEN_SIZES.stands_out(scaled_means[band.holds(bins) & groups.is_small], root, rows.site.policy)
        or _shows_in_the_site(request, band, groups, bins, rows)
        for band, root in zip(request.bands, request.roots, strict=True)
    ]
    return BandObjections(rows=len(rows.y), sites=np.array(objections, float))


def _shows_in_the_site(request: JudgeBands, band: Band, groups: _Groups, bins: np.ndarray, rows: Rows) -> bool:
    is_nested = request.term.column is not None and rows.schema.options.formulas().has_random_sites
    if request.by_pattern or not is_nested:
        return False
    own = Band.of(groups.counted(bins, SIZE_BINS), band.start, band.stop)
    return HIDDEN_SIZES.shows_in_its_site(own, len(rows.header.peers), request.n_bands, rows.site.policy)


def _groups(term: RandomTerm, rows: Rows, table: Table | None = None) -> _Groups:
    """Return the groups of the training rows, or of another part of the site's table."""
    table = rows.training if table is None else table
    numbers = group_numbers(term, table)
    name = rows.schema.options.weights
    weights = np.ones(table.n_rows) if name is None else table.column(name).values
    is_small = HIDDEN_GROUPS.are_small(table, numbers, rows.site.policy)
    if term.column is None and rows.header.fold is not None:
        is_small |= HIDDEN_SITE_EFFECTS.has_thin_part(rows, rows.site.policy)
    return _Groups(table, numbers, weights, is_small)


def _bins(request: OfGroups, groups: _Groups, rows: Rows) -> np.ndarray:
    return _pattern_bins(request.term, groups, rows)[0] if request.by_pattern else size_bins(groups.sum(1.0))


def _size_counts(term: RandomTerm, rows: Rows) -> Counts:
    groups = _groups(term, rows)
    return groups.counted(size_bins(groups.sum(1.0)), SIZE_BINS)


def _pattern_counts(term: RandomTerm, rows: Rows) -> list[Counts]:
    training = _groups(term, rows)
    held_back = _groups(term, rows, rows.table.take(np.flatnonzero(~rows.header.trains_on(rows.parts))))
    histograms = [training.counted(bins, PATTERN_BINS) for bins in _pattern_bins(term, training, rows)]
    return [*histograms, held_back.counted(_pattern_bins(term, held_back, rows)[0], PATTERN_BINS)]


def _pattern_bins(term: RandomTerm, groups: _Groups, rows: Rows) -> np.ndarray:
    """Return, for each hash, the bin of each group's pattern, as the rule of the model's family defines that."""
    hashes = np.zeros((PATTERN_HASHES, len(groups.is_small)), np.int64)
    if not groups.table.n_rows:
        return hashes
    if rows.schema.family.is_least_squares:
        Z = random_matrix(random_columns(term, rows.design, {}), rows.design, groups.table).T
        columns = [left * right for left, right in combinations_with_replacement(Z, 2)]
    else:
        columns = list(Matrix.of(rows.design, groups.table).dense().T)
    for column in columns:
        steps = np.rint(groups.sum(column) / _PATTERN_STEP) % _HASH_PRIME
        hashes = (hashes + steps.astype(np.int64)) * np.array(_HASH_FACTORS)[:, None] % _HASH_PRIME
    return hashes % PATTERN_BINS
