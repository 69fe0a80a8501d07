"""What a study fits when it names no model: classes, unless a site finds that the label is a measurement."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from dsml_flower.methods.base import Method
from dsml_flower.study.run import Results
from dsml_flower.study.settings import Study, names_in, study_with
from dsml_flower.system.log import log_reported
from dsml_flower.wording.errors import LabelIsMeasurement
from dsml_flower.wording.text import quoted

Outcome = TypeVar("Outcome", bound=Results)


def run_as_the_label_suits(study: Study, run: Callable[[Study], Outcome]) -> Outcome:
    """A gaussian fit is a new study from its first step on, so a consortium's sites are asked to approve it."""
    try:
        return run(study)
    except LabelIsMeasurement:
        if (gaussian := study.as_measurement()) is None:
            raise
    told = measurement_notice(gaussian)
    log_reported(told)
    results = run(gaussian)
    results._contents.warnings.insert(0, told)
    return results


def measurement_notice(study: Study) -> str:
    return (
        f"{quoted(study.label or '')} is a measurement, so the model is a linear regression, as with "
        "⟦family=gaussian⟧. For a count use ⟦family=poisson⟧; if its values are classes, name it in ⟦categorical⟧."
    )


def run_with_the_default_strategy(
    keywords: Mapping[str, Any], run: Callable[[Method, dict[str, Any]], Outcome]
) -> Outcome:
    """For a call from Python. `run` gets the strategy, and the keywords with the family that was chosen."""
    of_the_model = {name: keywords.get(name) for name in names_in("columns", "prediction")}
    return run_as_the_label_suits(
        study_with(of_the_model), lambda study: run(study.make_strategy(), {**keywords, "family": study.family})
    )
