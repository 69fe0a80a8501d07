"""One kernel SVM over all sites' rows, with cluster means for its basis and summed gradients for its training."""

from dataclasses import dataclass

import numpy as np

from dsml_flower.errors import InputError
from dsml_flower.models.predictors import OneVersusRest, columns_for
from dsml_flower.protocol.federation import Federation
from dsml_flower.protocol.landmark import Cluster, HingeGradient
from dsml_flower.solvers.hinge import signs_of
from dsml_flower.solvers.lbfgs import Descent
from dsml_flower.solvers.nystrom import NystromSpace
from dsml_flower.strategies.base import KernelStrategy, SitesResult, require_count
from dsml_flower.text import listed
from dsml_flower.trainers.cores import parallel_map, single_threaded_blas

_SETTLED = 1e-3  # the gain that one more step promises, as a share of the loss
_UNSETTLED = 0.05
_KEPT_FACTOR_VALUES = 128_000_000  # classes x landmarks^2, or 512 MB packed


@dataclass(kw_only=True, eq=False)
class LandmarkSVM(KernelStrategy):
    """Minimises |w|^2 / 2 + C * sum(max(0, 1 - y f)^2), one class against the rest, on Nystrom features.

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
    def _train(self, sites: Federation, rounds: int) -> SitesResult:
        kernel, classes = self._own_model().kernel_for(sites.schema), sites.schema.classes
        # 1. Sites send cluster means.
        shares = {
            site: max(1, round(self.landmarks * member.rows / sites.rows)) for site, member in sites.members.items()
        }
        replies = sites.ask({site: Cluster(wanted=share) for site, share in shares.items()}).values()
        means, labels, counts = (
            np.concatenate([getattr(r, name) for r in replies]) for name in ("means", "labels", "counts")
        )
        if not len(means):
            raise InputError(
                "No site has enough distinct rows of one class for a cluster mean, so there are no landmarks. "
                "Use --strategy newton or one-shot-sgd."
            )
        # 2. The means give the features, a start and a preconditioner.
        space, costs = NystromSpace(kernel, means), self.C * counts
        signs = signs_of(labels, columns_for(len(classes)))
        keep = signs.shape[1] * len(means) ** 2 <= _KEPT_FACTOR_VALUES

        def descent_for(column: np.ndarray) -> Descent:
            start = space.start(column, costs)
            return Descent(start, space.preconditioner(column, costs, start, keep))

        descents, losses = parallel_map(descent_for, signs.T), []
        # 3. Each trip gives every class one L-BFGS step.
        for _ in range(rounds):
            weights = np.column_stack([descent.trial for descent in descents])
            sums = sites.total(HingeGradient(kernel=kernel, landmarks=space.basis, coef=space.coefficients(weights)))
            loss = np.square(weights).sum(axis=0) / 2 + self.C * sums["loss"]
            gradient = weights + self.C * space.gradient(sums["gradient"])
            parallel_map(lambda step: step[0].advance(*step[1:]), zip(descents, loss, gradient.T, strict=True))
            losses.append(float(sum(descent.loss for descent in descents)))
            to_gain = sum(descent.expected_gain for descent in descents) / losses[-1]
            if to_gain < _SETTLED:
                break
        coef = space.coefficients(np.column_stack([descent.point for descent in descents]))
        warnings = []
        if to_gain > _UNSETTLED:
            warnings.append(f"The loss was still falling after {rounds} gradient trips. Raise --rounds, or lower --C.")
        if bare := [name for at, name in enumerate(classes) if at not in labels]:
            warnings.append(f"No site has enough rows of {listed(bare)} for a landmark, so they are learnt less well.")
        convergence = {"measure": "loss", "values": losses, "settled": bool(to_gain <= _UNSETTLED)}
        predictor = OneVersusRest(kernel, space.basis, coef)
        return SitesResult.of(predictor, sites, landmarks=len(means), convergence=convergence, warnings=warnings)
