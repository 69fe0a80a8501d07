"""What the SVM methods share."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

from dsml_flower.methods.base import StandardMethod
from dsml_flower.methods.checks import require_choice, require_count, require_number
from dsml_flower.methods.needs import Needs
from dsml_flower.methods.svm.messages import SVMSettings
from dsml_flower.methods.svm.settings import KernelSettings
from dsml_flower.support.errors import InputError
from dsml_flower.support.notices import Notice
from dsml_flower.trainers.kernel import KERNEL_NAMES

_KERNELS_THAT_USE = {"gamma": ("rbf", "poly", "sigmoid"), "degree": ("poly",), "coef0": ("poly", "sigmoid")}


@dataclass(kw_only=True, eq=False)
class KernelMethod(KernelSettings, StandardMethod):
    """A support vector machine. Its scores are margins, and no probabilities."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number(self, "C")
        require_choice(self, "kernel", KERNEL_NAMES)
        require_count(self, "degree", minimum=0)
        require_number(self, "gamma", words=("scale", "auto"))
        if not (isinstance(self.coef0, Real) and math.isfinite(self.coef0)):
            raise InputError(f"coef0 must be a finite number, not {self.coef0!r}.")

    def needs(self) -> Needs:
        return Needs(takes_weights=True, gives_probabilities=False, is_slow=True)

    def unused_settings(self) -> list[Notice]:
        """Warn of each setting that the user changed, but that the chosen kernel does not have."""
        warnings = []
        for name in self._changed(_KERNELS_THAT_USE):
            kernels = _KERNELS_THAT_USE[name]
            if self.kernel not in kernels:
                warnings.append(
                    Notice.general(
                        f"The {self.kernel} kernel has no {name}, so that setting has no effect. Leave it out, or "
                        f"choose a kernel that has one: {', '.join(kernels)}."
                    )
                )
        return warnings

    def own_model(self) -> SVMSettings:
        """Return the settings with which a site fits an SVM of its own rows."""
        gamma: Any = self.gamma if isinstance(self.gamma, str) else float(self.gamma)
        return SVMSettings(
            C=float(self.C), kernel=self.kernel, gamma=gamma, degree=int(self.degree), coef0=float(self.coef0)
        )
