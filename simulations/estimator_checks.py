"""Run scikit-learn's own checks on both estimators, and list those that do not pass.

python simulations/estimator_checks.py [STRATEGY]
"""

import sys

from sklearn.utils.estimator_checks import check_estimator

from dsml_flower import FederatedClassifier, FederatedRegressor


def main() -> None:
    strategy = sys.argv[1] if len(sys.argv) > 1 else None
    for estimator in (FederatedClassifier(strategy), FederatedRegressor(strategy)):
        results = check_estimator(estimator, on_skip=None, on_fail=None)
        others = [result for result in results if result["status"] != "passed"]
        print(f"{estimator}: {len(results) - len(others)} of {len(results)} checks pass")
        for result in others:
            reason = " ".join(str(result["exception"]).split())
            print(f"  {result['check_name']} {result['status']}: {reason[:200]}")


if __name__ == "__main__":
    main()
