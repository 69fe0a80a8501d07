"""The settings of the landmark SVM."""

from dataclasses import dataclass

from dsml_flower.methods.svm.settings import KernelSettings
from dsml_flower.support.declared_settings import setting


@dataclass(kw_only=True, eq=False)
class LandmarkSettings(KernelSettings):
    landmarks: int = setting(2_000, "N", "cluster means in all (2000)", varies=True, tunable=True)
    rounds: int = setting(7, "N", "most gradient trips (7)", varies=True)
