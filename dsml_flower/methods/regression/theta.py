"""The theta of a negative binomial fit, which needs no trip beyond those of the fit."""

import math

from dsml_flower.families import family_named
from dsml_flower.methods.needs import Replies
from dsml_flower.methods.regression.messages import DerivativesWithTheta
from dsml_flower.methods.regression.report.theta import ThetaSection
from dsml_flower.methods.regression.solving import Solved
from dsml_flower.methods.regression.step import Addition, Step
from dsml_flower.protocol.sites import Federation
from dsml_flower.tables.options import ColumnOptions


class ReportTheta(Step):
    def applies(self, options: ColumnOptions) -> bool:
        return family_named(options.family).has_theta

    def replies(self, options: ColumnOptions) -> Replies:
        return (DerivativesWithTheta,)

    def run(self, sites: Federation, solved: Solved) -> Addition:
        solution = solved.solution
        place = solution.columns.index(solution.terms.extra[0])
        error = math.sqrt(max(solution.minimum.covariance[place, place], 0))
        mean_count = sites.design.feature(sites.outcome.column).mean
        figures = sites.schema.family.theta(float(solution.minimum.point[place]), error, mean_count)
        if figures is None:
            return Addition(sections=[ThetaSection(None, None)])
        theta, standard_error = figures
        has_error = standard_error and not sites.schema.fills_gaps
        return Addition(sections=[ThetaSection(theta, standard_error if has_error else None)])
