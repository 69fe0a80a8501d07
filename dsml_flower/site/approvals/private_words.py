"""The parts of a request's summary that differ for a private study."""

from collections.abc import Sequence

from dsml_flower.site.approvals.scope import Scope
from dsml_flower.support.text import counted, printable

_MAX_DOUBTS = 3


def doubts_in_words(warnings: Sequence[str]) -> dict[str, str]:
    """Return the heading on values that the study would misread. Only the operator can know of those."""
    if not warnings:
        return {}
    lines = [f"- {printable(warning)}" for warning in warnings[:_MAX_DOUBTS]]
    if len(warnings) > _MAX_DOUBTS:
        lines.append(f"The details have {len(warnings) - _MAX_DOUBTS} more.")
    return {"Your values": "\n".join([*lines, "The analyst is told none of this."])}


def learnt_despite_noise(scope: Scope) -> str:
    """Say what the coordinator would learn about this site by itself."""
    learnt = "The coordinator learns the names of its columns, its limits, and whether its budget allows the study."
    if len(scope.fellows) == 1:
        return f"{learnt} Every figure leaves with noise, even its size."
    sites = counted(len(scope.fellows), "site")
    return f"{learnt} Every figure, even its size, leaves only in a noisy total over {sites}."
