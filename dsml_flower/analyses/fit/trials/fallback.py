"""What `auto` fits if its trials are refused or fail.

It is the additive model, scored in two folds if the study named no validation; then that model without a score; and
last the SVM alone.
"""

from dataclasses import replace
from typing import NamedTuple

from dsml_flower.methods.auto.section import Choice
from dsml_flower.methods.auto.server import Auto
from dsml_flower.methods.base import Fit, Method
from dsml_flower.protocol.roster import SitesFailed
from dsml_flower.study.settings import Study
from dsml_flower.support.errors import InputError, RunError
from dsml_flower.support.notices import Notice
from dsml_flower.tables.rows.splitting import FEWEST_FOLDS

_NO_TRIALS = "the sites could not hold back rows for trials"
_NO_SCORE = "the sites could not hold back any rows"
_NO_ADDITIVE = "no additive model could be fitted"


class Fallback(NamedTuple):
    """One method that is fitted in the place of `auto`."""

    study: Study
    method: Method
    reserve: Method | None  # What is left to try after it.
    why: str
    obstacle: str  # The text of the error.

    def explain(self, fit: Fit) -> None:
        """Add to the fit why it was the only one. The obstacle may name a site, so no site is sent that."""
        fit.sections.insert(0, Choice(self.method.strategy_name(), self.why))
        fit.notes.append(Notice(f"What stood in the way of auto: {self.obstacle}", is_routine=True))


def next_fallback(
    study: Study, method: Method, current: Fallback | None, error: InputError | RunError, in_training: bool
) -> Fallback | None:
    """Return what to fit after this error, or None if the error stands. `current` is the fallback that met it."""
    if not _may_pass_with_fewer_fits(error):
        return None
    obstacle = error.unspelled_public if isinstance(error, InputError) else error.text
    is_near = isinstance(error, SitesFailed) and error.is_about_earlier_studies

    if isinstance(method, Auto) and (study.holds_trials or study.validates_by_default):
        reserve = method.svm() if study.predicts_classes else None
        additive = method.additive()
        in_two_folds = _alone(study, additive, FEWEST_FOLDS)
        if in_two_folds.validates_by_default and not in_two_folds.chooses and not is_near:
            why = _NO_TRIALS if study.holds_trials else "an SVM is tried only for classes"
            return Fallback(in_two_folds, additive, reserve, why, obstacle)
        return Fallback(_alone(study, additive), additive, reserve, _NO_TRIALS, obstacle)
    if current is None:
        return None
    if study.validates_by_default:
        return Fallback(_alone(study, method), method, current.reserve, _NO_SCORE, obstacle)
    if current.reserve is not None and in_training and not is_near:
        return Fallback(_alone(study, current.reserve), current.reserve, None, _NO_ADDITIVE, obstacle)
    return None


def _may_pass_with_fewer_fits(error: InputError | RunError) -> bool:
    """Return whether a plainer study could get past this error. A lost site or a wrong setting stays."""
    if isinstance(error, SitesFailed):
        return error.is_refusal
    return isinstance(error, RunError) or error.is_of_a_fold


def _alone(study: Study, method: Method, unasked_folds: int = 0) -> Study:
    """Return the study of one method. Its settings stay, so the saved study.toml takes the same course again."""
    return replace(study, unasked_folds=unasked_folds, has_own_probabilities=method.needs().gives_probabilities)
