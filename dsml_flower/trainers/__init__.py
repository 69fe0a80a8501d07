"""Local learning on arrays. Knows no Flower, and only the two estimators know scikit-learn."""

from typing import TYPE_CHECKING

from dsml_flower.support.lazy import lazy_exports

if TYPE_CHECKING:
    from dsml_flower.trainers.sgd_estimator import SGDLogistic
    from dsml_flower.trainers.svm_estimator import OvoSVM

__all__ = ["OvoSVM", "SGDLogistic"]
__getattr__ = lazy_exports(
    __name__, {"OvoSVM": "dsml_flower.trainers.svm_estimator", "SGDLogistic": "dsml_flower.trainers.sgd_estimator"}
)
