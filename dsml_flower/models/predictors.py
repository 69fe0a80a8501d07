"""The kinds of fitted function. Each takes the encoded matrix, and is stored as plain arrays."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np

from dsml_flower.models.probabilities import coupled, expit
from dsml_flower.support.errors import InputError
from dsml_flower.support.serialisation.arrays import Arrays, checked, stack, unstack
from dsml_flower.support.text import listed, quoted
from dsml_flower.tables.design import Design
from dsml_flower.tables.schema import Schema
from dsml_flower.trainers.kernel import Kernel
from dsml_flower.trainers.pairwise import PairwiseMachine
from dsml_flower.trainers.panel import Panel

_VALUES_PER_BLOCK = 4_000_000


class Predictor(ABC):
    kind: ClassVar[str]

    @property
    def gives_probabilities(self) -> bool:
        return False

    @property
    def machines(self) -> list[PairwiseMachine]:
        return []

    @property
    def holds_rows(self) -> bool:
        return any(machine.over_support_vectors for machine in self.machines)

    @property
    def plain(self) -> "Predictor":
        """Without a threshold or sigmoids."""
        return self

    @abstractmethod
    def scores(self, X: np.ndarray) -> np.ndarray:
        """(rows, classes); higher is likelier."""

    def answers(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The scores, and each row's class."""
        return (scores := self.scores(X)), self.choose(scores)

    def margins(self, X: np.ndarray) -> np.ndarray:
        """(rows, pairs of classes), positive for a pair's second class."""
        decisions = self.decision(X)
        if decisions.ndim == 1:
            return decisions[:, None]
        first, second = np.triu_indices(decisions.shape[1], 1)
        return decisions[:, second] - decisions[:, first]

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.answers(X)[1]

    def choose(self, scores: np.ndarray) -> np.ndarray:
        return scores.argmax(axis=1)

    def decision(self, X: np.ndarray) -> np.ndarray:
        """With two classes, one number that is positive for the second."""
        scores = self.scores(X)
        return scores[:, 1] if scores.shape[1] == 2 else scores

    def at_site(self, site: str | None) -> "Predictor":
        """The function for one site's rows."""
        return self

    def near(self, site: str) -> "Predictor":
        """The same, for a site that may have taken no part in the training."""
        plain = self.plain
        return self.at_site(site if isinstance(plain, Linear) and site in plain.site_intercepts else None)

    def to_arrays(self) -> Arrays:
        return {"kind": np.array(self.kind), **self._arrays()}

    @abstractmethod
    def _arrays(self) -> Arrays: ...

    @classmethod
    @abstractmethod
    def _from_arrays(cls, arrays: Arrays, schema: Schema) -> Self: ...


@dataclass(frozen=True, eq=False)
class Linear(Predictor):
    """The linear function of a measurement, a log rate or a log hazard."""

    kind = "linear"

    coef: np.ndarray  # (functions, width + 1), the intercept last
    site_intercepts: Arrays = field(default_factory=dict)
    guessed: tuple[str, ...] = ()  # the sites whose intercept was not estimable
    withheld: tuple[str, ...] = ()  # the sites that kept theirs. Each has a new site's in its place

    def decision(self, X: np.ndarray) -> np.ndarray:
        values = X @ self.coef[:, :-1].T + self.coef[:, -1]
        return values[:, 0] if len(self.coef) == 1 else values

    def scores(self, X: np.ndarray) -> np.ndarray:
        raise InputError("This model has no classes to score. Use predict() or decision_function().")

    def at_site(self, site: str | None) -> Self:
        if site is None or not self.site_intercepts:
            return self
        if site not in self.site_intercepts:
            raise InputError(
                f"The model has no baseline for site {quoted(site)}, only for {listed(self.site_intercepts)}."
            )
        coef = np.column_stack([self.coef[:, :-1], self.site_intercepts[site]])
        return type(self)(coef, guessed=(site,) * (site in self.guessed), withheld=(site,) * (site in self.withheld))

    def unscaled(self, design: Design) -> Self:
        """The same function of columns that `design` has not centred and scaled."""
        centres, scales = design.scalings()
        slopes = self.coef[:, :-1] / scales
        intercepts = {site: own - slopes @ centres for site, own in self.site_intercepts.items()}
        coef = np.column_stack([slopes, self.coef[:, -1] - slopes @ centres])
        return replace(self, coef=coef, site_intercepts=intercepts)

    def _arrays(self) -> Arrays:
        arrays = {"coef": self.coef} | ({"guessed": np.array(self.guessed)} if self.guessed else {})
        if not self.site_intercepts:
            return arrays
        if self.withheld:
            arrays["withheld"] = np.array(self.withheld)
        names, intercepts = zip(*self.site_intercepts.items(), strict=True)
        return arrays | {"sites": np.array(names), "site_intercepts": np.array(intercepts)}

    @classmethod
    def _from_arrays(cls, arrays: Arrays, schema: Schema) -> Self:
        coef = checked(arrays, "coef", (schema.outcome.functions, schema.design.width + 1))
        guessed = tuple(checked(arrays, "guessed", (None,), "U").tolist()) if "guessed" in arrays else ()
        if "sites" not in arrays:
            return cls(coef, guessed=guessed)
        sites = checked(arrays, "sites", (None,), "U").tolist()
        intercepts = checked(arrays, "site_intercepts", (len(sites), len(coef)))
        withheld = tuple(checked(arrays, "withheld", (None,), "U").tolist()) if "withheld" in arrays else ()
        return cls(coef, dict(zip(sites, intercepts, strict=True)), guessed, withheld)


@dataclass(frozen=True, eq=False)
class Logistic(Linear):
    """Its functions are log odds."""

    kind = "logistic"

    @property
    def gives_probabilities(self) -> bool:
        return True

    def scores(self, X: np.ndarray) -> np.ndarray:
        scores = self.decision(X)
        scores = np.column_stack([np.zeros(len(X)), scores]) if len(self.coef) == 1 else scores
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)


def checked_machine(arrays: Arrays, schema: Schema) -> PairwiseMachine:
    machine, width, classes = PairwiseMachine.from_arrays(arrays), schema.design.width, schema.outcome.count
    if machine.n_features != width or machine.classes[-1] >= classes:
        raise ValueError(f"the SVM does not have the shape of the study's {width} columns and {classes} classes")
    return machine


def _margin(machine: PairwiseMachine, X: np.ndarray) -> np.ndarray:
    """Of the second of two classes. A machine that knows only one is sure of it."""
    if len(machine.classes) == 1:
        return np.full(len(X), 2.0 * machine.classes[0] - 1)
    return -machine.decision(X)[:, 0]


def _both_sides(margin: np.ndarray) -> np.ndarray:
    return np.column_stack([-margin, margin])


@dataclass(frozen=True, eq=False)
class Pairwise(Predictor):
    kind = "pairwise"

    machine: PairwiseMachine
    classes: int

    def scores(self, X: np.ndarray) -> np.ndarray:
        if self.classes == 2:
            return _both_sides(_margin(self.machine, X))
        scores = np.full((len(X), self.classes), -1.0)  # below any class that the machine knows
        scores[:, self.machine.classes] = self.machine.scores(X)
        return scores

    @property
    def machines(self) -> list[PairwiseMachine]:
        return [self.machine]

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.machine.predict(X)

    def margins(self, X: np.ndarray) -> np.ndarray:
        known, (first, second) = (
            np.isin(np.arange(self.classes), self.machine.classes),
            np.triu_indices(self.classes, 1),
        )
        margins = np.tile(1.0 * known[second] - known[first], (len(X), 1))
        margins[:, known[first] & known[second]] = -self.machine.decision(X)
        return margins

    def choose(self, scores: np.ndarray) -> np.ndarray:
        """By votes alone, as LIBSVM does."""
        return (scores[:, 1] >= 0).astype(np.int64) if self.classes == 2 else np.rint(scores).argmax(axis=1)

    def _arrays(self) -> Arrays:
        return self.machine.to_arrays()

    @classmethod
    def _from_arrays(cls, arrays: Arrays, schema: Schema) -> Self:
        return cls(checked_machine(arrays, schema), schema.outcome.count)


@dataclass(frozen=True, eq=False)
class Ensemble(Predictor):
    """A majority vote. The members' own confidence breaks ties."""

    kind = "ensemble"

    members: list[PairwiseMachine]
    classes: int

    @property
    def machines(self) -> list[PairwiseMachine]:
        return self.members

    def scores(self, X: np.ndarray) -> np.ndarray:
        if self.classes == 2:
            return _both_sides(self._median_margin(X))
        votes, confidence = np.zeros((2, len(X), self.classes))
        for places, first, rows, decisions in Panel(self.machines).decisions(X):
            scores = first.scores_of(decisions).reshape(-1, len(places), len(first.classes))
            chosen = np.rint(scores).argmax(axis=2)[:, :, None] == np.arange(len(first.classes))
            votes[rows, first.classes] += chosen.sum(axis=1)
            confidence[rows, first.classes] += scores.sum(axis=1)
        return votes + confidence / (2 * self.classes * len(self.machines))

    def _median_margin(self, X: np.ndarray) -> np.ndarray:
        """It has the sign of the vote, and in a tie is given that of the members' confidence."""
        margins = np.empty((len(self.machines), len(X)))
        for places, first, rows, decisions in Panel(self.machines).decisions(X):
            both = len(first.classes) == 2
            margins[places, rows] = -decisions.reshape(-1, len(places)).T if both else _margin(first, X[rows])
        paired = margins[[len(machine.classes) == 2 for machine in self.machines]]
        lead = np.where(margins >= 0, 1, -1).sum(axis=0)
        confidence = np.sum(np.where(paired >= 0, 1, -1) + 2 * paired / (3 * (np.abs(paired) + 1)), axis=0)
        second = np.where(lead == 0, confidence > 0, lead > 0)
        return np.where(second, 1, -1) * np.maximum(np.abs(np.median(margins, axis=0)), 1e-300)

    def _arrays(self) -> Arrays:
        return stack([machine.to_arrays() for machine in self.machines])

    @classmethod
    def _from_arrays(cls, arrays: Arrays, schema: Schema) -> Self:
        machines = [checked_machine(member, schema) for member in unstack(arrays)]
        if not machines:
            raise ValueError("the ensemble has no member")
        return cls(machines, schema.outcome.count)


@dataclass(frozen=True, eq=False)
class OneVersusRest(Predictor):
    kind = "one-versus-rest"

    kernel: Kernel
    landmarks: np.ndarray
    coef: np.ndarray  # (landmarks + 1, functions), the constant last

    def scores(self, X: np.ndarray) -> np.ndarray:
        from dsml_flower.trainers.products import kernel_product  # numba is slow to import

        scores = kernel_product(self.kernel, X, self.landmarks, self.coef[:-1]) + self.coef[-1]
        return _both_sides(scores[:, 0]) if scores.shape[1] == 1 else scores

    def _arrays(self) -> Arrays:
        return {**self.kernel.to_arrays(), "landmarks": self.landmarks, "coef": self.coef}

    @classmethod
    def _from_arrays(cls, arrays: Arrays, schema: Schema) -> Self:
        landmarks = checked(arrays, "landmarks", (None, schema.design.width))
        coef = checked(arrays, "coef", (len(landmarks) + 1, schema.outcome.functions))
        return cls(Kernel.from_arrays(arrays), landmarks, coef)


@dataclass(frozen=True, eq=False)
class Adjusted(Predictor):
    """A model of classes with Platt's sigmoids, a threshold, or both. The sigmoids alone change no prediction."""

    inner: Predictor
    classes: int
    sigmoids: np.ndarray | None = None  # (pairs, 2): each margin's slope, and an intercept
    threshold: float | None = None  # of two classes, the second is predicted from this score on

    @property
    def gives_probabilities(self) -> bool:
        return self.sigmoids is not None or self.inner.gives_probabilities

    @property
    def machines(self) -> list[PairwiseMachine]:
        return self.inner.machines

    @property
    def plain(self) -> Predictor:
        return self.inner

    def scores(self, X: np.ndarray) -> np.ndarray:
        return self.inner.scores(X) if self.sigmoids is None else self._probabilities(X, self.sigmoids)

    def _probabilities(self, X: np.ndarray, sigmoids: np.ndarray) -> np.ndarray:
        blocks = np.array_split(X, len(X) * self.classes**2 // _VALUES_PER_BLOCK + 1)
        odds = (self.inner.margins(block) * sigmoids[:, 0] + sigmoids[:, 1] for block in blocks)
        return np.vstack([coupled(one, self.classes) for one in odds])

    def answers(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scores = self.scores(X)
        return scores, self.inner.predict(X) if self.threshold is None else 1 * (scores[:, 1] >= self.threshold)

    def decision(self, X: np.ndarray) -> np.ndarray:
        return self.inner.decision(X)

    def at_site(self, site: str | None) -> Self:
        return replace(self, inner=self.inner.at_site(site))

    def to_arrays(self) -> Arrays:
        return self.inner.to_arrays() | self._arrays()

    def _arrays(self) -> Arrays:
        own = {"sigmoids": self.sigmoids, "threshold": self.threshold}
        return {name: np.asarray(value, float) for name, value in own.items() if value is not None}

    @classmethod
    def _from_arrays(cls, arrays: Arrays, schema: Schema) -> Self:
        count = schema.outcome.count
        if schema.outcome.kind != "classes" or ("threshold" in arrays and count != 2):
            raise ValueError("its threshold or sigmoids do not suit its outcome")
        sigmoids = checked(arrays, "sigmoids", (count * (count - 1) // 2, 2)) if "sigmoids" in arrays else None
        threshold = float(checked(arrays, "threshold", ())) if "threshold" in arrays else None
        return cls(_plain_from(arrays, schema), count, sigmoids, threshold)


def as_linear(plain: Predictor) -> Linear | None:
    """With several classes, a one-versus-one SVM has a function for each pair, as `SVC` has."""
    if isinstance(plain, OneVersusRest) and plain.kernel.name == "linear":
        return Linear(np.column_stack([plain.coef[:-1].T @ plain.landmarks, plain.coef[-1]]))
    if isinstance(plain, Pairwise) and plain.machine.kernel.name == "linear" and len(plain.machine.classes) > 1:
        coef = np.column_stack([plain.machine.coef.to_dense().T, plain.machine.intercept])
        return Linear(-coef if plain.classes == 2 else coef)
    if isinstance(plain, Linear) and len(plain.coef) > 1:  # only differences count, and scikit-learn's sum to zero
        return Linear(plain.coef - plain.coef.mean(axis=0))
    return plain if isinstance(plain, Linear) else None


def cut_of(predictor: Predictor) -> float | None:
    """The score of the second of two classes from which it is predicted."""
    if not isinstance(predictor, Adjusted):
        return 0.5 * predictor.gives_probabilities
    if predictor.threshold is not None or predictor.sigmoids is None:
        return predictor.threshold
    return float(expit(predictor.sigmoids[0, 1])) if predictor.sigmoids[0, 0] > 0 else None


def predictor_from(arrays: Arrays, schema: Schema) -> Predictor:
    """Check and load what came from a file or another machine. Bare coefficients, as SGD averages, are logistic."""
    adjusted = "sigmoids" in arrays or "threshold" in arrays
    return Adjusted._from_arrays(arrays, schema) if adjusted else _plain_from(arrays, schema)


def _plain_from(arrays: Arrays, schema: Schema) -> Predictor:
    kind = str(checked(arrays, "kind", (), "U")) if "kind" in arrays else Logistic.kind
    kinds: list[type[Predictor]] = (
        [Logistic, Pairwise, Ensemble, OneVersusRest] if schema.outcome.kind == "classes" else [Linear]
    )
    known = {cls.kind: cls for cls in kinds}
    if kind not in known:
        raise ValueError("its kind of model is unknown")
    return known[kind]._from_arrays(arrays, schema)
