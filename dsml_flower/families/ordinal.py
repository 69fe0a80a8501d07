"""Proportional odds regression of ordered classes, with the signs and thresholds of MASS::polr."""

from __future__ import annotations

from typing import TYPE_CHECKING

from dsml_flower.families.base import Family
from dsml_flower.families.binomial import Binomial
from dsml_flower.families.links import LogitLink

if TYPE_CHECKING:
    import numpy as np

    from dsml_flower.families.likelihoods.base import Likelihood, SiteRows


class Ordinal(Family):
    name = "ordinal"
    outcome_kind = "classes"
    is_ordered = True

    link = LogitLink()
    gives_log_likelihood = True  # That of a perfect fit is 0.
    extra_at_fresh_start = 0.01
    small_sites_inflate = True
    fixed_dispersion = 1.0

    measures = ("concordance", *Binomial.measures)
    metrics = Binomial.metrics

    short_name = "proportional odds"
    modelled = "odds of a higher class"
    ratio_name = "odds ratio"
    methods_sentences = ("An odds ratio above 1 stands for higher odds of a higher class, at every threshold alike.",)

    def n_extra(self, n_classes: int) -> int:
        """They are the gaps between the thresholds. The first threshold is the intercept, with its sign changed."""
        return n_classes - 2

    def likelihood(self, rows: SiteRows) -> Likelihood:
        from dsml_flower.families.likelihoods.ordinal import OrdinalLikelihood

        return OrdinalLikelihood(rows.X, rows.y, rows.weights, 1, rows.n_classes)

    def mean_terms(self, linear_predictor: np.ndarray, extra: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        from dsml_flower.families.likelihoods.ordinal import probability_terms

        return probability_terms(linear_predictor, extra)
