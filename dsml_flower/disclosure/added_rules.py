"""The register of rules that come from outside the package. Such a rule can refuse a study, and can allow nothing.

It is apart from `rules.py`, so that the gate can read it without importing every rule.
"""

from functools import cache
from importlib.metadata import entry_points
from typing import Any, ClassVar

from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.rule import Evidence, LimitOnRows, Refusal

ENTRY_POINTS = "dsml_flower.rules"


class RefusalOfOwnRows(Refusal):
    """A refusal that rests on one site's rows alone, so that nothing at the other sites could lift it."""


class SiteRule(LimitOnRows[Evidence]):
    """A rule of your own. Each site calls `measure` on its rows, and `judge` on what that returns."""

    name: ClassVar[str]  # for the refusal and the audit log
    # A private study's refusals may not depend on the rows. So the site refuses all such studies, unless this is set.
    waived_with_noise: ClassVar[bool] = False

    def refusal(self, policy: Policy, why: str) -> Refusal:
        """Return the refusal for `judge` to give. `why` leaves the site, so it may hold no value or small count."""
        return RefusalOfOwnRows(self.name, why)


_RULES_BY_NAME: dict[str, SiteRule[Any]] = {}


def add_rule(rule: SiteRule[Any]) -> None:
    """Hold every site in this process to the rule."""
    if not isinstance(rule, SiteRule):
        raise TypeError(f"A rule must be an instance of a subclass of SiteRule, not {rule!r}.")
    if not getattr(rule, "name", ""):
        raise TypeError(f'{type(rule).__name__} needs a name for the audit log: name = "my-rule".')
    if _RULES_BY_NAME.setdefault(rule.name, rule) is not rule:
        raise ValueError(f"Another rule is already named {rule.name!r}.")


def added_rules() -> list[SiteRule[Any]]:
    """Return the rules that were added or installed, in the order of their names."""
    _add_installed_rules()
    return [_RULES_BY_NAME[name] for name in sorted(_RULES_BY_NAME)]


@cache
def _add_installed_rules() -> None:
    """Add the rules that installed packages declare, once.

    A failure is not cached, so a site whose rule cannot be loaded goes on failing, and never answers without it.
    """
    for entry_point in entry_points(group=ENTRY_POINTS):
        add_rule(entry_point.load())
