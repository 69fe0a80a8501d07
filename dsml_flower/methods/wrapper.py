"""A method that is built around another, as one that fits the other to each of several imputations would be."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from dsml_flower.methods.base import Fit, Method
from dsml_flower.methods.needs import Needs
from dsml_flower.methods.repeating import COMMON_FIELDS
from dsml_flower.protocol.sites import Federation
from dsml_flower.support.notices import Notice
from dsml_flower.tables.options import ColumnOptions

_OF_INNER = "inner__"  # As in scikit-learn. It marks an inner method's setting whose name the wrapper has too.


@dataclass(kw_only=True, eq=False)
class Wrapper(Method):
    """Passes everything on to `inner`. A subclass overrides `train`, and adds any replies of its own to `needs`."""

    inner: Method

    wraps_a_method = True

    def train(self, sites: Federation) -> Fit:
        return self.inner.train(sites)

    def needs(self) -> Needs:
        return self.inner.needs_in_full()

    def require_suited(self, options: ColumnOptions) -> None:
        self.inner.require_suited(options)
        super().require_suited(options)

    def own_model(self) -> Any:
        return self.inner.own_model()

    def advice(self, sites: Federation) -> Sequence[Notice | str]:
        return self.inner.advice(sites)

    def unused_settings(self) -> Sequence[Notice | str]:
        return self.inner.unused_settings()

    def notes_under_own_rules(self, sites: Federation) -> Sequence[Notice | str]:
        return self.inner.notes_under_own_rules(sites)

    def review(self, fit: Fit) -> None:
        self.inner.review(fit)

    def sets_the_reference_class(self, label: str) -> bool:
        return self.inner.sets_the_reference_class(label)

    def for_a_quick_rehearsal(self) -> Method:
        return self.having(inner=self.inner.for_a_quick_rehearsal())

    def tuning_lists(self) -> dict[str, list[Any]]:
        return self._named_as_inner(self.inner.tuning_lists()) | super().tuning_lists()

    def settings(self) -> dict[str, Any]:
        return self._named_as_inner(self.inner.settings()) | super().settings()

    def _named_as_inner(self, values: dict[str, Any]) -> dict[str, Any]:
        """Return the inner method's settings under the names by which `having` reaches them."""
        taken = self.get_params()
        renamed = {}
        for name, value in values.items():
            is_hidden = name in taken or name.startswith(_OF_INNER)
            renamed[_OF_INNER + name if is_hidden else name] = value
        return renamed

    def settings_for_the_study(self) -> dict[str, Any]:
        """The inner method's seed and waiting count too, unless the wrapper was given others."""
        only_inner = set(self.inner._changed(COMMON_FIELDS)) - set(self._changed(COMMON_FIELDS))
        inherited = {name: getattr(self.inner, name) for name in only_inner}
        return inherited | self.inner.settings_for_the_study() | super().settings_for_the_study()

    def having(self, **settings: Any) -> Self:
        """Return a copy with these settings. Those that the wrapper does not have go to the inner method."""
        names = self.get_params()
        for_inner = {name.removeprefix(_OF_INNER): value for name, value in settings.items() if name not in names}
        other = super().having(**{name: value for name, value in settings.items() if name in names})
        if for_inner:
            other.inner = other.inner.having(**for_inner)
        return other

    def with_seed(self, seed: int) -> Self:
        return self.having(seed=seed, inner=self.inner.with_seed(seed))
