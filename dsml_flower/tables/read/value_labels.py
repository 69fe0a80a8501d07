"""What a column of codes becomes, given the labels that a statistics package keeps for them."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd

from dsml_flower.tables.names import folded_key, level_key, natural_order, tidy
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.read.frames import is_label, wanted_as_text
from dsml_flower.tables.read.raw import ReadRequest
from dsml_flower.tables.typing import numbers
from dsml_flower.tables.typing.columns import spelling

_NO_VALUE = re.compile(
    r"\W*(?:missing(?: value| data)?|unknown|refused|refusal|declined|n/?a|dk|iap|inapplicable"
    r"|no (?:answer|response|data)"
    r"|(?:don.?t|do not) know|not (?:applicable|available|answered|asked|assessed|ascertained|done|known|measured"
    r"|recorded|reported|stated|tested))\W*",
    re.IGNORECASE,
)


class Labelled(NamedTuple):
    series: pd.Series
    codebook: dict[str, str]  # where the codes remain, since another site's labels may contradict them
    codes: dict[str, str]  # of the labels that took their place


def apply_labels(name: str, series: pd.Series, labels: Mapping[Any, str], request: ReadRequest) -> Labelled:
    """A column of codes becomes a category with its labels, in the codes' order. A measurement keeps its numbers."""
    options, numeric = request.options, series.dtype.kind in "iuf"
    absent = set(map(level_key, options.missing_in(name)))
    # Labels of `.a` to `.z` come as text. A code that --missing names keeps its spelling, to be found by it.
    labels = {
        code: tidy(label)
        for code, label in labels.items()
        if isinstance(code, str) != numeric and tidy(label) and spelling(code) not in absent
    }
    # So does a label that it names, whatever becomes of the others.
    named_absent = {code: label for code, label in labels.items() if label in absent}
    meant = {code: label for code, label in labels.items() if label not in absent and not _NO_VALUE.fullmatch(label)}
    codes = sorted(series.dropna().unique())
    shown = labels
    if is_label(name, options):
        shown = _class_names(labels, meant, options) | named_absent
    elif options.lists("numeric", name) or not (
        wanted_as_text(name, request) or _are_codes([c for c in codes if spelling(c) not in absent], labels, meant)
    ):
        # 99 = "refused" is no age, though nobody declared it missing.
        gaps = [code for code in labels if code not in meant and not _is_kept(name, code, options)]
        return Labelled(series.mask(series.isin([*gaps, *named_absent])), _codebook(labels, {}), {})
    names = {code: shown.get(code, spelling(code)) for code in codes}
    # Codes that are letters have no order of their own.
    levels = pd.CategoricalDtype(list(dict.fromkeys(names.values())), ordered=numeric)
    return Labelled(series.map(names).astype(levels), _codebook(labels, shown), _codes_of(shown))


def _codes_of(shown: Mapping[Any, str]) -> dict[str, str]:
    """There are none if a setting's number could mean either a code or a label, or if a label has two codes."""
    codes = {label: spelling(code) for code, label in shown.items()}
    numbered_otherwise = any(numbers.is_number(label) and level_key(label) != code for label, code in codes.items())
    return {} if numbered_otherwise or len(codes) < len(shown) else codes


def label_digest(label: str) -> str:
    return hashlib.sha256(folded_key(label).encode()).hexdigest()[:4]


def _codebook(labels: Mapping[Any, str], shown: Mapping[Any, str]) -> dict[str, str]:
    return {
        shown.get(code, spelling(code)): label_digest(label)
        for code, label in labels.items()
        if shown.get(code) != label
    }


def _are_codes(codes: list[Any], labels: Mapping[Any, str], meant: Mapping[Any, str]) -> bool:
    """A stray code may lack its label. A scale that names only its ends and its middle is still a measurement."""
    labelled = sum(code in labels for code in codes)
    return len(labels) > 1 and bool(meant) and 3 * labelled >= 2 * len(codes)


def _is_kept(name: str, code: Any, options: ColumnOptions) -> bool:
    """Whether --not-missing names it."""
    return spelling(code) not in replace(options, missing=(spelling(code),)).missing_in(name)


def _class_names(labels: dict[Any, str], meant: Mapping[Any, str], options: ColumnOptions) -> dict[Any, str]:
    """Classes are ordered by name, and the odds are of the later one. SPSS, Stata and R give those of the higher code.

    Only the labels decide, and not the rows, so that sites with one codebook agree.
    """
    if options.levels_of(options.label or ""):  # which give the order
        return labels
    if options.positive:
        named = {folded_key(tidy(value)) for value in options.positive}
        by_code = named & set(map(spelling, labels)) and not named & set(map(folded_key, labels.values()))
        return {} if by_code else labels
    if options.time is not None:  # a status has no order, and its error message lists what --positive can name
        return labels
    for names in (labels, {code: f"{spelling(code)} {label}" for code, label in labels.items()}):
        keys = [natural_order(folded_key(names[code])) for code in sorted(meant)]
        if keys == sorted(keys) or any(isinstance(code, str) for code in meant):
            return names
    return {}  # negative codes sort only as bare numbers
