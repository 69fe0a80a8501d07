"""From a study's settings to the analysis that they ask for."""

from pathlib import Path

from dsml_flower.study.analysis import Analysis
from dsml_flower.study.settings import DESCRIBE, EVALUATE, Study


def analysis_of(study: Study, saved_model: Path | None = None) -> Analysis:
    """Return the analysis. `saved_model` is where the model to evaluate is, if not where the study says.

    Each kind is imported only when it is asked for, since a command pays for its imports.
    """
    if study.analysis == DESCRIBE:
        from dsml_flower.analyses.describe.analysis import Describing

        return Describing.of(study)
    if study.analysis == EVALUATE:
        from dsml_flower.analyses.validate.analysis import Evaluating

        return Evaluating.of(study, saved_model or study.model)
    from dsml_flower.analyses.fit.analysis import Fitting

    return Fitting.of(study)
