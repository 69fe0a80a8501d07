"""The settings that the SVM methods share."""

from dataclasses import dataclass

from dsml_flower.support.declared_settings import setting


@dataclass(kw_only=True, eq=False)
class KernelSettings:
    """These mean what they mean in scikit-learn's `SVC`, on columns that are standardised over all sites."""

    C: float = setting(1.0, "X", "the inverse penalty (1)", varies=True, tunable=True, shared_by="SVMs")
    kernel: str = setting("rbf", "NAME", "rbf (default), linear, poly or sigmoid", varies=True, shared_by="SVMs")
    gamma: float | str = setting(
        "scale", "X", "a number, scale (default) or auto", varies=True, tunable=True, shared_by="SVMs"
    )
    degree: int = setting(3, "N", "of the poly kernel (3)", varies=True, shared_by="SVMs")
    coef0: float = setting(0.0, "X", "of the poly and sigmoid kernels (0)", varies=True, shared_by="SVMs")
