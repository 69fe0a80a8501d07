"""What the label's values were made into, and what is doubtful about that.

Under `positive` the listed values are the cases, and the others the controls. A site names a value by sending it in
its summary, and its policy may withhold the rare ones.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping

from dsml_flower.families import family_named
from dsml_flower.support.notices import Notice
from dsml_flower.support.text import counted, listed, quoted, sites_named
from dsml_flower.tables.agreement.summary import Counts, Summary, is_positive
from dsml_flower.tables.checks.missing_codes import is_code, is_long_code
from dsml_flower.tables.names import folded_key, tidy, without_zero_fraction
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.typing import numbers

_MAX_CONTROLS = 8  # that are listed for a site

_UNKNOWN = re.compile(
    r"-+|\?+|n\.?/?[ad]\.?|unk(?:nown|\.)?|unbekannt|missing|fehlend|refused|pending|lost(?: to follow.?up)?"
    r"|(?:not|un) ?(?:known|available|recorded|reported|done|assessed|stated|applicable)"
    r"|don.?t know|no (?:data|answer)",
    re.IGNORECASE,
)
_SITES_IN_FULL = 8
_FEWEST_AMOUNTS = 8  # distinct values, for a label to look like a count or a measurement
_THINNING = 10  # The commonest amount has over so many times the rows of the largest.
_LONGEST_SCALE = 5  # answers, beside which a short code such as 9 stands out
_JUMP_FROM_A_SCALE = 3
_LOWEST_CODE_BESIDE_0_1 = 3  # A 2 would be the next step of a scale.


def controls_of(summary: Summary, options: ColumnOptions) -> Counts:
    """Return the values that --positive made controls, as far as the site named them, and their rows."""
    label = summary.origin.label
    counts = {
        without_zero_fraction(name): count
        for name, count in summary.labels.items()
        if not is_positive(name, options, label)
    }
    if len(counts) == 1 and not summary.unnamed_labels and summary.outcomes:  # a policy tells only their total
        return dict.fromkeys(counts, summary.outcomes.get("0"))
    return counts


def controls_note(summaries: Mapping[str, Summary], options: ColumnOptions) -> Notice:
    """Say which values of the label are the controls at each site."""
    named = {tuple(controls_of(summary, options)) for summary in summaries.values()}
    if len(named) == 1 and not any(summary.unnamed_labels for summary in summaries.values()):
        values = named.pop()
        if len(values) == 1:
            return Notice.general(f"The controls are {quoted(values[0])} at every site.")
    shown = list(summaries.items())[:_SITES_IN_FULL]
    clauses = [f"at {quoted(site)} {_controls_in_words(summary, options)}" for site, summary in shown]
    if len(summaries) > _SITES_IN_FULL:
        clauses.append("report.json has the other sites")
    return Notice.about([site for site, _ in shown], f"The controls are: {'; '.join(clauses)}.")


def _controls_in_words(summary: Summary, options: ColumnOptions) -> str:
    """List a site's control values, each with its number of rows if the site gave it."""
    controls = controls_of(summary, options)
    parts = []
    for name, n_rows in list(controls.items())[:_MAX_CONTROLS]:
        parts.append(quoted(name) if n_rows is None else f"{quoted(name)} ({counted(n_rows, 'row')})")
    if len(controls) > _MAX_CONTROLS:
        parts.append(f"{len(controls) - _MAX_CONTROLS} more")
    if summary.unnamed_labels:
        parts.append("any rare value")
    return ", ".join(parts) or "none"


def label_warnings(
    summaries: Mapping[str, Summary], values: tuple[str, ...], options: ColumnOptions
) -> Iterator[Notice]:
    """Yield a warning for each doubt about what the label's `values` were made into."""
    label = next(iter(summaries.values())).origin.label
    meant = set(
        map(folded_key, map(tidy, (*options.positive, *options.negative, *options.competing, *options.real_in(label))))
    )
    odd = [name for name in values if folded_key(name) not in meant and _means_unknown(name, values)]
    if odd and len(values) > 2:
        made = "a control" if options.positive else "a class"
        remedy = "⟦negative⟧ or ⟦missing⟧" if options.positive else "⟦missing⟧"
        yield (
            Notice.general(
                f"In {quoted(label)}, {listed(odd)} looks like an unknown outcome, but was made {made}. Leave those "
                f"rows out with {remedy}, or keep them with ⟦not_missing⟧."
            )
        )
    withheld = any(summary.unnamed_labels for summary in summaries.values())
    is_meant = options.merges_labels or options.is_categorical(label) or family_named(options.family).is_ordered
    if not is_meant and _are_amounts(values, summaries, withheld):
        yield (
            Notice.general(
                f"{quoted(label)} looks like a count or a measurement, but each of its {len(values)} values was made a "
                "class. Use ⟦family=poisson⟧ or ⟦family=gaussian⟧; or, if they are classes, name it in ⟦categorical⟧."
            )
        )
    for setting, given in (("negative", options.negative), ("competing", options.competing)):
        absent = [value for value in given if folded_key(tidy(value)) not in map(folded_key, values)]
        if absent:
            or_too_few = ", or too few to be named" if withheld else ""
            yield Notice.general(f"⟦{setting}⟧ {listed(absent)} matched no cell of {quoted(label)}{or_too_few}.")
    for outcome, what in (("0", "control"), ("1", "case")):
        emptied = [
            site
            for site, summary in summaries.items()
            if summary.origin.unlisted_rows and outcome not in (summary.outcomes or ())
        ]
        if emptied:
            yield (
                Notice.about(
                    emptied,
                    f"No {what} is left at {sites_named(emptied)}, where some values of {quoted(label)} are in neither "
                    "⟦positive⟧ nor ⟦negative⟧. If the outcome is coded differently there, use ⟦recode⟧.",
                )
            )


def _are_amounts(values: tuple[str, ...], summaries: Mapping[str, Summary], withheld: bool) -> bool:
    """Return whether the values are numbers that thin out towards the largest, as numbered classes do not."""
    if len(values) < _FEWEST_AMOUNTS or None in (numbers.parse(name, ".") for name in values):
        return False
    rows = Counter[str]()
    for summary in summaries.values():
        rows.update({folded_key(name): count for name, count in summary.labels.items() if count})
    return withheld or _THINNING * rows[folded_key(values[-1])] < max(rows.values(), default=0)


def _means_unknown(name: str, values: tuple[str, ...]) -> bool:
    """Return whether one of the label's values looks like a word or a code for an unknown outcome."""
    number = numbers.parse(name, ".")
    if number is None:
        return bool(_UNKNOWN.fullmatch(name))
    parsed = [numbers.parse(value, ".") for value in values if value != name]
    others = [other for other in parsed if other is not None]
    if len(values) == 3 and sorted(others) == [0, 1] and number >= _LOWEST_CODE_BESIDE_0_1:
        return True
    real = sorted(other for other in others if not is_code(other))
    is_a_scale = real in (list(range(len(real))), list(range(1, len(real) + 1)))
    if len(real) > _LONGEST_SCALE or not is_a_scale:
        return is_long_code(number)  # only a short scale from 0 or 1 makes 9 stand out
    return is_code(number) and (number < 0 or number >= max(real, default=0) + _JUMP_FROM_A_SCALE)
