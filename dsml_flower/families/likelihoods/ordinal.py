"""The likelihood of proportional odds (McCullagh, 1980): logit P(class <= k) = cuts[k] - the linear predictor.

The first cut is 0, since the linear predictor has an intercept. The extra parameters are the gaps between the cuts.
A class between the cuts a and b has the probability expit(b) * expit(-a) * (1 - exp(a - b)). So the loss is two
logistic losses, and a term of the class's gap alone. That term is a barrier, which keeps the cuts in order.
"""

from dataclasses import dataclass

import numpy as np

from dsml_flower.families.likelihoods.base import HALF_A_ROW, MAX_LINEAR_PREDICTOR, NEVER, Scores
from dsml_flower.families.likelihoods.extra_parameters import ExtraSums, LikelihoodWithExtra, best_intercept

# A class would have a share of under 1e-7. From here the barrier goes on as a line, so a trial step's sums are finite.
_MIN_GAP = 1e-7


def cuts_of(gaps: np.ndarray) -> np.ndarray:
    return np.append(0.0, np.cumsum(gaps))


def _edges(gaps: np.ndarray) -> np.ndarray:
    """Return the cuts between minus and plus infinity. Class k lies between the edges k and k + 1."""
    return np.concatenate([[-np.inf], cuts_of(gaps), [np.inf]])


def log_expit(log_odds: np.ndarray) -> np.ndarray:
    return -np.logaddexp(0, -log_odds)


def log_shares_of_gaps(gaps: np.ndarray) -> np.ndarray:
    """Return log(1 - exp(-gap)) for each class. It is 0 for the first and the last."""
    return np.pad(np.log(-np.expm1(-np.maximum(gaps, _MIN_GAP))), 1)


def log_probabilities(linear_predictor: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """Return the logarithm of each class's probability, shaped (classes, rows)."""
    distances = _edges(gaps)[:, None] - linear_predictor
    return log_expit(distances[1:]) + log_expit(-distances[:-1]) + log_shares_of_gaps(gaps)[:, None]


def log_densities(linear_predictor: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """Return the logarithm of the slope of P(class <= k) in its cut, shaped (cuts, rows)."""
    distances = cuts_of(gaps)[:, None] - linear_predictor
    return log_expit(distances) + log_expit(-distances)


def probability_terms(linear_predictor: np.ndarray, gaps: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the classes' probabilities and their derivatives, as `Family.mean_terms` describes them."""
    n_cuts = len(gaps) + 1
    densities = np.exp(log_densities(linear_predictor, gaps))
    # Raising a cut moves probability to the class below it, from the class above it.
    transfers = np.eye(n_cuts + 1, n_cuts) - np.eye(n_cuts + 1, n_cuts, -1)
    by_gap = np.einsum("kc,cr,gc->krg", transfers, densities, _cuts_above(len(gaps)), optimize=True)
    return np.exp(log_probabilities(linear_predictor, gaps)), -transfers @ densities, by_gap


def _cuts_above(n_gaps: int) -> np.ndarray:
    """Return 1 where a gap moves a cut, shaped (gaps, cuts)."""
    return np.triu(np.ones((n_gaps, n_gaps + 1)), 1)


def _barriers(gaps: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the loss that each gap gives one row of its class, with its slope and its curvature."""
    valid = np.maximum(gaps, _MIN_GAP)
    shortfalls = valid - gaps
    shares = -np.expm1(-valid)
    slopes = -np.exp(-valid) / shares
    # With this curvature, Newton's step from a gap that is too small ends at one that is not.
    return -np.log(shares) - slopes * shortfalls, slopes, -slopes / (shares + shortfalls)


@dataclass
class OrdinalLikelihood(LikelihoodWithExtra):
    n_classes: int

    @property
    def n_extra(self) -> int:
        return self.n_classes - 2

    def idle_parameters(self) -> np.ndarray:
        """Return the gaps of the classes that have no row."""
        return self.X.width + np.flatnonzero(np.bincount(self.y, self.weights, self.n_classes)[1:-1] == 0)

    def _by_class(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.y, self.weights * values, self.n_classes)

    def _class_sizes(self) -> np.ndarray:
        """For a start, a class without rows has half of one. Its gap would otherwise close."""
        sizes = np.bincount(self.y, self.weights, self.n_classes)
        return np.where(sizes > 0, sizes, HALF_A_ROW) if self.is_for_a_start else sizes

    def _margins(self, linear_predictor: np.ndarray, gaps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's log odds of a lower class than its own, and of a higher one."""
        edges = _edges(gaps)
        return edges[self.y] - linear_predictor, linear_predictor - edges[self.y + 1]

    def _tails(self, linear_predictor: np.ndarray, gaps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's probability of a lower class than its own, and of a higher one."""
        lower, higher = self._margins(linear_predictor, gaps)
        return np.exp(log_expit(lower)), np.exp(log_expit(higher))

    def row_terms(self, linear_predictor: np.ndarray, extra: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        margins = np.array(self._margins(linear_predictor, extra))
        losses = np.logaddexp(0, margins)
        loss = losses.sum(axis=0) @ self.weights + self._class_sizes()[1:-1] @ _barriers(extra)[0]
        lower, higher = np.exp(margins - losses)
        return float(loss), higher - lower, np.exp(margins - 2 * losses).sum(axis=0)

    def extra_sums(self, linear_predictor: np.ndarray, extra: np.ndarray, curved: bool) -> ExtraSums:
        """Each cut has the derivatives of the classes above and below it, and each gap those of the cuts above it."""
        lower, higher = self._tails(linear_predictor, extra)
        cuts_above = _cuts_above(self.n_extra)
        sizes = self._class_sizes()[1:-1]
        _, barrier_slopes, barrier_curvatures = _barriers(extra)
        gradient = cuts_above @ (self._by_class(lower)[1:] - self._by_class(higher)[:-1]) + sizes * barrier_slopes
        if not curved:
            return ExtraSums(gradient, np.empty(0), np.empty(0))

        def rows_by_class(tail: np.ndarray) -> np.ndarray:
            """Return the sum of each class's rows and ones, each times the curvature of this tail's loss."""
            curvatures = tail * (1 - tail)
            of_columns = self.X.by_group(self.y, self.weights * curvatures, self.n_classes)
            return np.column_stack([of_columns, self._by_class(curvatures)])

        by_cut = rows_by_class(lower)[1:] + rows_by_class(higher)[:-1]
        hessian = cuts_above * by_cut[:, -1] @ cuts_above.T + np.diag(sizes * barrier_curvatures)
        return ExtraSums(gradient, hessian, -cuts_above @ by_cut)

    def extra_scores(self, linear_predictor: np.ndarray, extra: np.ndarray) -> Scores:
        lower, higher = self._tails(linear_predictor, extra)
        barrier_slopes = _barriers(extra)[1]
        class_of_gap = np.arange(1, self.n_classes - 1)

        def scores_of(row_indices: np.ndarray) -> np.ndarray:
            y = self.y[row_indices, None]
            of_gaps_below = (class_of_gap < y) * (lower - higher)[row_indices, None]
            return of_gaps_below + (class_of_gap == y) * (barrier_slopes - higher[row_indices, None])

        return scores_of

    def intercepts(self, slopes: np.ndarray, guess: bool = False) -> np.ndarray:
        linear_predictor, gaps = self.predictors_at(slopes)
        cuts = cuts_of(gaps)
        only_last, only_first = self.lacking()
        if only_first or only_last:
            # The guess is the intercept at which half a row is expected in the other classes.
            sign = 1 if only_last else -1
            log_odds_of_others = sign * ((cuts[-1] if only_last else 0) - linear_predictor)
            distance = np.logaddexp.reduce(log_odds_of_others + np.log(self.weights)) - np.log(HALF_A_ROW)
            return np.array([sign * (distance if guess else distance + NEVER)])

        def derivatives_at(intercept: float) -> tuple[float, float]:
            lower, higher = self._tails(linear_predictor + intercept, gaps)
            return self.weights @ (higher - lower), self.weights @ (lower * (1 - lower) + higher * (1 - higher))

        middles = np.convolve(np.concatenate([cuts[:1] - 1, cuts, cuts[-1:] + 1]), [0.5, 0.5], "valid")
        start = np.average(middles[self.y] - linear_predictor, weights=self.weights)
        return np.array([best_intercept(derivatives_at, float(start))])

    def sums_for_intercepts(self, slopes: np.ndarray) -> np.ndarray:
        """Return two sums whose terms, in each row and at each cut, have means in the ratio of the intercept's odds."""
        linear_predictor, gaps = self.predictors_at(slopes)
        sums = np.zeros((2, 1))
        for index, cut in enumerate(cuts_of(gaps)):
            root_odds = np.exp(np.clip(linear_predictor - cut, -MAX_LINEAR_PREDICTOR, MAX_LINEAR_PREDICTOR) / 2)
            is_above = self.y > index
            sums[0, 0] += np.where(is_above, 1 / root_odds, 0) @ self.weights
            sums[1, 0] += np.where(is_above, 0, root_odds) @ self.weights
        return sums

    def lacking(self) -> np.ndarray:
        """Return whether no row is below the last class, and whether none is above the first.

        Only then is the intercept infinite. A site may lack any class, and even have one middle class alone.
        """
        return np.array([np.all(self.y == self.n_classes - 1), np.all(self.y == 0)])

    def start(self) -> np.ndarray:
        """Start from the cuts that give the classes their shares of the rows."""
        sizes = self.made_convex()._class_sizes()
        thresholds = np.log(sizes.cumsum()[:-1] / sizes[::-1].cumsum()[-2::-1])
        return np.concatenate([np.zeros(self.X.width), np.diff(thresholds), -thresholds[:1]])[None]
