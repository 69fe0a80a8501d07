"""The names of an additive model's terms and cells, and the sentences on how to read them."""

import math

from dsml_flower.families import family_named
from dsml_flower.methods.additive.report.contents import Curve, Explanation, Term, Values
from dsml_flower.report.contents import Report
from dsml_flower.report.formats import joined

TIMES = "\N{MULTIPLICATION SIGN}"
MISSING = "missing"
NOT_CAUSAL = "A curve is no causal effect: it shows how the model predicts, and not what changing a value would do."
NOISY = (
    "The counts and the curves have noise, for differential privacy. A curve is drawn towards flat where the noise "
    "leaves doubt, and a level too rare to be told from the noise shares its value with the other rare ones."
)
THIN_CROSSINGS = "Hatched squares have too few patients to be evidence, so the model gives them a neighbour's value."

_AT_MOST = "\N{LESS-THAN OR EQUAL TO}"
_LARGEST_LOG_RATIO = 700  # A larger one overflows.


def term_name(term: Term) -> str:
    return f" {TIMES} ".join(term.columns)


def number(value: float) -> str:
    """Return an edge or a value with the digits that it has. A year gets no comma."""
    return f"{value:z.7g}" if abs(value) < 1e4 else f"{value:,.12g}"


def figure(value: float, digits: int = 3) -> str:
    """Return a result to so many significant digits, but a large one in full."""
    if 10 ** (digits - 1) <= abs(value) < 1e9:
        return f"{value:,.0f}"
    return f"{value:z#.{digits}g}".rstrip(".") if value else "0"


def values_name(values: Values, max_levels: int = 3) -> str:
    """Return what a cell or a band holds, as in `40 to 55` or `nurse, doctor and 3 more`."""
    if values.is_gap:
        return MISSING
    name = _levels_name(values.levels, max_levels) if values.levels else _range_name(values)
    return f"{name}, or {MISSING}" if values.has_gaps else name


def _levels_name(levels: tuple[str, ...], max_levels: int) -> str:
    if len(levels) <= max_levels:
        return ", ".join(levels)
    return f"{', '.join(levels[:max_levels])} and {len(levels) - max_levels:,} more"


def _range_name(values: Values) -> str:
    if values.only is not None:
        return number(values.only)
    if values.above is None:
        return "any value" if values.up_to is None else f"{_AT_MOST} {number(values.up_to)}"
    if values.up_to is None:
        return f"> {number(values.above)}"
    return f"> {number(values.above)} to {number(values.up_to)}"


def levels_of(curve: Curve) -> list[str]:
    """Return a category's levels, or the two codes of a number that has no more."""
    codes = [cell.only for cell in curve.cells if not cell.is_gap]
    if len(codes) == 2 and None not in codes:
        return [number(code) for code in codes if code is not None]
    return [level for cell in curve.cells for level in cell.levels]


def has_ratios(explanation: Explanation) -> bool:
    return family_named(explanation.family).has_ratios


def measure(explanation: Explanation) -> str:
    """Return what a share is shown as."""
    if explanation.has_many_classes:
        return "relative odds"
    return family_named(explanation.family).ratio_name or "difference"


def axis_title(explanation: Explanation) -> str:
    return measure(explanation) if has_ratios(explanation) else f"difference in {explanation.label}"


def ratio(share: float) -> float:
    return math.exp(min(share, _LARGEST_LOG_RATIO))


def shown(explanation: Explanation, share: float, digits: int = 3) -> str:
    """Return a share as a ratio, or as a difference with its sign."""
    if has_ratios(explanation):
        return figure(ratio(share), digits)
    return f"+{figure(share, digits)}" if share > 0 else figure(share, digits)


def short(explanation: Explanation, share: float) -> str:
    """Return a round share without the zeros that would end it."""
    if has_ratios(explanation):
        return f"{ratio(share):.3g}"
    return f"+{number(share)}" if share > 0 else number(share)


def span(explanation: Explanation, term: Term) -> tuple[str, str]:
    """Return the lowest and the highest that a term gives anyone."""
    lowest = min(map(min, term.shares))
    highest = max(map(max, term.shares))
    return shown(explanation, lowest), shown(explanation, highest)


def score_name(explanation: Explanation, outcome: str) -> str:
    """Return what the terms add up to, as in `the log odds`."""
    if has_ratios(explanation):
        return f"the log {family_named(explanation.family).modelled}"
    return f"the predicted {outcome}"


def importance_note(explanation: Explanation, outcome: str) -> str:
    over = "the patients and the classes" if explanation.has_many_classes else "the patients"
    return f"Importance is how far a term moves {score_name(explanation, outcome)}, up or down, on average over {over}."


def outcome_of(report: Report, explanation: Explanation) -> str:
    """Return what is predicted, as in `death = yes`."""
    if report.follow_up is not None:
        return f"{report.label} = {' or '.join(report.follow_up.event)}"
    if len(explanation.classes) == 1:
        return f"{report.label} = {' or '.join(report.settings.get('positive') or explanation.classes)}"
    return report.label


def how_to_read(explanation: Explanation, outcome: str) -> str:
    held = "against the average patient and with the other columns unchanged"
    if explanation.has_many_classes:
        return (
            f"Each line shows how a value favours one class of {outcome}, {held}: where one line reads twice what "
            "another does, the odds of the first class against the second are doubled."
        )
    if not has_ratios(explanation):
        return f"Each curve shows what a value adds to the predicted {outcome}, {held}."
    modelled = family_named(explanation.family).modelled
    return f"Each curve shows by what factor a value multiplies the {modelled} of {outcome}, {held}."


def how_to_read_pairs(explanation: Explanation) -> str:
    effect = "a further factor" if has_ratios(explanation) else "a further amount"
    return f"A pair gives {effect} for two values together, beyond what their two curves give."


def small_print(report: Report, explanation: Explanation) -> list[str]:
    sentences = [f"Counts are rounded to the nearest {explanation.rounded_to}."]
    if report.privacy is not None:
        sentences.append(NOISY)
    if report.settings.get("weights") or report.settings.get("class-weight"):
        sentences.append("Counts and importance are unweighted.")
    if report.groups:
        sentences.append("A patient with several rows is shared out among their values.")
    if report.sigmoids is not None:
        sentences.append("The curves are of the model before its probabilities were recalibrated.")
    return sentences


def some_of(names: list[str], most: int = 8) -> str:
    if len(names) <= most:
        return joined(names)
    return f"{', '.join(names[:most])} and {len(names) - most:,} more"
