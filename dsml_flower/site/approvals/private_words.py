"""The parts of a request's summary that differ for a private study."""

from dsml_flower.site.approvals.scope import Scope
from dsml_flower.support.text import counted


def learnt_despite_noise(scope: Scope) -> str:
    """Say what the coordinator would learn about this site by itself."""
    learnt = "The coordinator learns the names of its columns, its limits, and whether its budget allows the study."
    if len(scope.fellows) == 1:
        return f"{learnt} Every figure leaves with noise, even its size."
    sites = counted(len(scope.fellows), "site")
    return f"{learnt} Every figure, even its size, leaves only in a noisy total over {sites}."
