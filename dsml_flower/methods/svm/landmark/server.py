"""The landmark SVM: the Nystrom approximation (Williams and Seeger, 2001), minimised by L-BFGS on summed gradients."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from dsml_flower.disclosure.gradient_shares import FIRST_HIDDEN_PULL, NO_DOMINANT_ROW, SAFE_SIDE_WEIGHT
from dsml_flower.methods import advice
from dsml_flower.methods.base import Fit, require_count
from dsml_flower.methods.svm.kernel_method import KernelMethod
from dsml_flower.methods.svm.landmark.lbfgs import Descent
from dsml_flower.methods.svm.landmark.messages import Cluster, HingeGradient, HingeSums, Means
from dsml_flower.methods.svm.landmark.nystrom import BYTES_FOR_A_SQUARE, chosen_basis, most_for_a_class
from dsml_flower.methods.svm.landmark.pairs import Pairs
from dsml_flower.methods.svm.landmark.synthetic_rows import synthetic_rows
from dsml_flower.methods.svm.landmark.warm_start import Geometry, kept_or_remade
from dsml_flower.models.predictors import Pairwise
from dsml_flower.protocol.messages import Reply
from dsml_flower.protocol.sites import Federation
from dsml_flower.report.contents import Convergence
from dsml_flower.support.cores import single_threaded_blas
from dsml_flower.support.errors import InputError
from dsml_flower.support.text import counted, listed
from dsml_flower.tables.design import Design
from dsml_flower.trainers.clusters import Clusters
from dsml_flower.trainers.kernel import Kernel
from dsml_flower.trainers.pairwise import PairwiseMachine
from dsml_flower.trainers.sparse import SparseRows

_SETTLED = 1e-3  # the gain that one more step promises, as a share of the loss
_UNSETTLED = 0.1
_HEAVY, _HEAVY_ROUNDS = 100, 25  # a class's weight multiplies C, and the loss then falls a little at a time
_MOST_BYTES = 1e9
_LEAST_BASIS = 200
_WIDE = 50  # columns, from which a basis of one point for each row is too small
_MOST_SHARING = 12  # classes; the server's work on a shared basis grows with their square
_FEW = 6
_FOR_A_CLASS, _MOST_FILLING = 0.08, 4  # of the landmarks


@dataclass(kw_only=True, eq=False)
class LandmarkSVM(KernelMethod):
    """An SVM with a smoothed hinge loss on Nystrom features. It discloses no row.

    landmarks: about how many cluster means the sites send in all.
    rounds: the most gradient trips.
    """

    landmarks: int = 2_000
    rounds: int = 7

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count(self, "landmarks", most=10_000)
        if self.kernel == "sigmoid" or (self.kernel == "poly" and self.coef0 < 0):
            raise InputError(
                "landmark-svm needs a positive definite kernel: rbf, linear, or poly with a coef0 of 0 or more. "
                "⟦strategy=dsvm⟧ takes any kernel."
            )

    @single_threaded_blas()
    def train(self, sites: Federation) -> Fit:
        kernel, classes = self.own_model().kernel_for(sites.design), sites.outcome.names
        # 1. Sites send cluster means.
        clusters, safe_side = self._gather_means(sites)
        # 2. Synthetic rows around the means give each pair of classes its features, a start and a preconditioner.
        size, shared = self._basis_size(sites)
        synthetic = synthetic_rows(
            clusters, _class_rows(sites), _level_shares(sites.design), sites.design.moments(), size, self.seed
        )
        if not shared:
            synthetic = synthetic.thinned(
                most_for_a_class(np.bincount(synthetic.basis_labels, minlength=len(classes)), self._most_bytes)
            )
        try:
            basis, pairs = chosen_basis(kernel, synthetic.basis, synthetic.basis_labels, len(classes), shared)
            make = partial(Geometry, kernel, basis, pairs, synthetic, self.C, _class_weights(sites), safe_side)
            start = (geometry := make()).start()
        except OverflowError:
            raise InputError(f"The {kernel.name} kernel overflows on these rows. Lower ⟦gamma⟧ or ⟦degree⟧.") from None
        # 3. Each trip gives every pair one L-BFGS step.
        descent, again, losses = Descent(start, pairs.starts), kept_or_remade(geometry, make), []
        hidden_pulls = _hidden_pulls(sites, None)
        for _ in range(self.rounds):
            coef = np.array([geometry.coefficients(descent.point), geometry.coefficients(descent.trial)])
            request = HingeGradient(
                kernel=kernel,
                landmarks=basis,
                sizes=pairs.sizes,
                coef=coef,
                knee=geometry.knee,
                hidden_pulls=hidden_pulls,
            )
            del geometry
            sums, geometry = sites.total(request), again()
            hidden_pulls = _hidden_pulls(sites, sums.loss)
            gradient = geometry.cost * geometry.gradient(sums.gradient)
            descent.advance(
                geometry.cost * sums.loss, gradient, partial(geometry.preconditioned, start), bool(hidden_pulls)
            )
            losses.append(float(descent.loss.sum()))
            to_gain = descent.expected_gain.sum() / losses[-1]
            if to_gain < _SETTLED:
                break
        warnings = []
        # The promise can be far too low, so the last trip's real fall counts too.
        fell = to_gain >= _SETTLED and len(losses) > 1 and losses[-2] > (1 + _UNSETTLED) * losses[-1]
        if unsettled := bool(to_gain > _UNSETTLED or fell):
            warnings.append(
                f"The loss was still falling after {counted(self.rounds, 'gradient trip')}. "
                "Raise ⟦rounds⟧, or lower ⟦C⟧."
            )
        elif to_gain >= _SETTLED and self.rounds < _HEAVY_ROUNDS and max(sites.outcome.weights or [1]) > _HEAVY:
            warnings.append(
                f"Classes this rare are learnt slowly, and the fit has not settled. Try ⟦rounds={_HEAVY_ROUNDS}⟧."
            )
        if bare := [name for at, name in enumerate(classes) if at not in clusters.labels]:
            warnings.append(
                f"No site has enough distinct rows of {listed(bare)} for a landmark, so they may be learnt less well."
            )
        convergence = Convergence("loss", losses, settled=not unsettled)
        predictor = Pairwise(_machine(kernel, basis, pairs, geometry.coefficients(descent.last())), len(classes))
        return Fit(predictor, figures={"landmarks": len(clusters.means)}, convergence=convergence, warnings=warnings)

    def replies(self) -> tuple[type[Reply], ...]:
        return Means, HingeSums

    def _gather_means(self, sites: Federation) -> tuple[Clusters, float]:
        """Also the weight that the sites' policies give to a row on the safe side of the margin, on average."""
        shares = {site: max(1, round(self.landmarks * one.rows / sites.rows)) for site, one in sites.members.items()}
        replies = sites.ask({site: Cluster(wanted=share) for site, share in shares.items()})
        parts = [np.concatenate([getattr(reply, name) for reply in replies.values()]) for name in Clusters._fields]
        levelled_rows = sum(sites.members[site].rows for site, reply in replies.items() if reply.levels_shares)
        return Clusters(*parts), SAFE_SIDE_WEIGHT * levelled_rows / sites.rows

    @property
    def _most_bytes(self) -> float:
        """For all pairs' features and factors. More landmarks than the default raise it by what one pair would need."""
        return _MOST_BYTES + BYTES_FOR_A_SQUARE * self.landmarks**2

    def _basis_size(self, sites: Federation) -> tuple[int, bool]:
        """How many points the means are filled up to, and whether all pairs share them.

        In many columns, the other classes' points add directions that a pair needs.
        """
        wide, classes = sites.design.width >= _WIDE, sites.outcome.count
        fits = 8 * math.comb(classes, 2) * self.landmarks**2 < 2 * self._most_bytes
        shared = classes == 2 or (wide and classes <= _MOST_SHARING and fits)
        size = self.landmarks * max(shared or classes <= _FEW, min(_FOR_A_CLASS * classes, _MOST_FILLING))
        return min(math.ceil(size), max(sites.rows * (1 + wide), _LEAST_BASIS)), shared


def _machine(kernel: Kernel, basis: np.ndarray, pairs: Pairs, coef: np.ndarray) -> PairwiseMachine:
    last, count = pairs.starts[1:] - 1, len(pairs.members)
    rows = np.concatenate([pairs.basis_of(pair) for pair in pairs.members])
    columns = np.repeat(np.arange(count), np.diff(pairs.starts) - 1)
    sparse = SparseRows.from_entries(rows, columns, np.delete(coef, last), (len(basis), count))
    if kernel.name == "linear":
        return PairwiseMachine.over(kernel, np.arange(pairs.classes), basis, sparse.to_dense(), coef[last])
    return PairwiseMachine(kernel, np.arange(pairs.classes), basis, sparse, coef[last])


def _class_rows(sites: Federation) -> np.ndarray:
    """The rows whose class counts are withheld are shared out evenly."""
    counts = advice.class_rows(sites)
    counts = counts * min(1, sites.rows / max(counts.sum(), 1))  # they may be of more rows than this job's
    return counts + (sites.rows - counts.sum()) / len(counts)


def _hidden_pulls(sites: Federation, losses: np.ndarray | None) -> tuple[float, ...]:
    """Under rules for the total, a row may have a larger share of its site's sum if the last total would hide it."""
    if sites.totals is None or not NO_DOMINANT_ROW.applies(sites.totals.policy):
        return ()
    if losses is None:
        return (FIRST_HIDDEN_PULL,) * math.comb(sites.outcome.count, 2)
    return tuple(NO_DOMINANT_ROW.hidden_pulls(losses.min(axis=0), sites.totals.policy).tolist())


def _class_weights(sites: Federation) -> np.ndarray:
    """A typical row's, for each class."""
    name = sites.schema.options.weights
    copies = 1.0 if name is None else sites.design.feature(name).mean
    return copies * np.array(sites.outcome.weights or [1.0] * sites.outcome.count)


def _level_shares(design: Design) -> np.ndarray:
    terms = zip(design.model_terms, design.widths, strict=True)
    shares = [all(design.feature(one.feature).levels is not None for one in term) / width for term, width in terms]
    return np.repeat(shares, design.widths)
