"""What the requests of several SVM methods share."""

from dataclasses import dataclass
from typing import Literal

from dsml_flower.tables.design import Design
from dsml_flower.trainers.kernel import Kernel


@dataclass(frozen=True, kw_only=True)
class SVMSettings:
    """The settings with which a site fits an SVM of its own rows. They mean what scikit-learn's do."""

    method: Literal["svm"] = "svm"
    C: float
    kernel: str
    gamma: float | Literal["scale", "auto"]
    degree: int
    coef0: float

    def kernel_for(self, design: Design) -> Kernel:
        """Return the kernel. A named gamma comes from the pooled figures, so all sites have the same."""
        named = {"scale": 1 / (design.width * design.variance), "auto": 1 / design.width}
        gamma = named[self.gamma] if isinstance(self.gamma, str) else self.gamma
        return Kernel(self.kernel, gamma, self.degree, self.coef0)
