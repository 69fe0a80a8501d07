"""A finished plan, as its manuscript and its page are given it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from dsml_flower.report.contents import Report


@dataclass(frozen=True, kw_only=True)
class Part:
    """One analysis of a plan."""

    name: str  # of its table in the plan, and of its folder
    kind: str  # describe, fit or evaluate
    title: str | None  # its caption, if the plan gives one
    report: Report


@dataclass(frozen=True, kw_only=True)
class Paper:
    title: str | None
    parts: tuple[Part, ...]  # in the order of the plan
    # The printed names. A key is a column, `COL=LEVEL` for one of its levels, or `site=NAME` for a site.
    names: Mapping[str, str] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()  # of the plan as a whole
