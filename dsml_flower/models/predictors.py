"""The four kinds of fitted function. Each takes the encoded matrix, and is stored as plain arrays."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np

from dsml_flower.errors import InputError
from dsml_flower.plain import Arrays, checked, stack, unstack
from dsml_flower.text import listed, quoted
from dsml_flower.trainers.kernel import Kernel
from dsml_flower.trainers.pairwise import PairwiseMachine


class Predictor(ABC):
    kind: ClassVar[str]
    gives_probabilities: ClassVar[bool] = False

    @abstractmethod
    def scores(self, X: np.ndarray) -> np.ndarray:
        """(rows, classes); higher is likelier."""

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.choose(self.scores(X))

    def choose(self, scores: np.ndarray) -> np.ndarray:
        return scores.argmax(axis=1)

    def at_site(self, site: str | None) -> "Predictor":
        """The function for one site's rows."""
        return self

    def to_arrays(self) -> Arrays:
        return {"kind": np.array(self.kind), **self._arrays()}

    @abstractmethod
    def _arrays(self) -> Arrays: ...

    @classmethod
    @abstractmethod
    def _from_arrays(cls, arrays: Arrays, width: int, classes: int) -> Self: ...


def columns_for(classes: int) -> int:
    """Two classes share one function, which is positive for the second."""
    return 1 if classes == 2 else classes


@dataclass(frozen=True, eq=False)
class Logistic(Predictor):
    kind = "logistic"
    gives_probabilities = True

    coef: np.ndarray  # (columns_for(classes), width + 1), the intercept last
    site_intercepts: Arrays = field(default_factory=dict)

    def scores(self, X: np.ndarray) -> np.ndarray:
        scores = X @ self.coef[:, :-1].T + self.coef[:, -1]
        scores = np.column_stack([np.zeros(len(X)), scores]) if len(self.coef) == 1 else scores
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)

    def at_site(self, site: str | None) -> "Logistic":
        if site is None or not self.site_intercepts:
            return self
        if site not in self.site_intercepts:
            raise InputError(
                f"The model has no baseline for site {quoted(site)}, only for {listed(self.site_intercepts)}."
            )
        return Logistic(np.column_stack([self.coef[:, :-1], self.site_intercepts[site]]))

    def _arrays(self) -> Arrays:
        if not self.site_intercepts:
            return {"coef": self.coef}
        names, intercepts = zip(*self.site_intercepts.items(), strict=True)
        return {"coef": self.coef, "sites": np.array(names), "site_intercepts": np.array(intercepts)}

    @classmethod
    def _from_arrays(cls, arrays: Arrays, width: int, classes: int) -> Self:
        coef = checked(arrays, "coef", (columns_for(classes), width + 1))
        if "sites" not in arrays:
            return cls(coef)
        sites = checked(arrays, "sites", (None,), "U").tolist()
        return cls(coef, dict(zip(sites, checked(arrays, "site_intercepts", (len(sites), len(coef))), strict=True)))


def checked_machine(arrays: Arrays, width: int, classes: int) -> PairwiseMachine:
    machine = PairwiseMachine.from_arrays(arrays)
    if machine.n_features != width or machine.classes[-1] >= classes:
        raise ValueError(f"the SVM does not have the shape of the study's {width} columns and {classes} classes")
    return machine


@dataclass(frozen=True, eq=False)
class Pairwise(Predictor):
    kind = "pairwise"

    machine: PairwiseMachine
    classes: int

    def scores(self, X: np.ndarray) -> np.ndarray:
        scores = np.full((len(X), self.classes), -1.0)  # below any class that the machine knows
        scores[:, self.machine.classes] = self.machine.scores(X)
        return scores

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.machine.predict(X)

    def choose(self, scores: np.ndarray) -> np.ndarray:
        """By votes alone, as LIBSVM does."""
        return np.rint(scores).argmax(axis=1)

    def _arrays(self) -> Arrays:
        return self.machine.to_arrays()

    @classmethod
    def _from_arrays(cls, arrays: Arrays, width: int, classes: int) -> Self:
        return cls(checked_machine(arrays, width, classes), classes)


@dataclass(frozen=True, eq=False)
class Ensemble(Predictor):
    """A majority vote. The members' own confidence breaks ties."""

    kind = "ensemble"

    machines: list[PairwiseMachine]
    classes: int

    def scores(self, X: np.ndarray) -> np.ndarray:
        votes, confidence = np.zeros((2, len(X), self.classes))
        for machine in self.machines:
            scores = machine.scores(X)
            votes[np.arange(len(X)), machine.classes[np.rint(scores).argmax(axis=1)]] += 1
            confidence[:, machine.classes] += scores
        return votes + confidence / (2 * self.classes * len(self.machines))

    def _arrays(self) -> Arrays:
        return stack([machine.to_arrays() for machine in self.machines])

    @classmethod
    def _from_arrays(cls, arrays: Arrays, width: int, classes: int) -> Self:
        machines = [checked_machine(member, width, classes) for member in unstack(arrays)]
        if not machines:
            raise ValueError("the ensemble has no member")
        return cls(machines, classes)


@dataclass(frozen=True, eq=False)
class OneVersusRest(Predictor):
    kind = "one-versus-rest"

    kernel: Kernel
    landmarks: np.ndarray
    coef: np.ndarray  # (landmarks + 1, columns_for(classes)), the constant last

    def scores(self, X: np.ndarray) -> np.ndarray:
        from dsml_flower.trainers.products import kernel_product  # numba is slow to import

        scores = kernel_product(self.kernel, X, self.landmarks, self.coef[:-1]) + self.coef[-1]
        return np.hstack([-scores, scores]) if scores.shape[1] == 1 else scores

    def _arrays(self) -> Arrays:
        return {**self.kernel.to_arrays(), "landmarks": self.landmarks, "coef": self.coef}

    @classmethod
    def _from_arrays(cls, arrays: Arrays, width: int, classes: int) -> Self:
        landmarks = checked(arrays, "landmarks", (None, width))
        coef = checked(arrays, "coef", (len(landmarks) + 1, columns_for(classes)))
        return cls(Kernel.from_arrays(arrays), landmarks, coef)


def predictor_from(arrays: Arrays, width: int, classes: int) -> Predictor:
    """Check and load what came from a file or another machine. Bare coefficients, as SGD averages, are logistic."""
    kind = str(checked(arrays, "kind", (), "U")) if "kind" in arrays else Logistic.kind
    known: dict[str, type[Predictor]] = {cls.kind: cls for cls in (Logistic, Pairwise, Ensemble, OneVersusRest)}
    if kind not in known:
        raise ValueError("its kind of model is unknown")
    return known[kind]._from_arrays(arrays, width, classes)
