"""The settings of DSVM and of the ensemble."""

from dataclasses import dataclass

from dsml_flower.methods.svm.settings import KernelSettings
from dsml_flower.support.declared_settings import setting


@dataclass(kw_only=True, eq=False)
class _OwnModelSettings(KernelSettings):
    row_free: bool = setting(False, "", "send cluster means, not rows", varies=True)


@dataclass(kw_only=True, eq=False)
class DSVMSettings(_OwnModelSettings):
    score_sites: int | None = setting(None, "N", "score each model at a sample of N sites", varies=True)


@dataclass(kw_only=True, eq=False)
class EnsembleSettings(_OwnModelSettings):
    pass


ROW_FREE = "⟦row_free=True⟧"  # What a report recommends if support vectors left the sites.
