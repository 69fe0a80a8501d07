"""Which kernel an SVM uses. The names and parameters are scikit-learn's."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real

import numpy as np

from dsml_flower.trainers.checks import require_count, require_positive, stored_array

KERNEL_NAMES = ("linear", "rbf", "poly", "sigmoid")  # Model files store the position: only ever append.


@dataclass(frozen=True)
class Kernel:
    """linear: x.z; rbf: exp(-gamma |x - z|^2); poly: (gamma x.z + coef0)^degree; sigmoid: tanh(gamma x.z + coef0)."""

    name: str
    gamma: float
    degree: int = 3
    coef0: float = 0.0

    def __post_init__(self) -> None:
        if self.name not in KERNEL_NAMES:
            raise ValueError(f"kernel must be one of {', '.join(KERNEL_NAMES)}, not {self.name!r}.")
        require_positive("gamma", self.gamma, or_zero=True)
        require_count("degree", self.degree)
        if not isinstance(self.coef0, Real) or not np.isfinite(self.coef0):
            raise ValueError(f"coef0 must be a finite number, not {self.coef0!r}.")

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {"kernel": np.array([KERNEL_NAMES.index(self.name), self.gamma, self.degree, self.coef0], np.float64)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Kernel":
        position, gamma, degree, coef0 = stored_array(arrays, "kernel", np.float64, (4,)).tolist()
        if position not in range(len(KERNEL_NAMES)) or not degree.is_integer():
            raise ValueError(f"The array 'kernel' names no known kernel: number {position:g}, degree {degree:g}.")
        return cls(KERNEL_NAMES[int(position)], gamma, int(degree), coef0)
