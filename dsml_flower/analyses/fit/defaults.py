"""What a study fits when it names no model: classes, unless a site finds that the label is a measurement."""

from collections.abc import Callable
from typing import TypeVar

from dsml_flower.methods.catalogue import DEFAULT_FOR_FORMULAS
from dsml_flower.study.results import Results
from dsml_flower.study.settings import Study
from dsml_flower.support.errors import InputError, LabelIsMeasurement
from dsml_flower.support.log import log_reported
from dsml_flower.support.notices import Notice
from dsml_flower.support.text import quoted
from dsml_flower.tables.typing.measurements import LabelInDoubt

SomeResults = TypeVar("SomeResults", bound=Results)


def run_as_the_label_suits(study: Study, run: Callable[[Study], SomeResults]) -> SomeResults:
    """Run the study, or another if its label is refused. That is a new study, which a consortium must approve."""
    try:
        return run(study)
    except (LabelIsMeasurement, LabelInDoubt) as refusal:
        replacement = replacement_for(study, refusal)
        if replacement is None:
            raise
    other, notice = replacement
    log_reported(notice)
    results = run(other)
    results._contents.warnings.insert(0, notice)
    return results


def replacement_for(study: Study, refusal: InputError) -> tuple[Study, Notice] | None:
    """Return the study that runs in the place of one whose label was refused, and the warning that says so."""
    if not isinstance(refusal, LabelIsMeasurement | LabelInDoubt):
        return None
    label = quoted(study.label or "")
    as_classes = study.as_repeated_classes()
    if as_classes:
        return as_classes, Notice.general(
            f"{label} may be a count or a measurement, but the run that saved this study made each value a class, and "
            "so does this one. For a regression use ⟦family=gaussian⟧ or ⟦family=poisson⟧, with ⟦strategy=newton⟧ or "
            "⟦strategy=auto⟧."
        )
    gaussian = study.as_measurement() if isinstance(refusal, LabelIsMeasurement) else None
    if gaussian:
        sentence = f"{label} was taken for a measurement, {_as_a_measurement(gaussian)}"
        if study.consortium:
            sentence += " With the family named, the sites get one study and not two."
        return gaussian, Notice.general(sentence)
    return None


def _as_a_measurement(gaussian: Study) -> str:
    """Return what is fitted to a measurement, and the other ways to read its values."""
    as_classes = "if its values are classes, name it in ⟦categorical⟧."
    if gaussian.strategy_name == DEFAULT_FOR_FORMULAS:
        linear = "so the model is a linear regression, as with ⟦family=gaussian⟧"
        return f"{linear}. For a count use ⟦family=poisson⟧; {as_classes}"
    strategy = f"⟦strategy={gaussian.strategy_name}⟧"
    return f"as with {strategy} and ⟦family=gaussian⟧. For a count, make that ⟦family=poisson⟧; {as_classes}"
