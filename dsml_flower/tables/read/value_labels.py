"""What a column of codes becomes, given the labels that a statistics package keeps for them."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd

from dsml_flower.families import family_named
from dsml_flower.tables.names import folded_key, level_key, natural_order, tidy
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.read.frames import is_label, wanted_as_text
from dsml_flower.tables.read.raw import ReadRequest
from dsml_flower.tables.typing import numbers
from dsml_flower.tables.typing.columns import spelling

NO_VALUE = re.compile(
    r"\W*(?:missing(?: value| data)?|unknown|refused|refusal|declined|n/?a|dk|iap|inapplicable"
    r"|no (?:answer|response|data)"
    r"|(?:don.?t|do not) know|not (?:applicable|available|answered|asked|assessed|ascertained|done|known|measured"
    r"|recorded|reported|stated|tested))\W*",
    re.IGNORECASE,
)


class Labelled(NamedTuple):
    """A column after its value labels were applied."""

    series: pd.Series
    codebook: dict[str, str]  # Each remaining code's label, as a digest, since another site's may contradict it.
    codes: dict[str, str]  # The code of each label that took its code's place.


def apply_labels(name: str, series: pd.Series, labels: Mapping[Any, str], request: ReadRequest) -> Labelled:
    """Turn a column of codes into a category with its labels, in the codes' order. A measurement keeps its numbers."""
    options = request.options
    is_numeric = series.dtype.kind in "iuf"
    missing_words = set(map(level_key, options.missing_in(name)))
    labels = _usable_labels(labels, is_numeric, missing_words)
    # A label that --missing names is always shown, so as to be found by it, whatever becomes of the others.
    missing_labels = {code: label for code, label in labels.items() if label in missing_words}
    value_labels = {
        code: label for code, label in labels.items() if label not in missing_words and not NO_VALUE.fullmatch(label)
    }
    codes = sorted(series.dropna().unique())

    def is_category() -> bool:
        if options.lists("numeric", name):
            return False
        if wanted_as_text(name, request):
            return True
        present_codes = [code for code in codes if spelling(code) not in missing_words]
        return _are_codes(present_codes, labels, value_labels)

    if is_label(name, options):
        shown = _class_names(labels, value_labels, options) | missing_labels
    elif is_category():
        shown = labels
    else:
        # 99 = "refused" is no age, though nobody declared it missing.
        gaps = [
            code for code in labels if code not in value_labels and not _is_declared_not_missing(name, code, options)
        ]
        measurements = series.mask(series.isin([*gaps, *missing_labels]))
        return Labelled(measurements, _codebook(labels, shown={}), codes={})
    names = {code: shown.get(code, spelling(code)) for code in codes}
    # Codes that are letters have no order of their own.
    levels = pd.CategoricalDtype(list(dict.fromkeys(names.values())), ordered=is_numeric)
    return Labelled(series.map(names).astype(levels), _codebook(labels, shown), _codes_by_label(shown))


def _usable_labels(labels: Mapping[Any, str], is_numeric: bool, missing_words: set[str]) -> dict[Any, str]:
    """Return the tidied labels that can stand in for a column's codes."""
    usable = {}
    for code, label in labels.items():
        if isinstance(code, str) == is_numeric:
            continue  # In a numeric column, the codes `.a` to `.z` come as text.
        if spelling(code) in missing_words:
            continue  # A code that --missing names keeps its spelling, so as to be found by it.
        if tidy(label):
            usable[code] = tidy(label)
    return usable


def _codes_by_label(shown: Mapping[Any, str]) -> dict[str, str]:
    """Return each label's code, or nothing if a number could be both a code and a label, or a label has two codes."""
    codes = {label: spelling(code) for code, label in shown.items()}
    has_ambiguous_number = any(numbers.is_number(label) and level_key(label) != code for label, code in codes.items())
    if has_ambiguous_number or len(codes) < len(shown):
        return {}
    return codes


def label_digest(label: str) -> str:
    """Return a short hash of a label, by which sites' codebooks are compared."""
    return hashlib.sha256(folded_key(label).encode()).hexdigest()[:4]


def _codebook(labels: Mapping[Any, str], shown: Mapping[Any, str]) -> dict[str, str]:
    """Return the digest of each label that the column does not show as it is, by what it shows instead."""
    return {
        shown.get(code, spelling(code)): label_digest(label)
        for code, label in labels.items()
        if shown.get(code) != label
    }


def _are_codes(codes: list[Any], labels: Mapping[Any, str], value_labels: Mapping[Any, str]) -> bool:
    """Return whether a column holds categories, which it does if two thirds of its distinct values have labels.

    A stray code may lack its label. A scale that names only its ends and its middle is still a measurement.
    """
    n_labelled = sum(code in labels for code in codes)
    return len(labels) > 1 and bool(value_labels) and 3 * n_labelled >= 2 * len(codes)


def _is_declared_not_missing(name: str, code: Any, options: ColumnOptions) -> bool:
    """Return whether --not-missing names a code, so that it would stay a value even if --missing named it too."""
    with_code_missing = replace(options, missing=(spelling(code),))
    return spelling(code) not in with_code_missing.missing_in(name)


def _class_names(labels: dict[Any, str], value_labels: Mapping[Any, str], options: ColumnOptions) -> dict[Any, str]:
    """Return names for the outcome's codes that sort as the codes do. A code without an entry stays as it is.

    Classes are ordered by name, and the odds are of the later one. SPSS, Stata and R give those of the higher code.
    Only the labels decide, and not the rows, so that sites with one codebook agree.
    """
    if options.levels_of(options.label or ""):  # The study gives the order itself.
        return labels
    if family_named(options.family).is_ordered:  # The codes give it, whatever the names.
        return labels
    if options.merges_labels:
        listed = {folded_key(tidy(value)) for value in (*options.positive, *options.competing)}
        names_a_code = not listed.isdisjoint(map(spelling, labels))
        names_a_label = not listed.isdisjoint(map(folded_key, labels.values()))
        return {} if names_a_code and not names_a_label else labels
    if options.time is not None:  # A status has no order, and its error message lists what --positive can name.
        return labels
    if any(isinstance(code, str) for code in value_labels) or _sort_like_codes(labels, value_labels):
        return labels
    numbered = {code: f"{spelling(code)} {label}" for code, label in labels.items()}
    if _sort_like_codes(numbered, value_labels):
        return numbered
    return {}  # Negative codes sort only as bare numbers.


def _sort_like_codes(names: Mapping[Any, str], codes: Iterable[Any]) -> bool:
    keys = [natural_order(folded_key(names[code])) for code in sorted(codes)]
    return keys == sorted(keys)
