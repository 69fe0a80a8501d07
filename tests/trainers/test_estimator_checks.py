import pytest
from sklearn.utils.estimator_checks import estimator_checks_generator

from dsml_flower.trainers import OvoSVM, SGDLogistic

LEFT_OUT = (
    "check_sample_weight_equivalence",  # SVC and SGDClassifier fail these too.
    "check_array_api",  # These only skip, unless scipy is started in a special mode.
)
CHECKS = [
    pytest.param(estimator, check, id=f"{estimator}-{check.func.__name__}", marks=marks)
    for model, marks in ((SGDLogistic(), ()), (OvoSVM(), ()), (OvoSVM(kernel="linear"), pytest.mark.slow))
    for estimator, check in estimator_checks_generator(model)
    if not check.func.__name__.startswith(LEFT_OUT)
]


@pytest.mark.parametrize(("estimator", "check"), CHECKS)
def test_scikit_learn_check(estimator, check):
    check(estimator)
