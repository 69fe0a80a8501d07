"""The likelihood-ratio test of two nested models, of which one or both have random terms."""

from scipy import special

from dsml_flower.methods.regression.report.contents import LikelihoodRatio
from dsml_flower.methods.regression.solution import Solution
from dsml_flower.support.notices import Notice

_NO_GAIN = 1e-6  # A smaller statistic is what is left of two fits of one model.


def likelihood_ratio(model: Solution, other: Solution, formula: str) -> LikelihoodRatio:
    """Test two fits of `solver.comparable`. `formula` is the other's.

    A variance of 0 is on the boundary. With one more effect, the statistic is then an equal mixture of chi-squared with
    its df and with one fewer (Stram and Lee, 1994). With several more, that mixture's p-value is an upper bound.
    """
    smaller, larger = sorted((model, other), key=_n_parameters)
    statistic = 2 * (larger.log_likelihood - smaller.log_likelihood)
    if statistic < _NO_GAIN:
        statistic = 0.0
    df = _n_parameters(larger) - _n_parameters(smaller)
    p_value = _beyond(statistic, df) if df else None
    if p_value is not None and _tests_variances(model, other):
        p_value = (p_value + _beyond(statistic, df - 1)) / 2
    aic = 2 * (_n_parameters(other) - other.log_likelihood)
    return LikelihoodRatio(formula, statistic, df, p_value, other.log_likelihood, aic)


def notes(reported: Solution, model: Solution, other: Solution) -> list[Notice]:
    """Say how the test differs from a plain one. `model` is the fit of the `reported` model that was tested."""
    sentences = []
    if model is not reported:
        way = "by Laplace's approximation"
        if reported.terms.schema.family.is_least_squares:
            way = "by maximum likelihood, and not REML"
        sentences.append(f"For the likelihood-ratio test, both models were fitted {way}.")
    if _tests_variances(model, other):
        sentences.append(
            "A variance cannot be below 0, so the likelihood ratio's p-value is the mean of those for its df and for "
            "one fewer (a chi-bar-squared mixture)."
        )
    return [Notice.general(sentence) for sentence in sentences]


def _tests_variances(model: Solution, other: Solution) -> bool:
    return _n_variances(model) != _n_variances(other)


def _n_variances(solution: Solution) -> int:
    """Count the variances and covariances, any residual variance among them."""
    if solution.random is None:
        return int(solution.terms.schema.family.estimates_dispersion)
    return len(solution.random.parameters)


def _n_parameters(solution: Solution) -> int:
    return len(solution.columns) + _n_variances(solution)


def _beyond(statistic: float, df: int) -> float:
    """Return the chance of so large a chi-squared. With no df it is always 0."""
    if df == 0:
        return float(statistic == 0)
    return float(special.chdtrc(df, statistic))
