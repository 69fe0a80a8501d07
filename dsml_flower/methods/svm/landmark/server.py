"""The landmark SVM: the Nystrom approximation (Williams and Seeger, 2001), minimised by L-BFGS on summed gradients.

A landmark is a point at which the kernel is evaluated, in place of a support vector. Each pair of classes has its own
SVM, over a basis of landmarks. A row's "pull" is the derivative of its loss by its decision value. Under a policy,
sites "level" the pulls: they cap each patient's, and give a weak one to the rows on the safe side of the margin, so
that no gradient is a few rows'.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from dsml_flower.disclosure.gradient_shares import FIRST_HIDDEN_PULL, NO_DOMINANT_ROW, SAFE_SIDE_WEIGHT
from dsml_flower.methods import advice
from dsml_flower.methods.base import Fit
from dsml_flower.methods.checks import require_count
from dsml_flower.methods.needs import Needs
from dsml_flower.methods.svm.kernel_method import KernelMethod
from dsml_flower.methods.svm.landmark.lbfgs import Descent
from dsml_flower.methods.svm.landmark.messages import Cluster, HingeGradient, HingeSums, Means
from dsml_flower.methods.svm.landmark.nystrom import BYTES_FOR_A_SQUARE, chosen_basis, max_points_per_class
from dsml_flower.methods.svm.landmark.pairs import Pairs
from dsml_flower.methods.svm.landmark.settings import LandmarkSettings
from dsml_flower.methods.svm.landmark.synthetic_rows import SyntheticRows, synthetic_rows
from dsml_flower.methods.svm.landmark.warm_start import Geometry, kept_or_remade
from dsml_flower.methods.svm.predictors import Pairwise
from dsml_flower.protocol.sites import Federation
from dsml_flower.report.convergence import Convergence
from dsml_flower.support.cores import single_threaded_blas
from dsml_flower.support.errors import InputError
from dsml_flower.support.notices import Notice
from dsml_flower.support.text import counted, listed
from dsml_flower.tables.design import Design
from dsml_flower.trainers.clusters import Clusters
from dsml_flower.trainers.kernel import Kernel
from dsml_flower.trainers.pairwise import PairwiseMachine
from dsml_flower.trainers.sparse import SparseRows

_FEW_LANDMARKS = 20  # They meet the same disclosure rules as thousands, which take long to find.
_SETTLED = 1e-3  # the gain that one more step promises, as a share of the loss
_UNSETTLED = 0.1  # Beyond this share, the loss is still falling.
_HEAVY_CLASS_WEIGHT = 100  # A class's weight multiplies C, and the loss then falls a little at a time.
_HEAVY_ROUNDS = 25  # What is then recommended.
_MAX_BYTES = 1e9
_MIN_BASIS = 200  # However few the rows are, the basis may have so many points.
_WIDE_COLUMNS = 50  # From this width, a basis of one point for each row is too small.
_MAX_CLASSES_SHARING = 12  # The server's work on a shared basis grows with the square of the classes.
_FEW_CLASSES = 6  # Up to so many classes, the basis is never aimed below `landmarks` points.
_BASIS_PER_CLASS = 0.08  # This and the next are multiples of `landmarks`.
_MAX_BASIS = 4


class _WarmStart(NamedTuple):
    """What the server works out from the cluster means, before any gradient trip."""

    basis: np.ndarray
    pairs: Pairs
    weights: np.ndarray
    geometry: Callable[[], Geometry]


class _Solution(NamedTuple):
    coef: np.ndarray
    losses: list[float]  # One for each trip.
    promised_gain: float  # What one more step would gain, as a share of the loss.

    @property
    def is_still_falling(self) -> bool:
        """Return whether the loss is far from settled. `promised_gain` can be far too low, so the last fall counts."""
        if self.promised_gain > _UNSETTLED:
            return True
        fell_steeply = len(self.losses) > 1 and self.losses[-2] > (1 + _UNSETTLED) * self.losses[-1]
        return bool(self.promised_gain >= _SETTLED and fell_steeply)


@dataclass(kw_only=True, eq=False)
class LandmarkSVM(LandmarkSettings, KernelMethod):
    """An SVM with a smoothed hinge loss on Nystrom features. It discloses no row.

    landmarks: about how many cluster means the sites send in all.
    rounds: the most gradient trips.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count(self, "landmarks", maximum=10_000)
        require_count(self, "rounds")
        if self.kernel == "sigmoid" or (self.kernel == "poly" and self.coef0 < 0):
            raise InputError(
                "landmark-svm needs a positive definite kernel: rbf, linear, or poly with a coef0 of 0 or more. "
                "⟦strategy=dsvm⟧ takes any kernel."
            )

    @single_threaded_blas()
    def train(self, sites: Federation) -> Fit:
        """Minimise each pair of classes' smoothed hinge loss over landmarks that come from cluster means."""
        kernel = self.own_model().kernel_for(sites.design)
        # 1. Sites send cluster means.
        clusters, safe_side = self._gather_means(sites)
        # 2. Synthetic rows around the means give each pair of classes its features, a start and a preconditioner.
        try:
            start = self._warm_start(sites, kernel, clusters, safe_side)
        except OverflowError:
            raise InputError(f"The {kernel.name} kernel overflows on these rows. Lower ⟦gamma⟧ or ⟦degree⟧.") from None
        # 3. Each trip gives every pair one L-BFGS step.
        solution = self._descend(sites, kernel, start)

        machine = _machine(kernel, start.basis, start.pairs, solution.coef)
        return Fit(
            Pairwise(machine, sites.outcome.count),
            figures={"landmarks": len(clusters.means)},
            sections=[Convergence("loss", solution.losses, settled=not solution.is_still_falling)],
            warnings=list(self._warnings(sites, clusters, solution)),
        )

    def needs(self) -> Needs:
        return replace(super().needs(), replies=(Means, HingeSums))

    def for_a_quick_rehearsal(self) -> "LandmarkSVM":
        """Return the method with few landmarks, for a dry run that only asks whether the rules allow it."""
        return self.having(landmarks=_FEW_LANDMARKS)

    def _gather_means(self, sites: Federation) -> tuple[Clusters, float]:
        """Return all sites' clusters, and the mean weight that their policies give to a row on the safe side."""
        requests = {}
        for site, member in sites.members.items():
            share = round(self.landmarks * member.n_rows / sites.rows)
            requests[site] = Cluster(wanted=max(1, share))
        replies = sites.ask(requests)
        clusters = Clusters(
            means=np.concatenate([reply.means for reply in replies.values()]),
            labels=np.concatenate([reply.labels for reply in replies.values()]),
            counts=np.concatenate([reply.counts for reply in replies.values()]),
        )
        n_levelled_rows = sum(sites.members[site].n_rows for site, reply in replies.items() if reply.levels_shares)
        return clusters, SAFE_SIDE_WEIGHT * n_levelled_rows / sites.rows

    def _warm_start(self, sites: Federation, kernel: Kernel, clusters: Clusters, safe_side: float) -> _WarmStart:
        """Choose the basis, and fit the SVM to synthetic rows."""
        shared = self._shares_basis(sites)
        synthetic = self._synthetic_rows(sites, clusters, shared)
        basis, pairs = chosen_basis(kernel, synthetic.basis, synthetic.basis_labels, sites.outcome.count, shared)
        make_geometry = partial(Geometry, kernel, basis, pairs, synthetic, self.C, _class_weights(sites), safe_side)
        geometry = make_geometry()
        return _WarmStart(basis, pairs, geometry.start(), kept_or_remade(geometry, make_geometry))

    def _synthetic_rows(self, sites: Federation, clusters: Clusters, shared: bool) -> SyntheticRows:
        size = self._basis_size(sites, shared)
        level_shares = _level_shares(sites.design)
        synthetic = synthetic_rows(clusters, _class_rows(sites), level_shares, sites.design.moments(), size, self.seed)
        if shared:
            return synthetic
        points_by_class = np.bincount(synthetic.basis_labels, minlength=sites.outcome.count)
        return synthetic.thinned(max_points_per_class(points_by_class, self._max_bytes))

    def _descend(self, sites: Federation, kernel: Kernel, start: _WarmStart) -> _Solution:
        """Minimise the loss on the sites' rows, until it settles or the rounds run out.

        The geometry converts between the weights that L-BFGS works on and the kernel's coefficients that the sites use.
        Each trip's cap on the pulls comes from the last trip's loss, so under a cap the loss is redefined at every
        step.
        """
        descent = Descent(start.weights, start.pairs.starts)
        geometry = start.geometry()
        hidden_pulls = _hidden_pulls(sites, None)
        losses = []
        for _ in range(self.rounds):
            request = HingeGradient(
                kernel=kernel,
                landmarks=start.basis,
                sizes=start.pairs.sizes,
                coef=np.array([geometry.coefficients(descent.point), geometry.coefficients(descent.trial)]),
                knee=geometry.knee,
                hidden_pulls=hidden_pulls,
            )
            del geometry  # If it is not one of those kept, this frees its memory while the fit waits for the trip.
            total = sites.total(request)
            geometry = start.geometry()

            hidden_pulls = _hidden_pulls(sites, total.loss)
            descent.advance(
                geometry.cost * total.loss,
                geometry.cost * geometry.gradient(total.gradient),
                partial(geometry.preconditioned, start.weights),
                redefined=bool(hidden_pulls),
            )
            losses.append(float(descent.loss.sum()))
            promised_gain = descent.expected_gain.sum() / losses[-1]
            if promised_gain < _SETTLED:
                break
        return _Solution(geometry.coefficients(descent.last()), losses, promised_gain)

    def _warnings(self, sites: Federation, clusters: Clusters, solution: _Solution) -> list[Notice]:
        """Warn of a loss that has not settled, and of classes without a landmark."""
        warnings = []
        has_heavy_class = max(sites.outcome.weights or [1]) > _HEAVY_CLASS_WEIGHT
        if solution.is_still_falling:
            warnings.append(
                Notice.general(
                    f"The loss was still falling after {counted(self.rounds, 'gradient trip')}. "
                    "Raise ⟦rounds⟧, or lower ⟦C⟧."
                )
            )
        elif solution.promised_gain >= _SETTLED and self.rounds < _HEAVY_ROUNDS and has_heavy_class:
            warnings.append(
                Notice.general(
                    f"Classes this rare are learnt slowly, and the fit has not settled. Try ⟦rounds={_HEAVY_ROUNDS}⟧."
                )
            )
        lacking = [name for label, name in enumerate(sites.outcome.names) if label not in clusters.labels]
        if lacking:
            warnings.append(
                Notice.general(
                    f"No site has enough distinct rows of {listed(lacking)} for a landmark, "
                    "so they may be learnt less well."
                )
            )
        return warnings

    @property
    def _max_bytes(self) -> float:
        """Return the memory for all pairs' features and factors. It grows by what one pair would need."""
        return _MAX_BYTES + BYTES_FOR_A_SQUARE * self.landmarks**2

    def _shares_basis(self, sites: Federation) -> bool:
        """Return whether all pairs use all points. In many columns, other classes add directions that a pair needs."""
        n_classes = sites.outcome.count
        if n_classes == 2:
            return True
        hessian_bytes = 8 * math.comb(n_classes, 2) * self.landmarks**2  # Each pair has one, in float64.
        fits_in_memory = hessian_bytes < 2 * self._max_bytes
        return sites.design.width >= _WIDE_COLUMNS and n_classes <= _MAX_CLASSES_SHARING and fits_in_memory

    def _basis_size(self, sites: Federation, shared: bool) -> int:
        """Return the number of basis points up to which the means are filled with synthetic ones."""
        n_classes = sites.outcome.count
        multiple = min(_BASIS_PER_CLASS * n_classes, _MAX_BASIS)
        if shared or n_classes <= _FEW_CLASSES:
            multiple = max(1, multiple)
        points_per_row = 2 if sites.design.width >= _WIDE_COLUMNS else 1
        max_size = max(sites.rows * points_per_row, _MIN_BASIS)
        return min(math.ceil(self.landmarks * multiple), max_size)


def _machine(kernel: Kernel, basis: np.ndarray, pairs: Pairs, coef: np.ndarray) -> PairwiseMachine:
    """Arrange the vector of all pairs' coefficients as a one-against-one SVM over the landmarks."""
    n_pairs = len(pairs.class_pairs)
    intercept_entries = pairs.starts[1:] - 1
    intercepts = coef[intercept_entries]
    landmark_indices = np.concatenate([pairs.basis_of(pair) for pair in pairs.class_pairs])
    pair_indices = np.repeat(np.arange(n_pairs), np.diff(pairs.starts) - 1)
    values = np.delete(coef, intercept_entries)
    sparse = SparseRows.from_entries(landmark_indices, pair_indices, values, (len(basis), n_pairs))
    classes = np.arange(pairs.n_classes)
    if kernel.name == "linear":
        return PairwiseMachine.over(kernel, classes, basis, sparse.to_dense(), intercepts)
    return PairwiseMachine(kernel, classes, basis, sparse, intercepts)


def _class_rows(sites: Federation) -> np.ndarray:
    """Return the number of rows of each class. Rows whose class counts are withheld are shared out evenly."""
    counts = advice.class_rows(sites)
    counts = counts * min(1, sites.rows / max(counts.sum(), 1))  # they may be of more rows than this job's
    return counts + (sites.rows - counts.sum()) / len(counts)


def _hidden_pulls(sites: Federation, losses: np.ndarray | None) -> tuple[float, ...]:
    """Return, for each pair, the pull of one row that the last total of the `losses` would hide.

    Under rules for the total, a row may have that much of its site's sum. Under other rules the result is empty.
    """
    if sites.totals is None or not NO_DOMINANT_ROW.applies(sites.totals.policy):
        return ()
    if losses is None:
        return (FIRST_HIDDEN_PULL,) * math.comb(sites.outcome.count, 2)
    return tuple(NO_DOMINANT_ROW.hidden_pulls(losses.min(axis=0), sites.totals.policy).tolist())


def _class_weights(sites: Federation) -> np.ndarray:
    """Return the weight of a typical row of each class."""
    name = sites.schema.options.weights
    mean_frequency_weight = 1.0 if name is None else sites.design.feature(name).mean
    return mean_frequency_weight * np.array(sites.outcome.weights or [1.0] * sites.outcome.count)


def _level_shares(design: Design) -> np.ndarray:
    """Return 1 / levels for each one-hot column of the matrix, and 0 for any other."""
    shares = []
    for term, width in zip(design.model_terms, design.widths, strict=True):
        is_one_hot = all(design.feature(factor.feature).levels is not None for factor in term)
        shares.append(1 / width if is_one_hot else 0.0)
    return np.repeat(shares, design.widths)
