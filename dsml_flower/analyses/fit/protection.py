"""What cannot be asked for under Flower's privacy wrappers and SecAgg+, which protect only the trained weights."""

from dsml_flower.study.settings import Study
from dsml_flower.support.errors import InputError

_NOT_WITH_MASKING = (
    "Flower's privacy wrappers and SecAgg+ work on each site's own reply, so they cannot run with ⟦masked=True⟧. Use "
    "one or the other."
)


def require_protectable(study: Study) -> None:
    """Raise InputError if the study asks for anything that would leave a site unprotected."""
    if study.masked:
        raise InputError(_NOT_WITH_MASKING)
    if study.split().folds or study.cv:
        raise InputError(
            "Validation sends each site's scores as they are, so it cannot run under a privacy wrapper or SecAgg+. "
            "Leave out holdout, cv, probability, and any list of settings or threshold that is to be found."
        )
    if study.weights or study.class_weight:
        raise InputError("⟦weights⟧ and ⟦class_weight⟧ need sums that a privacy wrapper or SecAgg+ would not protect.")


def a_site_requires_masking() -> InputError:
    return InputError(f"A site requires masked totals. {_NOT_WITH_MASKING}")
