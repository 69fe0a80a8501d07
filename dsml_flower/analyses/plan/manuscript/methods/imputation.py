"""What the Methods say of multiple imputation."""

from collections.abc import Iterator

from dsml_flower.analyses.plan.manuscript.subject import Subject
from dsml_flower.methods.regression.imputation.gaps.section import MissingValuesSection
from dsml_flower.methods.regression.imputation.pooling.section import PoolingSection

OF_IMPUTATION = (MissingValuesSection, PoolingSection)


def imputation(subject: Subject) -> Iterator[str]:
    yield from ()
