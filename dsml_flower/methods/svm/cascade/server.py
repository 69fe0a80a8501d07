"""The cascade SVM (Graf and others, 2004), with one layer."""

from dataclasses import dataclass, replace

import numpy as np

from dsml_flower.methods import advice
from dsml_flower.methods.base import Fit
from dsml_flower.methods.checks import require_count
from dsml_flower.methods.needs import Needs
from dsml_flower.methods.svm.cascade.messages import SendSupport, SendViolators, TrainingRows
from dsml_flower.methods.svm.cascade.settings import CascadeSettings
from dsml_flower.methods.svm.kernel_method import KernelMethod
from dsml_flower.methods.svm.predictors import Pairwise
from dsml_flower.protocol.sites import Federation
from dsml_flower.report.convergence import Convergence
from dsml_flower.support.notices import Notice
from dsml_flower.trainers.ovo import fit_pairwise

_UNSETTLED = 0.6  # A last trip that collects more than this share of the pool earns a warning.


@dataclass(kw_only=True, eq=False)
class CascadeSVM(CascadeSettings, KernelMethod):
    """It discloses training rows. Once no row violates the margin, its model is the pooled SVM.

    rounds: the most trips that collect rows. The first takes the support vectors, and the rest the violators.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count(self, "rounds")

    def train(self, sites: Federation) -> Fit:
        """Pool the sites' support vectors, and add the rows that violate the pooled SVM until none is left."""
        kernel = self.own_model().kernel_for(sites.design)
        # 1. Each site sends the support vectors of its own SVM.
        replies = sites.ask(SendSupport(settings=self.own_model()))
        pool = {site: [reply] for site, reply in replies.items()}
        collected = [sum(len(reply.labels) for reply in replies.values())]
        while collected[-1]:
            # 2. One SVM is fitted to the pool. The pool only grows, so the cascade must end.
            parts = [reply for site in sites.names for reply in pool[site]]
            X = np.vstack([part.vectors for part in parts])
            y = np.concatenate([part.labels for part in parts])
            weights = np.concatenate([part.weights for part in parts])
            machine = fit_pairwise(X, y, kernel, C=self.C, weights=weights)
            if len(collected) == self.rounds:
                break
            # 3. It goes back to the sites, which add the rows that violate its margin.
            arrays = machine.to_arrays()
            sent = {site: np.concatenate([reply.positions for reply in pool[site]]) for site in pool}
            replies = sites.ask({site: SendViolators(arrays=arrays, already_sent=sent[site]) for site in pool})
            for site, reply in replies.items():
                pool[site].append(reply)
            collected.append(sum(len(reply.labels) for reply in replies.values()))
        convergence = Convergence("rows collected", collected, settled=not collected[-1])
        warnings: list[Notice | str] = []
        if len(collected) > 1 and collected[-1] > _UNSETTLED * sum(collected):
            warnings.append(
                Notice.general(
                    f"The last trip still collected {collected[-1] / sum(collected):.0%} of the rows used, so the "
                    "model may be far from the pooled SVM. Raise ⟦rounds⟧: the cascade stops by itself once it has "
                    "settled."
                )
            )
        predictor = Pairwise(machine, sites.outcome.count)
        return Fit(predictor, sections=[convergence], warnings=warnings, row_free_setting="⟦strategy=landmark-svm⟧")

    def needs(self) -> Needs:
        return replace(super().needs(), replies=(TrainingRows,))

    def advice(self, sites: Federation) -> list[Notice]:
        """Warn before the fit if it will take long. The pool is taken to hold half of the rows."""
        pool_rows = 0.5 * sites.rows
        return advice.long_kernel_job(sites, advice.svm_fitting_work(sites) + self.rounds * pool_rows**2)
