"""The steps that may follow a regression's solution, and how they are run."""

from collections.abc import Sequence
from functools import partial

from dsml_flower.methods.base import Fit
from dsml_flower.methods.needs import Replies
from dsml_flower.methods.regression.competing.step import CompetingEvents
from dsml_flower.methods.regression.copies import Copy
from dsml_flower.methods.regression.effects.step import Effects
from dsml_flower.methods.regression.hazards.baseline import EstimateBaseline
from dsml_flower.methods.regression.propensity.step import ReportPropensity
from dsml_flower.methods.regression.proportional_hazards.step import CheckProportionalHazards
from dsml_flower.methods.regression.proportional_odds.step import CheckProportionalOdds
from dsml_flower.methods.regression.random_effects.step import RandomEffectsStep
from dsml_flower.methods.regression.solving import Solved
from dsml_flower.methods.regression.step import Addition, Step
from dsml_flower.methods.regression.theta import ReportTheta
from dsml_flower.protocol.sites import Federation
from dsml_flower.tables.options import ColumnOptions

# In the order of their sections in the report.
STEPS: list[Step] = [
    ReportPropensity(),
    RandomEffectsStep(),
    EstimateBaseline(),
    CheckProportionalHazards(),
    CompetingEvents(),
    ReportTheta(),
    CheckProportionalOdds(),
    Effects(),
]


def steps_of(options: ColumnOptions) -> list[Step]:
    return [step for step in STEPS if step.applies(options)]


def replies_of_steps(options: ColumnOptions) -> Replies:
    return tuple(reply for step in steps_of(options) for reply in step.replies(options))


def steps_to_run(sites: Federation) -> list[Step]:
    """Return the steps of this fit, which may be a fold's. Refuse columns that do not suit one of them."""
    steps = [step for step in steps_of(sites.schema.options) if sites.delivered or step.runs_in_folds]
    steps = [step for step in steps if not (step.is_a_test and sites.schema.fills_gaps)]
    for step in steps:
        step.require_suited_columns(sites)
    return steps


def run_steps(steps: list[Step], sites: Federation, solved: Solved, copies: Sequence[Copy], fit: Fit) -> None:
    """Run the steps in shared trips, and add what they find to the fit. `solved` is pooled over the `copies`."""

    def run(step: Step, job: Federation) -> Addition:
        return step.run(job, solved) if len(copies) == 1 else step.pool(job, solved, copies)

    schema = solved.solution.terms.schema
    for addition in sites.together([(schema, partial(run, step)) for step in steps]):
        fit.sections += addition.sections
        fit.figures |= addition.figures
        fit.notes += addition.notes
        fit.warnings += addition.warnings
        if addition.predictor is not None:
            fit.predictor = addition.predictor
