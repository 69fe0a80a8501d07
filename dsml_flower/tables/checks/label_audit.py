"""What the label's values were made into, and what is doubtful about that."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping

from dsml_flower.support.text import counted, listed, quoted, sites_named
from dsml_flower.tables.agreement.summary import Counts, Summary, is_positive
from dsml_flower.tables.checks.extremes import is_code, is_long_code
from dsml_flower.tables.names import folded_key, tidy, without_zero_fraction
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.typing import numbers

_UNKNOWN = re.compile(
    r"-+|\?+|n\.?/?[ad]\.?|unk(?:nown|\.)?|unbekannt|missing|fehlend|refused|pending|lost(?: to follow.?up)?"
    r"|(?:not|un) ?(?:known|available|recorded|reported|done|assessed|stated|applicable)"
    r"|don.?t know|no (?:data|answer)",
    re.IGNORECASE,
)
_SITES_IN_FULL = 8
_FEWEST_AMOUNTS = 8


def controls_of(summary: Summary, options: ColumnOptions) -> Counts:
    """The values that --positive made controls, as far as the site named them, and their rows."""
    label = summary.origin.label
    counts = {without_zero_fraction(n): c for n, c in summary.labels.items() if not is_positive(n, options, label)}
    if len(counts) == 1 and not summary.unnamed_labels and summary.outcomes:  # a policy tells only their total
        return dict.fromkeys(counts, summary.outcomes.get("0"))
    return counts


def controls_note(summaries: Mapping[str, Summary], options: ColumnOptions) -> str:
    def told(summary: Summary) -> str:
        controls = controls_of(summary, options)
        parts = [
            quoted(name) + ("" if rows is None else f" ({counted(rows, 'row')})")
            for name, rows in list(controls.items())[:8]
        ]
        parts += [f"{len(controls) - 8} more"] * (len(controls) > 8) + ["any rare value"] * summary.unnamed_labels
        return ", ".join(parts) or "none"

    named = {tuple(controls_of(summary, options)) for summary in summaries.values()}
    if len(named) == 1 and len(values := named.pop()) == 1 and not any(s.unnamed_labels for s in summaries.values()):
        return f"The controls are {quoted(values[0])} at every site."
    sites = [f"at {quoted(site)} {told(summary)}" for site, summary in list(summaries.items())[:_SITES_IN_FULL]]
    more = "; report.json has the other sites" * (len(summaries) > _SITES_IN_FULL)
    return f"The controls are: {'; '.join(sites)}{more}."


def label_warnings(summaries: Mapping[str, Summary], values: tuple[str, ...], options: ColumnOptions) -> Iterator[str]:
    label = next(iter(summaries.values())).origin.label
    meant = set(map(folded_key, map(tidy, (*options.positive, *options.negative, *options.real_in(label)))))
    if odd := [
        name for name in values if len(values) > 2 and folded_key(name) not in meant and _no_outcome(name, values)
    ]:
        made, remedy = ("a control", "⟦negative⟧ or ⟦missing⟧") if options.positive else ("a class", "⟦missing⟧")
        yield (
            f"In {quoted(label)}, {listed(odd)} looks like an unknown outcome, but was made {made}. Leave those rows "
            f"out with {remedy}, or keep them with ⟦not_missing⟧."
        )
    withheld = any(summary.unnamed_labels for summary in summaries.values())
    if not (options.positive or options.is_categorical(label)) and _are_amounts(values, summaries, withheld):
        yield (
            f"{quoted(label)} looks like a count or a measurement, but each of its {len(values)} values was made a "
            "class. Use ⟦family=poisson⟧ or ⟦family=gaussian⟧; or, if they are classes, name it in ⟦categorical⟧."
        )
    if absent := [value for value in options.negative if folded_key(tidy(value)) not in map(folded_key, values)]:
        yield (
            f"⟦negative⟧ {listed(absent)} matched no cell of {quoted(label)}"
            + ", or too few to be named" * withheld
            + "."
        )
    for outcome, what in (("0", "control"), ("1", "case")):
        emptied = [
            s for s, one in summaries.items() if one.origin.unlisted_rows and outcome not in (one.outcomes or ())
        ]
        if emptied:
            yield (
                f"No {what} is left at {sites_named(emptied)}, where some values of {quoted(label)} are in neither "
                "⟦positive⟧ nor ⟦negative⟧. If the outcome is coded differently there, use ⟦recode⟧."
            )


def _are_amounts(values: tuple[str, ...], summaries: Mapping[str, Summary], withheld: bool) -> bool:
    """Amounts thin out towards the largest, where numbered classes such as digits do not."""
    if len(values) < _FEWEST_AMOUNTS or None in (numbers.parse(name, ".") for name in values):
        return False
    rows = Counter[str]()
    for summary in summaries.values():
        rows.update({folded_key(name): count for name, count in summary.labels.items() if count})
    return withheld or 10 * rows[folded_key(values[-1])] < max(rows.values(), default=0)


def _no_outcome(name: str, values: tuple[str, ...]) -> bool:
    if (number := numbers.parse(name, ".")) is None:
        return bool(_UNKNOWN.fullmatch(name))
    others = [other for value in values if value != name and (other := numbers.parse(value, ".")) is not None]
    if len(values) == 3 and sorted(others) == [0, 1] and number >= 3:
        return True
    real = sorted(other for other in others if not is_code(other))
    if len(real) > 5 or real not in (list(range(len(real))), list(range(1, len(real) + 1))):
        return is_long_code(number)  # only a short scale from 0 or 1 makes 9 stand out
    return is_code(number) and (number < 0 or number >= max(real, default=0) + 3)
