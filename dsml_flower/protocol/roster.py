"""Who takes part, and who failed. A site is never dropped silently."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from dsml_flower.protocol.wire import ErrorCode
from dsml_flower.support.errors import RunError
from dsml_flower.support.log import log_reported
from dsml_flower.support.text import counted, listed, printable, quoted, sites_named
from dsml_flower.tables.names import in_natural_order

_MAX_CAUSES = 8
_MAX_CAUSE_CHARACTERS = 500
_DEFAULT_MIN_SITES = 2


class SitesFailed(RunError):
    """Some sites gave no usable reply. `causes` is by site, and the text has one line for each distinct cause."""

    def __init__(self, causes: dict[str, str], *, codes: Collection[int | None] = (None,)) -> None:
        """`codes` are those of the sites' errors. None stands for a failure that has no code."""
        by_cause: dict[str, list[str]] = {}
        for site in in_natural_order(causes):
            by_cause.setdefault(causes[site], []).append(site)
        lines = []
        for cause, sites in by_cause.items():
            opening = "At each of the" if len(sites) > 1 else "At"
            lines.append(f"{opening} {sites_named(sites)}: {cause}")
        if len(lines) > _MAX_CAUSES:
            lines = [*lines[:_MAX_CAUSES], f"... and {len(lines) - _MAX_CAUSES} more."]
        super().__init__("\n".join(lines))
        self.causes = causes
        self.codes = frozenset(codes)

    @property
    def bad_input(self) -> bool:
        return self.codes == {ErrorCode.BAD_INPUT}

    @property
    def is_refusal(self) -> bool:
        """Whether the sites' rules, and nothing else, stand in the way."""
        return self.codes <= {ErrorCode.REFUSED, ErrorCode.NEAR}

    @property
    def is_about_earlier_studies(self) -> bool:
        return ErrorCode.NEAR in self.codes

    def __reduce__(self) -> tuple[type, tuple[str]]:
        """Pickle as a plain `RunError`, since scikit-learn's worker processes hand their errors back so."""
        return RunError, (str(self),)


def unusable(error: Exception) -> str:
    """Return the cause to give for a site whose reply failed a check."""
    reason = printable(str(error))[:_MAX_CAUSE_CHARACTERS].rstrip(".")
    return f"its reply cannot be used: {reason}."


@dataclass
class Roster:
    """The sites that are still in a study, and those that it goes on without."""

    names: dict[int, str]  # by node id
    min_sites: int | None = None  # with which the study may go on. If None, it may lose no site
    absent: dict[str, str] = field(default_factory=dict)  # the cause, by name

    @property
    def nodes(self) -> dict[str, int]:
        """Each site's node id, in the order of the names, which is the order of every sum."""
        return in_natural_order({name: node for node, name in self.names.items()})

    def check_names(self, expected: Sequence[str], among: Iterable[str]) -> None:
        """Raise SitesFailed for any name `among` these that is not expected."""
        strangers = sorted(set(among) - set(expected))
        if strangers:
            cause = (
                f"this name is unexpected; the study awaits {sites_named(expected)}. Correct the name, stop that node, "
                "or add it to the expected sites."
            )
            raise SitesFailed(dict.fromkeys(strangers, cause))

    def require_present(self, expected: int | Sequence[str] | None, waited: float) -> None:
        """Count each expected site that has not been heard of as lost.

        `expected` has their names, or only their number. If it is None, two are needed, or `min_sites` if that is more.
        `waited` is in seconds.
        """
        heard = [*self.names.values(), *self.absent]
        cause = f"it did not connect within {waited:g} s. Start its SuperNode, or go on without it by min-sites."
        if expected is None or isinstance(expected, int):
            n_needed = max(_DEFAULT_MIN_SITES, self.min_sites or 0) if expected is None else expected
            meets_min_sites = self.min_sites is not None and len(self.names) >= self.min_sites
            if len(heard) < n_needed and not meets_min_sites:
                raise RunError(
                    f"Only {counted(len(heard), 'site')} connected within {waited:g} s ({listed(sorted(heard))}), and "
                    f"{n_needed} are needed. Start the others, or set expected_sites or min_sites."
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
