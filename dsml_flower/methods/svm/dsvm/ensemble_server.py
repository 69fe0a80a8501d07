"""The baseline of Govada, Gauri and Sahay (arXiv 1512.00664): every site's SVM votes on every row."""

from dataclasses import dataclass

import numpy as np

from dsml_flower.methods import advice
from dsml_flower.methods.base import Fit
from dsml_flower.methods.needs import Needs
from dsml_flower.methods.svm.dsvm.coarse_means import few_means_warning, has_few_means
from dsml_flower.methods.svm.dsvm.messages import FitSVM, published_as
from dsml_flower.methods.svm.dsvm.server import with_site_models
from dsml_flower.methods.svm.dsvm.settings import ROW_FREE, EnsembleSettings
from dsml_flower.methods.svm.kernel_method import KernelMethod
from dsml_flower.methods.svm.predictors import Ensemble
from dsml_flower.protocol.sites import Federation
from dsml_flower.support.notices import Notice
from dsml_flower.support.text import listed
from dsml_flower.trainers.pairwise import PairwiseMachine


@dataclass(kw_only=True, eq=False)
class EnsembleSVM(EnsembleSettings, KernelMethod):
    """A majority vote of all sites' SVMs, whose support vectors are training rows unless `row_free` is set."""

    def train(self, sites: Federation) -> Fit:
        # 1. Each site fits its own SVM.
        replies = sites.ask(FitSVM(settings=self.own_model(), row_free=self.row_free))
        # 2. The model is all of them, with one vote each.
        machines = [PairwiseMachine.from_arrays(reply.arrays) for reply in replies.values()]

        warnings = _warnings_on_classes(sites, machines)
        coarse_sites = [site for site, reply in replies.items() if self.row_free and has_few_means(reply)]
        if 2 * len(coarse_sites) >= len(machines):
            warnings.append(few_means_warning(coarse_sites))
        return Fit(Ensemble(machines, sites.outcome.count), warnings=list(warnings), row_free_setting=ROW_FREE)

    def needs(self) -> Needs:
        return with_site_models(super().needs(), published_as(self.kernel, self.row_free))

    def advice(self, sites: Federation) -> list[Notice]:
        return advice.long_kernel_job(sites, advice.svm_fitting_work(sites))


def _warnings_on_classes(sites: Federation, machines: list[PairwiseMachine]) -> list[Notice]:
    """Warn if the sites that know a class well can be outvoted."""
    remedy = "⟦strategy=landmark-svm⟧ learns from all sites' rows."
    classes = sites.outcome.names
    sites_by_class = np.bincount(np.concatenate([machine.classes for machine in machines]), minlength=len(classes))
    outvoted = [name for name, n_sites in zip(classes, sites_by_class, strict=True) if 2 * n_sites <= len(machines)]
    if outvoted:
        return [
            Notice.general(
                f"Half of the sites or more lack the classes {listed(outvoted)}, and can outvote the rest. {remedy}"
            )
        ]
    if advice.mixes_differ(sites):
        return [
            Notice.general(
                f"The sites' class mixes differ widely, so sites that hardly know a class outvote the rest. {remedy}"
            )
        ]
    return []
