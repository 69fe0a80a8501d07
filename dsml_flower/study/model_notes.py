"""What the report says in any study of a model, whether it was fitted or only scored."""

from dsml_flower.evaluation.measures import guessing_warnings
from dsml_flower.models.applying import baselines_of
from dsml_flower.models.model import Model
from dsml_flower.report.contents import Report
from dsml_flower.report.scores import Tuning
from dsml_flower.report.two_stage_words import mean_of
from dsml_flower.study.own_figures import with_figures
from dsml_flower.study.reporting import is_weighted, warn
from dsml_flower.study.session import Session
from dsml_flower.study.settings import Study
from dsml_flower.study.taking_part import gaps_of
from dsml_flower.support.notices import Notice, as_notices
from dsml_flower.support.text import counted, quoted
from dsml_flower.tables.class_weights import BALANCED

_FAR_COMMONER = 2  # times as many rows as the other class
OWN_LEVEL = "the level '(missing)'"

_UNDER_BALANCED_WEIGHTS = (
    "With balanced weights, the probabilities are those of equally common classes, and too high for a rare one."
)
_UNDER_GIVEN_WEIGHTS = "With class weights, the probabilities are too high for a class that is weighted up."


def notes_on_missing_values(
    study: Study, session: Session, model: Model | None, mean: str, level: str = OWN_LEVEL
) -> list[Notice]:
    """Return the note on what became of missing values. A number takes the `mean`, and a category the `level`."""
    if study.impute is not None:  # The imputation has its own sections.
        return []
    if study.column_options().complete_cases:
        return [
            Notice.general(
                "Complete cases only: rows with a missing value were left out, and nothing was imputed.",
                is_routine=True,
            )
        ]
    if model is not None and _keeps_gaps(model):
        return _notes_on_kept_gaps(session)
    filling = f"a number takes {mean}, and a category {level}"
    if any(feature.stand_in is not None and not feature.missing_level for feature in session.sites().design.features):
        filling += " or, if few patients lack it, one of its own levels"
    gaps = gaps_of(session)
    if gaps.known:
        amount = counted(gaps.known, "missing value")
        if not gaps.is_exact:
            amount = f"at least {amount}"
        if session.sites().schema.fills_gaps and "l1" not in study.method_settings:  # Its own note has the ways out.
            return [Notice.general(f"Imputed {amount}: {filling}.")]
        return [Notice.general(f"Imputed {amount}: {filling}. ⟦complete_cases=True⟧ would leave out those rows.")]
    if not gaps.is_exact:
        return [
            Notice.general(
                f"No column lacks more than a few values. In the place of any gap, {filling}.", is_routine=True
            )
        ]
    return []


def _keeps_gaps(model: Model) -> bool:
    return model._predictor.plain.gap_filling.keeps_gaps


def _notes_on_kept_gaps(session: Session) -> list[Notice]:
    gaps = gaps_of(session)
    if gaps.known:
        amount = ("" if gaps.is_exact else "at least ") + counted(gaps.known, "missing value")
        rule = "in each column they are a group of their own or, if training had few, join another"
        return [Notice.general(f"Kept {amount}: {rule}. ⟦complete_cases=True⟧ would leave out those rows.")]
    if not gaps.is_exact:
        return [Notice.general("No column lacks more than a few values. Any such row was kept.", is_routine=True)]
    return []


def add_event_and_threshold(report: Report, model: Model, event: int) -> None:
    """Record the model's threshold, its sigmoids and, of two classes, the name of the one whose index is `event`."""
    report.threshold = getattr(model._predictor, "threshold", None)
    sigmoids = model._predictor.adjustment.sigmoids
    report.sigmoids = None if sigmoids is None else sigmoids.tolist()
    report.gives_probabilities = model._predictor.gives_probabilities
    report.keeps_gaps = _keeps_gaps(model)
    if len(report.classes) == 2 and model._schema.outcome.kind == "classes":
        report.event = report.classes[event]


def has_a_doubtful_event(report: Report, study: Study) -> bool:
    """Return whether the event is the second class only by its sorting, and is far the commoner of the two."""
    if report.event is None or report.event == report.classes[0] or study.positive or study.event:
        return False
    n_others, n_events = (report.class_counts[name] or 0 for name in report.classes)
    return n_others > 0 and n_events > _FAR_COMMONER * n_others


def note_on_a_doubtful_event(report: Report, remedy: str) -> Notice:
    return Notice.general(
        f"The event is {quoted(report.event or '')}, because it sorts last, though it is the commoner class. If "
        f"{quoted(report.classes[0])} marks the cases, {remedy}."
    )


def notes_on_prediction_settings(report: Report, study: Study, model: Model) -> list[Notice]:
    """Return a note on each setting that did less, or other, than a user may think."""
    notes = []
    if model._predictor.plain.gives_probabilities:
        if study.probability and not study.class_weight and not study.tries_methods:
            notes.append(
                Notice.general("⟦probability=True⟧ had no effect: a logistic model has probabilities already.")
            )
        if study.class_weight and model._predictor.adjustment.sigmoids is None:
            fact = _UNDER_BALANCED_WEIGHTS if study.class_weight == BALANCED else _UNDER_GIVEN_WEIGHTS
            notes.append(Notice.general(f"{fact} ⟦probability=True⟧ would recalibrate them."))
    notes += _on_the_ends_of_the_penalties(report.tuning)
    if study.metric and not study.tunes and not study.holds_trials:
        notes.append(Notice.general("⟦metric⟧ had no effect: no setting has a list to choose from."))
    if (report.validation or study.test) and model._schema.options.weights:
        notes.append(Notice.general("The scores count each row once, whatever its ⟦weights⟧."))
    if study.cv == "sites" and baselines_of(model._predictor):
        notes.append(Notice.general("A site that was left out took the median of the others' baselines."))
    return notes


def _on_the_ends_of_the_penalties(tuning: Tuning | None) -> list[Notice]:
    """Return a note if the lasso's penalty was chosen at an end of its list, beyond which a better one may lie."""
    if tuning is None or "l1" not in tuning.chosen:
        return []
    penalties = [candidate.settings["l1"] for candidate in tuning.candidates]
    ends = {min(penalties): "smaller", max(penalties): "larger"}
    beyond = ends.get(tuning.chosen["l1"])
    if beyond is None or len(ends) < 2:
        return []
    return [Notice.general(f"The chosen ⟦l1⟧ is at the end of its list, so a {beyond} one may do better.")]


def judge_the_validation(report: Report, model: Model, scored_rows: str) -> None:
    """Add what the scores suggest. `scored_rows` is what a warning calls the rows that they are of."""
    if report.validation is None:
        return
    for section in report.sections:
        report.notes += as_notices(section.notes_on_validation(report))
    scores = report.validation.scores
    summary = report.validation.two_stage.get("auc")
    if summary is not None and summary.stands_for(scores.rows):
        # The headline is judged. A stacked AUC also sets each site's risks against those of other sites and models.
        scores = with_figures(scores, {"auc": mean_of(summary)})
    warn(report, guessing_warnings(scores, scored_rows, is_weighted(model)))
