"""The search for narrow bands. The coordinator makes it on totals, and a site with its own rules on its own rows."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dsml_flower.disclosure.group_sizes import HIDDEN_PATTERNS, HIDDEN_SIZES, SIZE_BINS, Band, Counts, Cover
from dsml_flower.disclosure.hat_matrix import root_of
from dsml_flower.disclosure.policy import Policy
from dsml_flower.methods.regression.mixed.bands.messages import CountSizes, JudgeBands, SumBandProducts
from dsml_flower.tables.formula.grouping_terms import RandomTerm
from dsml_flower.tables.formula.random_design import random_columns
from dsml_flower.tables.formula.specification import random_terms_of_both
from dsml_flower.tables.schema import Schema

_MAX_TRIPS = 5  # After these, one band takes in all sizes. That keeps a study within 20 trips.


def finest_terms(schema: Schema) -> list[RandomTerm]:
    """Return the terms of a linear model whose groups can be small, in the study's formula and in ⟦against⟧.

    The sites' own term is among them only if it is a lone intercept. Otherwise a tiny site stops the study.
    """
    if not schema.family.is_least_squares:
        return []
    terms = random_terms_of_both(schema)
    of_columns = [term for term in terms if term.column is not None]
    if of_columns or any(term.slopes for term in terms):
        return of_columns
    return list(terms)


class Search:
    def __init__(self, total: Callable[[Any], Any], schema: Schema, policy: Policy) -> None:
        """`total` takes a request to the sum of its replies. `schema` has the columns of all the study's models."""
        self._total = total
        self._schema = schema
        self._policy = policy
        self._products: dict[Band, np.ndarray] = {}
        self._trips = 0

    def bands(self, is_final_fit: bool) -> tuple[Band, ...]:
        """Return the bands that hold a small group, or raise a `Refusal` if nothing hides one."""
        terms = finest_terms(self._schema)
        if not (terms and HIDDEN_SIZES.applies(self._policy)):
            return ()
        if not any(term.slopes for term in terms):
            return self._bands_of_sizes(terms[0], is_final_fit)
        for term in terms:
            HIDDEN_PATTERNS.require(Cover(term, self._hides_patterns(term, is_final_fit)), self._policy)
        return ()

    def _bands_of_sizes(self, term: RandomTerm, is_final_fit: bool) -> tuple[Band, ...]:
        counts = self._count_sizes(term)
        all_in_one = [Band.of(counts, 0, SIZE_BINS)]
        # A fold's sums by size, set against the final fit's, would give its held-back groups' by size.
        bands = HIDDEN_SIZES.first_bands(counts, self._policy) if is_final_fit else all_in_one
        more_groups = self._policy.min_group_rows
        if term.column is None:  # To take in larger sites needs a trip for their products, so there are fewer tries.
            more_groups *= 2
        while True:
            needed = HIDDEN_SIZES.with_small_groups(bands, counts)
            HIDDEN_SIZES.require(Cover(term, self._are_enough(needed)), self._policy)
            exposed = self._exposed(term, needed, len(bands), by_pattern=False) if is_final_fit else []
            if not exposed:
                return tuple(needed)
            HIDDEN_SIZES.require(Cover(term, is_hidden=len(bands) > 1), self._policy)
            bands = HIDDEN_SIZES.widened(bands, exposed, counts, more_groups)
            if self._trips >= _MAX_TRIPS:
                bands = all_in_one

    def _hides_patterns(self, term: RandomTerm, is_final_fit: bool) -> bool:
        if is_final_fit and not HIDDEN_PATTERNS.hides_sizes(self._count_sizes(term), self._policy):
            return False
        histograms = [Counts(*counts) for counts in self._ask(CountSizes(term=term, by_pattern=True)).counts]
        n_effects = len(random_columns(term, self._schema.design, {}))
        if not HIDDEN_PATTERNS.can_be_told_apart(histograms[0], n_effects):
            return True
        patterns = [HIDDEN_PATTERNS.of_small_groups(counts) for counts in histograms]
        if not all(map(self._are_enough, patterns)):
            return False
        return not (is_final_fit and self._exposed(term, patterns[0], n_bands=0, by_pattern=True))

    def _count_sizes(self, term: RandomTerm) -> Counts:
        return Counts(*self._ask(CountSizes(term=term, by_pattern=False)).counts[0])

    def _are_enough(self, bands: Sequence[Band]) -> bool:
        return all(HIDDEN_SIZES.is_enough(band, self._policy) for band in bands)

    def _exposed(self, term: RandomTerm, bands: Sequence[Band], n_bands: int, by_pattern: bool) -> list[Band]:
        """Return the bands in which some site finds that a small group stands out."""
        if not bands:
            return []
        self._sum_products(term, bands, by_pattern)
        roots = np.array([root_of(self._products[band]) for band in bands])
        request = JudgeBands(term=term, by_pattern=by_pattern, bands=tuple(bands), roots=roots, n_bands=n_bands)
        return [band for band, n_sites in zip(bands, self._ask(request).sites, strict=True) if n_sites]

    def _sum_products(self, term: RandomTerm, bands: Sequence[Band], by_pattern: bool) -> None:
        """Keep each band's products. They take a trip unless the last bands' add up to them."""
        last = {} if by_pattern else self._products
        parts = {band: [part for part in last if band.start <= part.start < band.stop] for band in bands}
        if all(sum(part.groups for part in parts[band]) == band.groups for band in bands):
            products = [np.sum([last[part] for part in parts[band]], axis=0) for band in bands]
        else:
            products = self._ask(SumBandProducts(term=term, by_pattern=by_pattern, bands=tuple(bands))).products
        self._products = dict(zip(bands, products, strict=True))

    def _ask(self, request: Any) -> Any:
        self._trips += 1
        return self._total(request)
