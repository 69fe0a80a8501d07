"""Rao's score test of proportional odds (Peterson and Harrell, 1990), in one trip.

It sets the fitted model against one in which a term, or every term, has its own coefficients at each threshold.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from dsml_flower.families import family_named
from dsml_flower.methods.needs import Replies
from dsml_flower.methods.regression.copies import Copy, for_each_copy
from dsml_flower.methods.regression.imputation.pooling.rules import pool_tests
from dsml_flower.methods.regression.proportional_odds.messages import SumByThreshold, ThresholdSums
from dsml_flower.methods.regression.proportional_odds.section import ALL_TERMS, OddsTest, ProportionalOddsSection
from dsml_flower.methods.regression.solution import Solution
from dsml_flower.methods.regression.solving import Solved
from dsml_flower.methods.regression.step import Addition, Step
from dsml_flower.methods.regression.terms import Line
from dsml_flower.protocol.sites import Federation
from dsml_flower.support.errors import InputError
from dsml_flower.support.notices import Notice
from dsml_flower.support.text import counted, listed
from dsml_flower.tables.formula.structure import name_of
from dsml_flower.tables.options import ColumnOptions

_MAX_PARAMETERS = 1_000  # of the wider model
_NO_INFORMATION = 1e-9  # relative to the most that any parameter has
_SIGNIFICANT = 0.05


class CheckProportionalOdds(Step):
    is_a_test = True

    def applies(self, options: ColumnOptions) -> bool:
        return family_named(options.family).is_ordered

    def require_suited(self, options: ColumnOptions) -> None:
        formulas = options.formulas()
        if any(formula and not formula.intercept for formula in (formulas.model, formulas.against)):
            raise InputError(
                f"The thresholds of ⟦family={options.family}⟧ are its intercepts, so its formula cannot do without "
                "one. Leave out the - 1 or + 0."
            )

    def replies(self, options: ColumnOptions) -> Replies:
        return (ThresholdSums,)

    def run(self, sites: Federation, solved: Solved) -> Addition:
        solution = solved.solution
        lines = [line for line in solution.fitted_lines()[0] if line.term]
        if not lines or not solution.terms.extra:  # There is no term, or only one threshold.
            return Addition()
        if solved.settings.is_penalised:
            return _untested("the test is for a fit without a penalty")
        if not set(solution.terms.extra) <= set(solution.columns):
            return _untested("a class has no rows")
        columns = tuple(line.column for line in lines)
        request = SumByThreshold(coef=solution.coef, columns=columns, weight_unit=solved.settings.weight_unit)
        size = request.size(sites.schema)
        too_wide = f"the test's {counted(size, 'parameter')} are too many"
        if size > _MAX_PARAMETERS:
            return _untested(too_wide)
        too_wide += " for so few patients (max-hessian-columns-per-row)"
        if sites.totals is not None and not sites.totals.allows_hessian(size):
            return _untested(too_wide)
        sums = sites.total(request)
        if sums.declined[0]:
            return _untested(too_wide)
        tests = list(_tests(sums, solution, lines))
        if not tests:
            return _untested("no term has an estimate")
        section = ProportionalOddsSection(tests, is_divided=solution.has_sandwich)
        return Addition(sections=[section], warnings=_warnings(tests))

    def pool(self, sites: Federation, solved: Solved, copies: Sequence[Copy]) -> Addition:
        """Pool the tests that every imputation has."""
        by_copy = []
        for addition in for_each_copy(sites, copies, self.run):
            if not addition.sections:
                return addition
            section = cast(ProportionalOddsSection, addition.sections[0])
            by_copy.append({test.term: test for test in section.tests})
        tests = []
        for term in by_copy[0]:
            if all(term in copy for copy in by_copy):
                df = max(copy[term].df for copy in by_copy)
                tests.append(OddsTest(term, *pool_tests([copy[term].statistic for copy in by_copy], df)))
        return Addition(sections=[replace(section, tests=tests)], warnings=_warnings(tests))


def _untested(reason: str) -> Addition:
    return Addition(notes=[Notice.general(f"Proportional odds were not tested: {reason}.")])


def _tests(sums: ThresholdSums, solution: Solution, lines: list[Line]) -> Iterator[OddsTest]:
    """Yield the test of each term, and then that of all."""
    from scipy import special  # SciPy is slow to import.

    n_cuts = solution.terms.schema.outcome.count - 1
    score, information = _of_departures(sums, n_cuts, len(lines))
    least_information = _NO_INFORMATION * sums.information.diagonal().max()
    term_of_line = np.array([name_of(line.term) for line in lines])
    lines_tested = [(name, term_of_line == name) for name in dict.fromkeys(term_of_line.tolist())]
    for name, is_tested in [*lines_tested, (ALL_TERMS, np.ones(len(lines), bool))]:
        places = np.flatnonzero(np.tile(is_tested, n_cuts - 1))
        variances, axes = np.linalg.eigh(information[np.ix_(places, places)])
        is_informed = variances > least_information  # Separated rows say nothing.
        df = int(is_informed.sum())
        if df:
            statistic = float(np.sum(np.square(score[places] @ axes[:, is_informed]) / variances[is_informed]))
            statistic /= _design_effect(solution, [lines[index] for index in np.flatnonzero(is_tested)])
            yield OddsTest(name, statistic, df, float(special.chdtrc(df, statistic)))


def _of_departures(sums: ThresholdSums, n_cuts: int, n_lines: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the score and the information of the slopes' departures from those at the first threshold.

    Both allow for the parameters that were fitted: the common slopes, and the thresholds.
    """
    slopes = np.eye(n_lines + 1, n_lines)
    intercept = np.eye(n_lines + 1, 1, -n_lines)
    fitted = np.hstack([np.kron(np.ones((n_cuts, 1)), slopes), np.kron(np.eye(n_cuts), intercept)])
    departures = np.kron(np.eye(n_cuts)[:, 1:], slopes)
    between = departures.T @ sums.information @ fitted
    response = between @ np.linalg.pinv(fitted.T @ sums.information @ fitted, _NO_INFORMATION, hermitian=True)
    score = (departures.T - response @ fitted.T) @ sums.score
    return score, departures.T @ sums.information @ departures - response @ between.T


def _design_effect(solution: Solution, lines: list[Line]) -> float:
    """Return the mean factor by which a sandwich raises these lines' variances (Rao and Scott, 1984), or 1 if less."""
    contrasts = np.array([line.contrast[solution.columns] for line in lines])
    contrasts = contrasts[solution.minimum.estimable(contrasts)]
    if not solution.has_sandwich or not len(contrasts):
        return 1.0
    contrasts /= np.linalg.norm(contrasts, axis=1, keepdims=True)
    by_model = contrasts @ solution.model_covariance @ contrasts.T
    by_sandwich = contrasts @ solution.minimum.covariance @ contrasts.T
    return max(float(np.trace(np.linalg.solve(by_model, by_sandwich))) / len(contrasts), 1.0)


def _warnings(tests: list[OddsTest]) -> list[Notice | str]:
    *by_term, overall = tests
    if overall.p_value >= _SIGNIFICANT:
        return []
    suspects = [test.term for test in by_term if test.p_value < _SIGNIFICANT]
    which = f", above all for {listed(suspects)}" if suspects else ""
    return [
        Notice.general(
            f"The odds do not seem proportional (p < {_SIGNIFICANT}){which}, so an odds ratio is an average over the "
            "thresholds. ⟦family=binomial⟧ with ⟦positive⟧ gives that of one threshold."
        )
    ]
