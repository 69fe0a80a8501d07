"""The report on a regression's propensity weights, as a step after its solution. It takes no trip."""

from collections.abc import Sequence

from dsml_flower.methods.needs import Replies
from dsml_flower.methods.regression.copies import Copy
from dsml_flower.methods.regression.propensity.averaging import averaged
from dsml_flower.methods.regression.propensity.messages import replies_of_a_score
from dsml_flower.methods.regression.propensity.refusals import treatment_in
from dsml_flower.methods.regression.propensity.stacking.messages import StackedSums
from dsml_flower.methods.regression.propensity.weighed import Weighed
from dsml_flower.methods.regression.solving import Solved
from dsml_flower.methods.regression.step import Addition, Step
from dsml_flower.protocol.sites import Federation
from dsml_flower.support.notices import Notice
from dsml_flower.tables.options import ColumnOptions

_CRUDE = "The unadjusted figures are of each term alone, without the propensity weights."
_BY_SITE = (
    "Each site's own estimates have the weights of the shared score, which balance the groups over all sites and not "
    "within each. Their errors take those weights as known."
)
_INTERCEPTS = "The errors of the sites' own intercepts take the propensity weights as known."


class ReportPropensity(Step):
    def applies(self, options: ColumnOptions) -> bool:
        return options.propensity is not None

    def require_suited_columns(self, sites: Federation) -> None:
        treatment_in(sites.schema)

    def replies(self, options: ColumnOptions) -> Replies:
        return *replies_of_a_score(options), StackedSums

    def run(self, sites: Federation, solved: Solved) -> Addition:
        return _addition(_weighed(solved), solved)

    def pool(self, sites: Federation, solved: Solved, copies: Sequence[Copy]) -> Addition:
        return _addition(averaged([_weighed(copy.solved) for copy in copies]), solved)


def _weighed(solved: Solved) -> Weighed:
    assert solved.weighed is not None
    return solved.weighed


def _addition(weighed: Weighed, solved: Solved) -> Addition:
    addition = Addition(sections=[weighed.section], notes=[*weighed.notes], warnings=[*weighed.warnings])
    if solved.unadjusted:
        addition.notes.append(Notice.general(_CRUDE))
    if solved.by_site:
        addition.notes.append(Notice.general(_BY_SITE))
    if solved.intercepts is not None and solved.intercepts.shown:
        addition.notes.append(Notice.general(_INTERCEPTS))
    return addition
