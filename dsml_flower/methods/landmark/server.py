"""The landmark SVM: the Nystrom approximation (Williams and Seeger, 2001), minimised by L-BFGS on summed gradients."""

from dataclasses import dataclass

import numpy as np

from dsml_flower.federation.messages import Reply
from dsml_flower.federation.sites import Federation
from dsml_flower.methods import advice
from dsml_flower.methods.base import Fit, require_count
from dsml_flower.methods.kernel_method import KernelMethod
from dsml_flower.methods.landmark.hinge import in_pairs, signs_of, weighted
from dsml_flower.methods.landmark.lbfgs import Descent
from dsml_flower.methods.landmark.messages import Cluster, HingeGradient, HingeSums, Means
from dsml_flower.methods.landmark.nystrom import NystromSpace
from dsml_flower.methods.landmark.synthetic_rows import SyntheticRows, synthetic_rows
from dsml_flower.methods.landmark.warm_start import SyntheticProblem
from dsml_flower.models.predictors import OneVersusRest, Pairwise, Predictor
from dsml_flower.report.contents import Convergence
from dsml_flower.system.cores import single_threaded_blas
from dsml_flower.tables.design import Design
from dsml_flower.trainers.clusters import Clusters
from dsml_flower.trainers.pairwise import PairwiseMachine
from dsml_flower.wording.errors import InputError
from dsml_flower.wording.text import counted, listed

_SETTLED = 1e-3  # the gain that one more step promises, as a share of the loss
_UNSETTLED = 0.1
_LEAST_BASIS = 200
_WIDE = 50  # columns, from which a basis of one point for each row is too small
_MOST_PULL = 2.0  # of one row, in units of C; unbounded, as in the squared hinge, outliers move the boundary
_OWN_SLACK = 0.8  # 2 would mimic the full SVM if rows shared nothing outside the space; measured, less is better
_PAIR_DAMPING = 10  # measured: a smoother start and steps find a thin margin in fewer trips


@dataclass(kw_only=True, eq=False)
class LandmarkSVM(KernelMethod):
    """An SVM with a smoothed hinge loss on Nystrom features. It discloses no row.

    landmarks: about how many cluster means the sites send in all.
    rounds: the most gradient trips.
    """

    landmarks: int = 2_000
    rounds: int = 9

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count(self, "landmarks", most=10_000)
        if self.kernel == "sigmoid" or (self.kernel == "poly" and self.coef0 < 0):
            raise InputError(
                "landmark-svm needs a positive definite kernel: rbf, linear, or poly with a coef0 of 0 or more."
            )

    @single_threaded_blas()
    def train(self, sites: Federation) -> Fit:
        kernel, classes = self.own_model().kernel_for(sites.design), sites.outcome.names
        # 1. Sites send cluster means.
        clusters = self._gather_means(sites)
        # 2. Synthetic rows around the means give the features, a start and a preconditioner.
        size = min(self.landmarks, max(sites.rows * (2 if sites.design.width >= _WIDE else 1), _LEAST_BASIS))
        synthetic = synthetic_rows(
            clusters, _class_rows(sites), _level_shares(sites.design), sites.design.moments(), size, self.seed
        )
        try:
            space = NystromSpace(kernel, synthetic.basis)
        except OverflowError:
            raise InputError(f"The {kernel.name} kernel overflows on these rows. Lower ⟦gamma⟧ or ⟦degree⟧.") from None
        descent, cost, knee = self._warm_start(space, synthetic, _class_weights(sites))
        # 3. Each trip gives every binary problem one L-BFGS step.
        losses = []
        for _ in range(self.rounds):
            weights = descent.trials
            request = HingeGradient(kernel=kernel, landmarks=space.basis, coef=space.coefficients(weights), knee=knee)
            sums = sites.total(request)
            descent.advance(
                np.square(weights).sum(axis=0) / 2 + cost * sums.loss,
                weights + cost * space.gradient(sums.gradient),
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
        if bare := [name for at, name in enumerate(classes) if at not in clusters.labels]:
            warnings.append(
                f"No site has enough distinct rows of {listed(bare)} for a landmark, so they may be learnt less well."
            )
        if not in_pairs(len(classes)):
            warnings.append(
                f"With {len(classes)} classes, each is set against all the rest. That does far worse than SVC if the "
                "classes are ordered or the kernel is linear; then use ⟦strategy=cascade-svm⟧ or newton."
            )
        convergence = Convergence("loss", losses, settled=not unsettled)
        predictor = _predictor(space, descent.point, len(classes))
        return Fit(predictor, figures={"landmarks": len(clusters.means)}, convergence=convergence, warnings=warnings)

    def replies(self) -> tuple[type[Reply], ...]:
        return Means, HingeSums

    def _gather_means(self, sites: Federation) -> Clusters:
        shares = {site: max(1, round(self.landmarks * one.rows / sites.rows)) for site, one in sites.members.items()}
        replies = sites.ask({site: Cluster(wanted=share) for site, share in shares.items()}).values()
        return Clusters(*(np.concatenate([getattr(reply, name) for reply in replies]) for name in Clusters._fields))

    def _warm_start(
        self, space: NystromSpace, synthetic: SyntheticRows, weights: np.ndarray
    ) -> tuple[Descent, float, float]:
        """The descent at its start, and the loss's weight and knee.

        In the full SVM a row can also be fitted along its own direction, outside this space, which acts as further
        slack. Without that allowance, wide noisy tables are overfitted.
        """
        features, classes = space.features(synthetic.rows), len(weights)
        cost = 1 / (1 / self.C + _OWN_SLACK * space.unexplained(synthetic.rows, features))
        knee = _MOST_PULL * self.C / (2 * cost)
        # A real row that no synthetic one resembles bends the loss this much more, in a direction taken to be flat.
        # What all rows share, which is most of a wide kernel's features, is no such direction.
        apart = features - np.average(features, axis=0, weights=synthetic.weights)
        own_curvature = cost * float(np.median(np.einsum("ij,ij->i", apart, apart)))
        damping = 1 + (_PAIR_DAMPING if in_pairs(classes) else 1) * own_curvature
        factors, knees = weighted(weights[synthetic.labels], knee)
        problem = SyntheticProblem(
            features, signs_of(synthetic.labels, classes), cost / damping * synthetic.weights * factors, knees[:, None]
        )
        start = problem.start()
        precondition = problem.preconditioner(start)
        return Descent(start, lambda vectors: precondition(vectors) / damping), cost, knee


def _predictor(space: NystromSpace, weights: np.ndarray, classes: int) -> Predictor:
    coef = space.coefficients(weights)
    if not in_pairs(classes):
        return OneVersusRest(space.kernel, space.basis, coef)
    return Pairwise(PairwiseMachine.over(space.kernel, np.arange(classes), space.basis, coef[:-1], coef[-1]), classes)


def _class_rows(sites: Federation) -> np.ndarray:
    """The rows whose class counts are withheld are shared out evenly."""
    counts = advice.class_rows(sites)
    counts = counts * min(1, sites.rows / max(counts.sum(), 1))  # they may be of more rows than this job's
    return counts + (sites.rows - counts.sum()) / len(counts)


def _class_weights(sites: Federation) -> np.ndarray:
    """A typical row's, for each class."""
    name = sites.schema.options.weights
    copies = 1.0 if name is None else sites.design.feature(name).mean
    return copies * np.array(sites.outcome.weights or [1.0] * sites.outcome.count)


def _level_shares(design: Design) -> np.ndarray:
    terms = zip(design.model_terms, design.widths, strict=True)
    shares = [all(design.feature(one.feature).levels is not None for one in term) / width for term, width in terms]
    return np.repeat(shares, design.widths)
