"""A forecast as `check` shows it, with what it assumed."""

import math
from collections.abc import Iterator

from rich.console import RenderableType

from dsml_flower.engines.local.check_private import Planned
from dsml_flower.engines.local.forecast.made_up import (
    EVENT_SHARE,
    RARE_LEVEL,
    SDS_WITHIN_BOUNDS,
    SKEWED_MEAN,
    mean_count,
)
from dsml_flower.engines.local.forecast.widths import Width, forecast, rehearsal_of
from dsml_flower.families import family_named
from dsml_flower.report.formats import Grid
from dsml_flower.report.terminal import line, table
from dsml_flower.support.setting_names import spelled
from dsml_flower.support.text import counted
from dsml_flower.tables.schema import Schema

_USUAL_SITES = 3  # the fewest that share the noise
_SMALLEST_IN_DECIMALS = 1e-6
_LARGEST_IN_DECIMALS = 1e9
_HEADER = ["with noise", "without", "times as wide"]
_UNEVEN = (
    f"There each category's last level has {RARE_LEVEL:.0%} of an even share of the patients, and each number is "
    f"skewed, with its mean {SKEWED_MEAN:.0%} of the way up its range. A rarer event or level, related columns or a "
    "number with less spread make the intervals wider still."
)
_NO_INTERVALS = (
    "⟦strategy={strategy}⟧ gives no intervals, so there are no widths to forecast. To see what the noise costs in "
    "accuracy, fit a public or made-up table of the same size with and without ⟦epsilon⟧, and score both with ⟦test⟧."
)
_OF_THE_FILES = "The patients are those of the files given here. For all sites, give --rows N and ⟦sites=N⟧."
_NO_ROWS = "Give --rows N, the number of patients at all sites, to see how wide the intervals are likely to be."


def forecast_summary(planned: Planned, n_rows: int | None, n_sites: int | None) -> Iterator[RenderableType]:
    """Yield the likely widths. Unless the rows and the sites are given, they are those of the files."""
    study = planned.analysis.study
    rehearse = rehearsal_of(planned.analysis)
    n_patients = n_rows or planned.n_patients
    if rehearse is None or not n_patients:
        yield line(spelled(_NO_INTERVALS.format(strategy=study.strategy_name)) if rehearse is None else _NO_ROWS)
        yield line("")
        return
    n_sites = n_sites or planned.n_sites or _USUAL_SITES
    widths = forecast(rehearse, planned.schema, n_patients, n_sites)
    size = f"{counted(n_patients, 'patient')} at {counted(n_sites, 'site')}"
    yield line(f"Likely 95% intervals for {size}, at epsilon {study.epsilon:g}", "bold")
    yield table(_grid(list(_each_size_once(widths))))
    yield line(" ".join(_assumptions(planned.schema)))
    if planned.schema.options.has_outcome:
        uneven = forecast(rehearse, planned.schema, n_patients, n_sites, is_uneven=True)
        yield line("")
        yield line("With rare levels and skewed numbers", "bold")
        yield table(_grid(list(_each_size_once(uneven))))
        yield line(_UNEVEN)
    if n_rows is None:
        yield line(spelled(_OF_THE_FILES))
    yield line("")


def _each_size_once(widths: list[Width]) -> Iterator[tuple[str, Width]]:
    """Yield the rows' names and widths. The made-up groups are alike, so the first stands for each."""
    groups = list(dict.fromkeys(width.figure.group for width in widths))
    for width in widths:
        if width.figure.group == groups[0]:
            yield width.figure.name, width
        elif width.figure.group == groups[1]:
            yield "  in each group", width


def _grid(named_widths: list[tuple[str, Width]]) -> Grid:
    rows = []
    for name, width in named_widths:
        is_known = math.isfinite(width.with_noise) and 0 < width.without_noise < math.inf
        ratio = f"{width.with_noise / width.without_noise:.1f}" if is_known else ""
        rows.append([name, _margin(width.with_noise), _margin(width.without_noise), ratio])
    return Grid(["", *_HEADER], rows)


def _margin(half_width: float) -> str:
    if math.isinf(half_width):
        return "no estimate"
    if not _SMALLEST_IN_DECIMALS < half_width < _LARGEST_IN_DECIMALS:
        return f"±{half_width:.2g}"
    decimals = 1 - math.floor(math.log10(half_width))  # for two figures
    return f"±{round(half_width, decimals):,.{max(decimals, 0)}f}"


def _assumptions(schema: Schema) -> Iterator[str]:
    options = schema.options
    if options.has_outcome:
        ratio = family_named(options.family).ratio_name
        yield f"Each is of {f'the log {ratio}' if ratio else 'the coefficient'}, for one unit of a number."
    yield (
        "This is a rehearsal on made-up rows, and spends nothing. It assumed one eligible row a patient, no missing "
        "values, unrelated columns, equally common levels, and numbers that are normal, in the middle of their bounds, "
        f"with an SD of 1/{SDS_WITHIN_BOUNDS} of the range."
    )
    if options.has_classes:
        yield f"It gave {EVENT_SHARE:.0%} of the patients the event."
    count_bounds = options.bounds_of(options.label or "")
    if schema.outcome.kind == "count" and count_bounds is not None:
        yield f"It gave the count a mean of {mean_count(count_bounds):.3g}."
    if not options.has_outcome:
        yield "A smaller group or a skewed number makes the intervals wider. A number with less spread narrows its own."
