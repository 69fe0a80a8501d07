"""Who takes part, and who failed. A site is never dropped silently."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from dsml_flower.support.errors import RunError
from dsml_flower.support.log import log_reported
from dsml_flower.support.text import counted, listed, printable, quoted, sites_named
from dsml_flower.tables.names import in_natural_order

_MOST_CAUSES = 8


class SitesFailed(RunError):
    def __init__(self, causes: dict[str, str], *, bad_input: bool = False) -> None:
        by_cause: dict[str, list[str]] = {}
        for site in in_natural_order(causes):
            by_cause.setdefault(causes[site], []).append(site)
        lines = [
            f"At {'each of the ' * (len(sites) > 1)}{sites_named(sites)}: {cause}" for cause, sites in by_cause.items()
        ]
        more = [f"... and {len(lines) - _MOST_CAUSES} more."] if len(lines) > _MOST_CAUSES else []
        super().__init__("\n".join(lines[:_MOST_CAUSES] + more))
        self.causes, self.bad_input = causes, bad_input

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return RunError, (str(self),)  # scikit-learn's worker processes hand errors back


def unusable(error: Exception) -> str:
    return f"its reply cannot be used: {printable(str(error))[:500].rstrip('.')}."


@dataclass
class Roster:
    names: dict[int, str]  # by node id
    min_sites: int | None = None
    absent: dict[str, str] = field(default_factory=dict)  # the cause, by name

    @property
    def nodes(self) -> dict[str, int]:
        """In the order of the names, which is the order of every sum."""
        return in_natural_order({name: node for node, name in self.names.items()})

    def check_names(self, expected: Sequence[str], among: Iterable[str]) -> None:
        if strangers := sorted(set(among) - set(expected)):
            cause = (
                f"this name is unexpected; the study awaits {sites_named(expected)}. Correct the name, stop that node, "
                "or add it to the expected sites."
            )
            raise SitesFailed(dict.fromkeys(strangers, cause))

    def require_present(self, expected: int | Sequence[str] | None, waited: float) -> None:
        """Count each expected site that has not been heard of as lost."""
        heard = [*self.names.values(), *self.absent]
        cause = f"it did not connect within {waited:g} s. Start its SuperNode, or go on without it by min-sites."
        if expected is None or isinstance(expected, int):
            least = max(2, self.min_sites or 0) if expected is None else expected
            if len(heard) < least and (self.min_sites is None or len(self.names) < self.min_sites):
                raise RunError(
                    f"Only {counted(len(heard), 'site')} connected within {waited:g} s ({listed(sorted(heard))}), and "
                    f"{least} are needed. Start the others, or set expected_sites or min_sites."
                )
            missing = [f"expected site {number + 1}" for number in range(len(heard), expected or 0)]
        else:
            missing = [name for name in expected if name not in heard]
        if missing:
            self.lose(SitesFailed(dict.fromkeys(missing, cause)))

    def lose(self, failure: SitesFailed) -> None:
        """Go on without these sites if `min_sites` allows it, else raise."""
        staying = {node: name for node, name in self.names.items() if name not in failure.causes}
        if self.min_sites is None or len(staying) < self.min_sites:
            raise failure
        self.names = staying
        self.absent |= failure.causes
        for site, cause in failure.causes.items():
            log_reported(f"Going on without site {quoted(site)}: {cause}")
