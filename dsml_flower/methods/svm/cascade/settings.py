"""The settings of the cascade."""

from dataclasses import dataclass

from dsml_flower.methods.svm.settings import KernelSettings
from dsml_flower.support.declared_settings import setting


@dataclass(kw_only=True, eq=False)
class CascadeSettings(KernelSettings):
    rounds: int = setting(3, "N", "most trips that collect rows (3)", varies=True)
