"""Logistic regression of two classes, and multinomial regression of more."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from dsml_flower.families.base import Family
from dsml_flower.families.links import LogitLink

if TYPE_CHECKING:
    from dsml_flower.families.likelihoods.base import Likelihood, SiteRows
    from dsml_flower.families.likelihoods.row_losses import RowLoss


class Binomial(Family):
    name = "binomial"
    outcome_kind = "classes"
    suits_classifiers = True

    link = LogitLink()
    gives_log_likelihood = True  # That of a perfect fit is 0.
    takes_firth = True
    takes_random_effects = True
    small_sites_inflate = True
    fixed_dispersion = 1.0

    measures = ("accuracy", "balanced_accuracy", "auc", "average_precision", "log_loss", "brier")
    metrics = measures

    short_name = "logistic"
    modelled = "odds"
    ratio_name = "odds ratio"

    def model_name(self, n_classes: int) -> str:
        return "multinomial logistic regression" if n_classes > 2 else "logistic regression"

    def n_functions(self, n_classes: int) -> int:
        """The first class has no function."""
        return max(n_classes - 1, 1)

    def likelihood(self, rows: SiteRows) -> Likelihood:
        from dsml_flower.families.likelihoods.binomial import BinomialLikelihood

        return BinomialLikelihood(rows.X, rows.y, rows.weights, self.n_functions(rows.n_classes))

    def row_loss(self) -> RowLoss:
        from dsml_flower.families.likelihoods.row_losses import LogisticLoss

        return LogisticLoss()

    def has_conditional_likelihood(self, n_classes: int) -> bool:
        return n_classes == 2

    def loss_at_zero(self, total_weight: float, n_functions: int) -> float:
        """All classes are then equally likely."""
        return total_weight * math.log(n_functions + 1)
