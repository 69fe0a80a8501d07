"""The two methods that `auto` tries. The choice needs held-back rows, so it is in `analyses/fit/trials/`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from dsml_flower.families import family_named
from dsml_flower.methods.additive.server import Additive
from dsml_flower.methods.auto.settings import AutoSettings
from dsml_flower.methods.base import Fit, StandardMethod
from dsml_flower.methods.needs import Needs, Replies
from dsml_flower.methods.svm.landmark.server import LandmarkSVM
from dsml_flower.protocol.sites import Federation
from dsml_flower.support.declared_settings import is_list
from dsml_flower.support.errors import InputError
from dsml_flower.support.notices import Notice
from dsml_flower.tables.options import ColumnOptions

# An SVM wins where the classes are nearly separable, and there it needs a weaker penalty than its own default.
_SVM_C = 10.0
_MAX_KERNEL_WORK = 1e10  # in multiply-adds, for one pass over the rows
_OVERHEAD_OF_A_KERNEL_VALUE = 20  # in columns
_MIN_LANDMARKS = 200
_LANDMARKS_STEP = 100
_REHEARSED_LANDMARKS = 20


@dataclass(kw_only=True, eq=False)
class Auto(AutoSettings, StandardMethod):
    """Tries `Additive` and `LandmarkSVM` on held-back rows, and delivers the first unless the second is clearly better.

    The model always has probabilities. An outcome without classes gets the additive model.

    family: binomial (the default, for two classes or more), gaussian, poisson or cox. The study can name it instead.
    pairs: the most pairs of columns in the additive model.
    """

    family: str | None = None

    held_for_the_study = (*StandardMethod.held_for_the_study, "family")
    tries_methods = True
    _max_landmarks = LandmarkSVM.landmarks

    def __post_init__(self) -> None:
        super().__post_init__()
        if is_list(self.pairs):
            raise InputError("auto takes one number of ⟦pairs⟧. To choose among several, use ⟦strategy=additive⟧.")
        self.additive()  # It checks the settings.

    def additive(self) -> Additive:
        return Additive(seed=self.seed, family=self.family, pairs=self.pairs)

    def svm(self, sites: Federation | None = None) -> LandmarkSVM:
        """Return the SVM, with settings that suit the sites' rows if those are known."""
        if sites is None:
            return LandmarkSVM(seed=self.seed, C=_SVM_C, landmarks=self._max_landmarks)
        landmarks = min(self._max_landmarks, _affordable_landmarks(sites))
        return LandmarkSVM(seed=self.seed, C=_penalty_for(sites), landmarks=landmarks)

    def train(self, sites: Federation) -> Fit:
        """Fit the additive model. Only a method that is built around this one calls this, and it holds no rows back."""
        fit = self.additive().train(sites)
        fit.notes.append("Inside another method, auto has no held-back rows, and fits the additive model.")
        return fit

    def needs(self) -> Needs:
        of_the_additive = self.additive().needs_in_full()
        of_the_svm = self.svm().needs_in_full()

        def replies_by_options(options: ColumnOptions) -> Replies:
            replies = of_the_svm.replies if of_the_svm.suits(family_named(options.family)) else ()
            if of_the_additive.replies_by_options is not None:
                replies += of_the_additive.replies_by_options(options)
            return replies

        return replace(
            of_the_additive,
            replies_by_options=replies_by_options,
            has_a_column_for_each_level=True,
            is_scale_free=False,
            is_slow=True,
        )

    def require_suited(self, options: ColumnOptions) -> None:
        super().require_suited(options)
        self.additive().require_suited(options)

    def notes_under_own_rules(self, sites: Federation) -> Sequence[Notice | str]:
        return self.additive().notes_under_own_rules(sites)

    def for_a_quick_rehearsal(self) -> "Auto":
        return self.having(_max_landmarks=_REHEARSED_LANDMARKS)


def _affordable_landmarks(sites: Federation) -> int:
    """Return fewer landmarks for a larger table, so that trying the SVM costs little."""
    work_per_landmark = sites.rows * (sites.design.width + _OVERHEAD_OF_A_KERNEL_VALUE)
    affordable = _LANDMARKS_STEP * round(_MAX_KERNEL_WORK / work_per_landmark / _LANDMARKS_STEP)
    return max(affordable, _MIN_LANDMARKS)


def _penalty_for(sites: Federation) -> float:
    """Return C. A weight multiplies it, so weights that are shares of 1 would otherwise leave the SVM nearly flat."""
    name = sites.schema.options.weights
    mean_weight = 1.0 if name is None else sites.design.feature(name).mean
    orders_below_one = max(0, round(-math.log10(mean_weight)))
    return _SVM_C * 10**orders_below_one
