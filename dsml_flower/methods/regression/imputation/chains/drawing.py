"""Drawing one chain's next parameters from the totals over its completed rows.

The coefficients take one Newton step from the chain's *point*, which follows its draws at a distance. For a
measurement that is exact, but for the sites' blurring of the information. For classes the point keeps
clear of a wild draw, where the information could vanish.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from dsml_flower.methods.regression.imputation.chains.messages import CLUSTERS, SITES, SweepSums, count_blocks
from dsml_flower.tables.chained.layout import INTERCEPT, Equation, Layout, OutcomeParameters, Parameters
from dsml_flower.tables.chained.responses import correlation_of_effects

# The coefficients have normal priors, which keep them finite under separation and collinearity. Measurements are
# standardised, so all of these are in SDs or in log odds.
PRIOR_SD = 2.5
_INTERCEPT_PRIOR_SD = 10.0
_COMPUTED_PRIOR_SD = 25.0  # A square and its column can be nearly collinear, and then both have large coefficients.
# The variance of the effects has a scaled inverse chi-squared prior, which is all that is known of it at one site.
_EFFECT_PRIOR_DF = 2
_EFFECT_PRIOR_SD = 0.2
_MAX_EFFECT_SD = 2.0
_FIRST_SITE_SD = 0.3
_FIRST_CLUSTER_SD = 0.6
_LOG_ODDS_PER_SD = 2.0  # The last four are this many times as large for classes.

_MAX_STEP = 4.0  # in log odds
_POINT_FOLLOWS_BY = 0.5  # of each step
_MIN_RESIDUAL_SD = 1e-3  # of a column that the others determine
_MIN_OUTCOME_SD = 0.01
_MAX_OUTCOME_SD = 5.0
_MIN_SHARE_LEFT = 0.1  # of the squared residuals, by one step. The step's noise could make them negative.
_MIN_CLASS_SHARE = 1e-4


class Totals(NamedTuple):
    """What one equation's parameters are drawn from."""

    information: np.ndarray
    scores: np.ndarray
    squares: float
    effects: np.ndarray  # for each level, the sum of each line's effects and then their squares
    n_sites: int
    n_clusters: int


def starting_parameters(layout: Layout, class_shares: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return parameters under which each column is drawn from its observed mean and SD, or its classes' shares."""
    numbers = []
    for equation in layout.equations:
        source = equation.source
        coefficients = np.zeros((source.width, len(equation.predictors)))
        if source.n_classes:
            shares = np.maximum(class_shares.get(source.name, np.ones(source.n_classes)), _MIN_CLASS_SHARE)
            coefficients[:, INTERCEPT] = np.log(shares[1:] / shares[0])
        site_sd = _FIRST_SITE_SD * _unit(equation) if layout.plan.has_site_effects else 0.0
        cluster_sd = _FIRST_CLUSTER_SD * _unit(equation) if equation.has_cluster_effects else 0.0
        numbers.append(Parameters(coefficients, 1.0, site_sd, cluster_sd).flat())
    if layout.n_functions:
        numbers.append(OutcomeParameters(np.zeros((layout.n_functions, layout.width)), 1.0).flat())
    return np.concatenate(numbers)


def next_parameters(
    layout: Layout, sums: SweepSums, index: int, point: np.ndarray, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return a chain's next draw, and its next point."""
    draws = []
    points = []
    all_totals = _totals_of(layout, sums, index)
    for equation, totals, old in zip(layout.equations, all_totals, layout.parameters_in(point), strict=True):
        draw, new = _next_of_equation(equation, totals, old, random)
        draws.append(draw.flat())
        points.append(new.flat())
    if layout.n_functions:
        of_outcome = _next_of_outcome(layout, sums, index, layout.outcome_parameters_in(point), random)
        draws.append(of_outcome[0].flat())
        points.append(of_outcome[1].flat())
    return np.concatenate(draws), np.concatenate(points)


def _next_of_outcome(
    layout: Layout, sums: SweepSums, index: int, point: OutcomeParameters, random: np.random.Generator
) -> tuple[OutcomeParameters, OutcomeParameters]:
    """Return the next draw of the outcome's model, and its next point. Its sums are the last of the chain's."""
    end = (index + 1) * count_blocks(layout)
    blocks = sums.information[end - layout.n_functions : end]
    all_scores = sums.scores[index, -layout.n_functions :]
    all_prior_sds = _outcome_prior_sds(layout)
    drawn = point.coefficients.copy()
    followed = point.coefficients.copy()
    for function, (information, scores) in enumerate(zip(blocks, all_scores, strict=True)):
        used = np.flatnonzero(layout.outcome_predictors[function])
        prior_sds = all_prior_sds[used]
        precision = information[np.ix_(used, used)] + np.diag(prior_sds**-2)
        gradient = scores[used] - point.coefficients[function, used] / prior_sds**2
        prior_noise = random.standard_normal(len(used)) / prior_sds
        step, scatter = np.linalg.solve(precision, np.column_stack([gradient, prior_noise])).T
        step *= _MAX_STEP / max(np.abs(step * PRIOR_SD / prior_sds).max(), _MAX_STEP)
        drawn[function, used] += step + scatter
        followed[function, used] += _POINT_FOLLOWS_BY * step

    sd = point.sd
    squares, n_rows = sums.dispersion[index]
    if n_rows > 0:  # The sites' secret weights scatter this ratio, so it is not drawn again.
        sd = float(np.sqrt(np.clip(squares / n_rows, _MIN_OUTCOME_SD**2, _MAX_OUTCOME_SD**2)))
    return OutcomeParameters(drawn, sd), OutcomeParameters(followed, sd)


def _outcome_prior_sds(layout: Layout) -> np.ndarray:
    design = layout.plan.schema.design
    sds = np.full(layout.width, PRIOR_SD)
    sds[INTERCEPT] = _INTERCEPT_PRIOR_SD
    for term, lines in (layout.terms | layout.drawn_terms).items():
        for feature in design.numbers_in(term):
            if feature.source is not None:
                sds[lines] = _COMPUTED_PRIOR_SD
                for name in layout.columns.keys() & feature.columns:
                    sds[layout.columns[name]] = _COMPUTED_PRIOR_SD
    return sds


def _totals_of(layout: Layout, sums: SweepSums, index: int) -> Iterator[Totals]:
    """Yield each equation's part of one chain's sums."""
    n_blocks = count_blocks(layout)
    plain, *others = sums.information[index * n_blocks : (index + 1) * n_blocks]
    blocks = iter(others)
    first_line = 0
    for position, equation in enumerate(layout.equations):
        n_lines = equation.source.width
        n_predictors = len(equation.predictors)
        information = np.empty((n_lines, n_predictors, n_lines, n_predictors))
        for first, second in equation.class_pairs:
            block = plain if equation.has_plain_products else next(blocks)
            information[first, :, second] = block[np.ix_(equation.predictors, equation.predictors)]
            information[second, :, first] = information[first, :, second]
        first_effect = first_line + position
        yield Totals(
            information.reshape(n_lines * n_predictors, -1),
            sums.scores[index, first_line : first_line + n_lines][:, equation.predictors].ravel(),
            sums.squares[index, position],
            sums.effects[index, :, first_effect : first_effect + n_lines + 1],
            round(sums.sites[index, position]),
            round(sums.clusters[index, position]),
        )
        first_line += n_lines


def _next_of_equation(
    equation: Equation, totals: Totals, point: Parameters, random: np.random.Generator
) -> tuple[Parameters, Parameters]:
    shape = point.coefficients.shape
    by_line = np.full(shape, PRIOR_SD)
    by_line[:, INTERCEPT] = _INTERCEPT_PRIOR_SD
    prior_sds = by_line.ravel()

    # The sites' scores have the likelihood's share of a draw's noise already. The prior's share is added here.
    variance = point.residual_sd**2
    precision = totals.information / variance + np.diag(prior_sds**-2)
    gradient = totals.scores / variance - point.coefficients.ravel() / prior_sds**2
    prior_noise = random.standard_normal(len(prior_sds)) / prior_sds
    step, scatter = np.linalg.solve(precision, np.column_stack([gradient, prior_noise])).T
    residual_sd = 1.0
    if equation.source.n_classes:
        step = step * _MAX_STEP / max(np.abs(step).max(), _MAX_STEP)
    else:
        residual_sd = _drawn_residual_sd(totals, step, variance, random)

    # The effects' mean passes to the intercept, which could otherwise move only as fast as a site's mean is in doubt.
    shift = np.zeros(shape)
    sds = []
    levels = ((SITES, totals.n_sites, point.site_sd), (CLUSTERS, totals.n_clusters, point.cluster_sd))
    for level, n_effects, old_sd in levels:
        sd = 0.0
        if old_sd > 0:
            mean, sd = _drawn_mean_and_sd(totals.effects[level], n_effects, _unit(equation), random)
            shift[:, INTERCEPT] += mean
        sds.append(sd)

    drawn = point.coefficients + shift + (step + scatter).reshape(shape)
    followed = point.coefficients + shift + _POINT_FOLLOWS_BY * step.reshape(shape)
    return Parameters(drawn, residual_sd, *sds), Parameters(followed, residual_sd, *sds)


def _drawn_residual_sd(totals: Totals, step: np.ndarray, old_variance: float, random: np.random.Generator) -> float:
    """Draw it from the squared residuals after the step, of which the scores' noise seems to explain a part."""
    n_units = round(totals.information[INTERCEPT, INTERCEPT])
    squares = totals.squares - step @ totals.information @ step + 2 * len(step) * old_variance
    squares = max(squares, _MIN_SHARE_LEFT * totals.squares)
    sd = np.sqrt(squares / random.chisquare(max(n_units, 1)))
    return float(np.clip(sd, _MIN_RESIDUAL_SD, _MAX_EFFECT_SD))


def _drawn_mean_and_sd(
    sums: np.ndarray, n_effects: int, unit: float, random: np.random.Generator
) -> tuple[np.ndarray, float]:
    """Draw the mean and the SD of the distribution that these effects came from."""
    n_lines = len(sums) - 1
    correlation = correlation_of_effects(n_lines)
    mean = sums[:-1] / max(n_effects, 1)
    squares = sums[-1] - n_effects * mean @ np.linalg.solve(correlation, mean)
    squares += _EFFECT_PRIOR_DF * (_EFFECT_PRIOR_SD * unit) ** 2
    df = n_lines * max(n_effects - 1, 0) + _EFFECT_PRIOR_DF
    sd = min(float(np.sqrt(squares / random.chisquare(df))), _MAX_EFFECT_SD * unit)
    if not n_effects:
        return mean, sd
    return mean + sd / np.sqrt(n_effects) * np.linalg.cholesky(correlation) @ random.standard_normal(n_lines), sd


def _unit(equation: Equation) -> float:
    return _LOG_ODDS_PER_SD if equation.source.n_classes else 1.0
