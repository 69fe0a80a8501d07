"""An additive model's keys of report.json, and curves.csv."""

from collections.abc import Iterator, Sequence
from typing import Any

from dsml_flower.methods.additive.report import words
from dsml_flower.methods.additive.report.contents import Curve, Explanation, Surface, Term, Values

_LEVEL_SEPARATOR = " | "


def as_keys(explanation: Explanation) -> dict[str, Any]:
    return {
        "importance": [{"columns": term.columns, "importance": term.importance} for term in explanation.terms],
        "curves": [_of_curve(explanation, curve) for curve in explanation.curves],
        "pairs": [_of_pair(explanation, pair) for pair in explanation.pairs],
        "curve_counts_rounded_to": explanation.rounded_to,
    }


def _of_curve(explanation: Explanation, curve: Curve) -> dict[str, Any]:
    cells = [_of_values(values) | _of_cell(explanation, curve, cell) for cell, values in enumerate(curve.cells)]
    return {"column": curve.column, "cells": cells}


def _of_pair(explanation: Explanation, pair: Surface) -> dict[str, Any]:
    return {
        "columns": pair.columns,
        "bands": [list(map(_of_values, bands)) for bands in pair.bands],
        "cell_of_crossing": pair.cells,
        "thin": pair.is_thin,
        "cells": [_of_cell(explanation, pair, cell) for cell in range(len(pair.patients))],
    }


def _of_values(values: Values) -> dict[str, Any]:
    if values.is_gap:
        return {"missing": True}
    keys: dict[str, Any] = (
        {"levels": values.levels} if values.levels else {"above": values.above, "up_to": values.up_to}
    )
    if values.has_gaps:
        keys["missing"] = True
    return keys


def _of_cell(explanation: Explanation, term: Term, cell: int) -> dict[str, Any]:
    keys: dict[str, Any] = {"patients": term.patients[cell]}
    shares = [function[cell] for function in term.shares]
    if explanation.has_many_classes:
        return keys | {"shares": dict(zip(explanation.classes, shares, strict=True))}
    return keys | {"share": shares[0]}


def curve_rows(explanation: Explanation) -> Iterator[list[Any]]:
    """Yield a header, a row for each cell of each column, and one for each crossing of each pair."""
    of_values = ["column", "above", "up_to", "levels", "missing"]
    yield [
        *of_values,
        *(f"second_{name}" for name in of_values),
        "thin",
        "cell",
        "patients",
        *_share_names(explanation),
    ]
    no_second = [None] * len(of_values)
    for curve in explanation.curves:
        for cell, values in enumerate(curve.cells):
            yield [*_value_fields(curve.column, values), *no_second, None, *_cell_fields(explanation, curve, cell)]
    for pair in explanation.pairs:
        for first, cells, are_thin in zip(pair.bands[0], pair.cells, pair.is_thin, strict=True):
            for second, cell, is_thin in zip(pair.bands[1], cells, are_thin, strict=True):
                crossing = [*_value_fields(pair.columns[0], first), *_value_fields(pair.columns[1], second)]
                yield [*crossing, int(is_thin), *_cell_fields(explanation, pair, cell)]


def _share_names(explanation: Explanation) -> list[str]:
    if explanation.has_many_classes:
        return [f"share_{name}" for name in explanation.classes]
    if words.has_ratios(explanation):
        return ["share", words.measure(explanation).replace(" ", "_")]
    return ["share"]


def _value_fields(column: str, values: Values) -> Sequence[Any]:
    is_missing = values.is_gap or values.has_gaps
    return column, values.above, values.up_to, _LEVEL_SEPARATOR.join(values.levels), int(is_missing)


def _cell_fields(explanation: Explanation, term: Term, cell: int) -> list[Any]:
    shares = [function[cell] for function in term.shares]
    if words.has_ratios(explanation) and not explanation.has_many_classes:
        shares.append(words.ratio(shares[0]))
    return [cell, term.patients[cell], *shares]
