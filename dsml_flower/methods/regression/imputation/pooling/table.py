"""The pooled model's table: what any regression's has, with each line's df and its fraction of missing information."""

import math
from collections.abc import Sequence

from dsml_flower.methods.regression import inference
from dsml_flower.methods.regression.estimates import estimated
from dsml_flower.methods.regression.imputation.pooling.rules import PooledEstimate, pool_estimates
from dsml_flower.methods.regression.imputation.pooling.section import MissingInformation, PoolingSection
from dsml_flower.methods.regression.imputation.pooling.server import n_imputations
from dsml_flower.methods.regression.imputation.pooling.solution import PooledSolution
from dsml_flower.methods.regression.inferring import Inferred, infer
from dsml_flower.methods.regression.nested import is_tested
from dsml_flower.methods.regression.report.coefficient_tables import is_intercept
from dsml_flower.methods.regression.report.contents import Coefficient, Estimates, LikelihoodRatio
from dsml_flower.methods.regression.site_intercepts import own_estimates
from dsml_flower.methods.regression.solution import Solution
from dsml_flower.methods.regression.solving import Solved
from dsml_flower.methods.regression.table import Place, intercept_of, outcomes_of
from dsml_flower.protocol.sites import Federation
from dsml_flower.support.notices import Notice
from dsml_flower.support.text import listed

# A Monte Carlo error, as a share of the standard error.
_ADEQUATE_ERROR = 0.1  # White, Royston and Wood (2011)
_LARGE_ERROR = 0.2
_ROUND_COUNT = 10  # The imputations that are advised are a multiple of it.


def infer_pooled(solved: Solved, copies: Sequence[Solved], sites: Federation, se: str | None) -> Inferred:
    """Return what the pooled solutions tell. It asks the sites nothing."""
    of_some_copies = _lines_of_some_copies(solved, copies)
    estimates, notes, warnings = infer(solved, sites, se, explained=of_some_copies)
    estimates = estimates._replace(deviance=None, imputations=len(copies))
    if solved.settings.l1 is not None:
        notes.append(Notice.general("Each estimate is the mean of the imputations' lassos, and is 0 only if all are."))
        return Inferred(estimates, notes, warnings)

    lines = _pooled_lines(solved) | _pooled_site_intercepts(solved, copies)
    has_ratios = sites.schema.family.has_ratios
    rows = [_with_pooling(row, lines.get((row.outcome, row.term)), has_ratios) for row in estimates.coefficients]
    estimates = estimates._replace(coefficients=rows, likelihood_ratio=_test_against(solved))
    if of_some_copies:
        notes.append(
            Notice.general(
                f"Only some imputations give an estimate of {listed(of_some_copies, 10)}, so there is no pooled one. "
                "In the others, a rare level or combination is empty, or has only one outcome. Merge it with ⟦recode⟧ "
                "or, if it is the reference level, choose another with ⟦reference⟧."
            )
        )
    if solved.by_site:
        notes.append(
            Notice.general(
                "A site's own estimates rest in part on values that were imputed by models of all sites. So they "
                "differ less than the sites do, above all for a column that a site seldom or never records."
            )
        )
    worst_error = round(max(map(_relative_error, rows), default=0.0), 2)  # as the note prints it
    if worst_error > _ADEQUATE_ERROR:
        (warnings if worst_error > _LARGE_ERROR else notes).append(_on_too_few_imputations(rows, len(copies)))
    return Inferred(estimates, notes, warnings)


def pooling_section(estimates: Estimates, sites: Federation) -> PoolingSection:
    has_many_classes = sites.outcome.count > 2
    lines = []
    for row in estimates.coefficients:
        if row.fmi is not None and row.df is not None and not is_intercept(row):
            name = f"{row.term}, for {row.outcome}" if has_many_classes and row.outcome else row.term
            lines.append(MissingInformation(name, row.fmi, row.df, _relative_error(row)))
    return PoolingSection(estimates.imputations, n_imputations(sites, is_final_fit=False), lines)


def _pooled_lines(solved: Solved) -> dict[Place, PooledEstimate]:
    solution = solved.solution
    assert isinstance(solution, PooledSolution)
    estimates = estimated(solution)
    places = [(outcome, line.name) for outcome in outcomes_of(solution.terms) for line in estimates.lines]
    return {
        place: solution.pooled.of(contrast)._replace(estimate=float(value))  # The value has the outcome's centre too.
        for place, contrast, value in zip(places, estimates.contrasts, estimates.values, strict=True)
    }


def _pooled_site_intercepts(solved: Solved, copies: Sequence[Solved]) -> dict[Place, PooledEstimate]:
    if solved.intercepts is None:
        return {}
    complete_df = solved.solution.df or math.inf
    pooled = {}
    for site in solved.intercepts.shown:
        by_copy = [own_estimates(copy.solution, copy.intercepts.shown[site]) for copy in copies if copy.intercepts]
        for outcome, of_class in zip(outcomes_of(solved.solution.terms), zip(*by_copy, strict=True), strict=True):
            values, errors = zip(*of_class, strict=True)
            pooled[outcome, intercept_of(site)] = pool_estimates(values, errors, complete_df)
    return pooled


def _with_pooling(row: Coefficient, pooled: PooledEstimate | None, has_ratios: bool) -> Coefficient:
    if pooled is None or row.estimate is None:
        return row
    figures = inference.figures(pooled.estimate, pooled.std_error, has_ratios, pooled.df)
    return row._replace(**figures._asdict(), df=pooled.df, fmi=pooled.fmi, monte_carlo_error=pooled.monte_carlo_error)


def _test_against(solved: Solved) -> LikelihoodRatio | None:
    """Test the lines that only the larger model has, by D1. No likelihood is that of all imputations."""
    if solved.nested is None or solved.joined is None:
        return None
    formula = solved.solution.terms.schema.options.against or ""
    estimates = estimated(solved.joined)
    tested = is_tested(solved.joined, solved.nested.smaller)
    if not tested.any():
        return LikelihoodRatio(formula, 0.0, 0, None, None, None)
    test = inference.wald_test(formula, solved.joined, estimates.contrasts[tested], estimates.errors[tested])
    return LikelihoodRatio(formula, test.statistic, test.df, test.p_value, None, None)


def _lines_of_some_copies(solved: Solved, copies: Sequence[Solved]) -> list[str]:
    """Name the lines that have no pooled estimate, though some imputation gives one."""
    if not solved.solution.minimum.unbounded.size:
        return []
    of_any_copy = {name for copy in copies for name in _estimable_lines(copy.solution)}
    lacking = of_any_copy - _estimable_lines(solved.solution)
    return [line.name for line in solved.solution.terms.lines if line.name in lacking]


def _estimable_lines(solution: Solution) -> set[str]:
    estimates = estimated(solution)
    least_errors = estimates.errors.reshape(len(solution.terms.contrasts), -1).min(axis=0)
    return {line.name for line, error in zip(estimates.lines, least_errors, strict=True) if error}


def _relative_error(row: Coefficient) -> float:
    if is_intercept(row) or row.monte_carlo_error is None or not row.std_error:
        return 0.0
    return row.monte_carlo_error / row.std_error


def _on_too_few_imputations(rows: Sequence[Coefficient], count: int) -> Notice:
    worst = max(rows, key=_relative_error)
    error = _relative_error(worst)
    needed = count * (error / _ADEQUATE_ERROR) ** 2
    advised = _ROUND_COUNT * math.ceil(needed / _ROUND_COUNT)
    return Notice.general(
        f"With {count} imputations, another ⟦seed⟧ would move the estimate of {listed([worst.term])} by about "
        f"{error:.0%} of its standard error (the Monte Carlo error). For a paper, ⟦impute={advised}⟧ brings that to "
        f"about {_ADEQUATE_ERROR:.0%}."
    )
