"""Drawing a column's gaps from its equation times the likelihood of the outcome.

That is the substantive-model-compatible specification of Bartlett, Seaman, White and Carpenter (2015). The equation
then leaves the outcome out. Classes are drawn exactly. A measurement takes a Markov step among a few candidates, where
the paper rejects until one is accepted, so every sweep takes the same time.
"""

import math

import numpy as np

from dsml_flower.tables.chained.effects import Effects, Observed, drawn_effects
from dsml_flower.tables.chained.frame import Frame
from dsml_flower.tables.chained.layout import Equation, Parameters
from dsml_flower.tables.chained.likelihoods import Count, Measurement
from dsml_flower.tables.chained.outcome_model import Fitted
from dsml_flower.tables.chained.plan import indicators
from dsml_flower.tables.chained.responses import Multinomial, Normal

_N_CANDIDATES = 5
# A measurement or a count can leave a gap so little room that few candidates from its whole distribution would do.
_N_NEAR_CANDIDATES = 2
_NEAR = 0.25  # as a share of the residual SD
_NUDGE = 1e-3  # in SDs, for a derivative


class Column:
    """One incomplete column of a chain's matrix, in one sweep. Drawing it updates `outcome`, but not the matrix."""

    def __init__(
        self, frame: Frame, matrix: np.ndarray, equation: Equation, parameters: Parameters, outcome: Fitted
    ) -> None:
        self._frame = frame
        self._matrix = matrix
        self._equation = equation
        self._parameters = parameters
        self._outcome = outcome

    def drawn(
        self, fixed: np.ndarray, gaps: np.ndarray, seen: np.ndarray, effects: Effects, random: np.random.Generator
    ) -> tuple[np.ndarray, Effects]:
        """Return the lines of the rows in `gaps`, and the site's effect. `fixed` is the equation's linear predictor."""
        draw = self._drawn_classes if self._equation.source.n_classes else self._drawn_measurements
        return draw(fixed, gaps, seen, effects, random)

    def _drawn_classes(
        self, fixed: np.ndarray, gaps: np.ndarray, seen: np.ndarray, effects: Effects, random: np.random.Generator
    ) -> tuple[np.ndarray, Effects]:
        """Given the outcome, a class's log odds gain its log likelihood ratio. Observed rows then give the effect."""
        source = self._equation.source
        n_rows = self._frame.n_rows
        lines = self._matrix[self._equation.lines]
        every_class = indicators(np.repeat(np.arange(source.n_classes), n_rows), source.n_classes)
        parts = self._parts(np.arange(n_rows), every_class, source.n_classes)
        old_parts = _chosen(parts, source.number_of(lines).astype(int))
        by_class = self._outcome.linear_predictor - old_parts + parts
        log_likelihoods = self._outcome.likelihood.log_likelihood(self._outcome.y, by_class).sum(axis=1)
        log_odds = fixed + log_likelihoods[1:] - log_likelihoods[0]

        response = Multinomial()
        if self._parameters.site_sd > 0:
            observed = Observed(lines.take(seen, axis=1), log_odds.take(seen, axis=1), seen)
            effects = drawn_effects(observed, response, self._parameters, effects, random)
        drawn = response.draw(response.mean(log_odds.take(gaps, axis=1) + effects.site[:, None]), random)
        classes = source.number_of(drawn).astype(int)
        self._outcome.linear_predictor[:, gaps] = _chosen(by_class.take(gaps, axis=2), classes)
        return drawn, effects

    def _drawn_measurements(
        self, fixed: np.ndarray, gaps: np.ndarray, seen: np.ndarray, effects: Effects, random: np.random.Generator
    ) -> tuple[np.ndarray, Effects]:
        """The outcome tilts the observed values too, so the site's effect is drawn from all of its rows."""
        parameters = self._parameters
        lines = self._matrix[self._equation.lines]
        values = lines[0, gaps]
        old_parts, nudged_parts = self._parts(gaps, np.append(values, values + _NUDGE)[None], 2)
        if parameters.site_sd > 0:
            completed = Observed(lines, fixed, self._frame.clusters)
            site = drawn_effects(completed, Normal(parameters.residual_sd), parameters, effects, random).site
            residuals = lines[0, seen] - fixed[0, seen] - site
            shift = self._drawn_shift(residuals, site[0], gaps, (nudged_parts - old_parts) / _NUDGE, random)
            effects = Effects(site + shift, None)
            values = values + shift

        others = self._outcome.linear_predictor[:, gaps] - old_parts
        means = fixed[0, gaps] + effects.site
        spreads = [(1.0, _N_CANDIDATES)]
        if isinstance(self._outcome.likelihood, Measurement | Count):
            spreads.append((_NEAR, _N_NEAR_CANDIDATES))
        for spread, n_candidates in spreads:
            candidates = means + _candidates(values - means, parameters.residual_sd, spread, n_candidates, random)
            by_candidate = others + self._parts(gaps, candidates.reshape(1, -1), len(candidates))
            log_likelihoods = self._outcome.likelihood.log_likelihood(self._outcome.y[:, gaps], by_candidate)
            choices = _drawn_indices(log_likelihoods.sum(axis=1), random)
            values = candidates[choices, np.arange(len(gaps))]
        self._outcome.linear_predictor[:, gaps] = _chosen(by_candidate, choices)
        return values[None], effects

    def _drawn_shift(
        self, residuals: np.ndarray, site: float, gaps: np.ndarray, slopes: np.ndarray, random: np.random.Generator
    ) -> float:
        """Draw how far the site's effect and its imputed values move together, and move its baseline to make up.

        Where a site has few values or none, each would otherwise hold the others in place (Yu and Meng, 2011).
        `residuals` are those of the observed values, and `slopes` are the linear predictors' in the imputed ones.
        """
        outcome = self._outcome
        scores, curvatures = outcome.likelihood.derivatives(outcome.y, outcome.linear_predictor)
        level_scores = scores.sum(axis=1) - outcome.level_precision * outcome.levels
        level_precisions = curvatures.sum(axis=1) + outcome.level_precision
        weighted_slopes = curvatures[:, gaps] * slopes
        made_up = weighted_slopes.sum(axis=1) / level_precisions

        variance = self._parameters.residual_sd**2
        prior_precision = self._parameters.site_sd**-2
        gradient = residuals.sum() / variance - prior_precision * site
        gradient += np.vdot(scores[:, gaps], slopes) - made_up @ level_scores
        precision = len(residuals) / variance + prior_precision
        precision += max(np.vdot(weighted_slopes, slopes) - made_up**2 @ level_precisions, 0)
        shift = gradient / precision + random.standard_normal() / math.sqrt(precision)
        outcome.levels[:] -= shift * made_up
        outcome.linear_predictor[:] -= shift * made_up[:, None]
        return shift

    def _parts(self, row_indices: np.ndarray, candidates: np.ndarray, n_candidates: int) -> np.ndarray:
        """Return what the column and its terms would add to the linear predictors, by candidate, function and row.

        `candidates` has the column's lines for all of the rows, once for each candidate.
        """
        coefficients = self._outcome.coefficients
        parts = coefficients[:, self._equation.lines].dot(candidates)
        repeated = np.tile(row_indices, n_candidates)
        for place, lines in self._frame.terms_with(self._matrix, self._equation, repeated, candidates):
            parts += coefficients[:, place].dot(lines)
        return parts.reshape(len(parts), n_candidates, len(row_indices)).swapaxes(0, 1)


def _candidates(residuals: np.ndarray, sd: float, spread: float, count: int, random: np.random.Generator) -> np.ndarray:
    """Return the residuals, and then `count` others for each. With a `spread` of 1, those are independent of them.

    The others are two steps away, by way of one centre, and each step keeps the normal distribution. So all are
    exchangeable, and a choice by likelihood alone keeps the distribution given the outcome (Tjelmeland, 2004).
    """
    kept = math.sqrt(1 - spread**2)
    noise = spread * sd * random.standard_normal((1 + count, len(residuals)))
    centres = kept * residuals + noise[0]
    return np.vstack([residuals, kept * centres + noise[1:]])


def _drawn_indices(log_weights: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Draw a row for each column."""
    cumulative = np.cumsum(np.exp(log_weights - log_weights.max(axis=0)), axis=0)
    return np.count_nonzero(cumulative[:-1] <= cumulative[-1] * random.random(cumulative.shape[1]), axis=0)


def _chosen(by_candidate: np.ndarray, choices: np.ndarray) -> np.ndarray:
    """Return each row's linear predictors under its chosen candidate."""
    return by_candidate[choices, :, np.arange(len(choices))].T
