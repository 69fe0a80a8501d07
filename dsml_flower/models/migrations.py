"""Bringing the schema of an older model file up to date as it loads.

A saved model is its terms. Its formula is only their source, which an earlier release may have read otherwise.
"""

import json
from dataclasses import replace
from typing import Any

from dsml_flower.support.errors import InputError
from dsml_flower.support.serialisation.json import from_json
from dsml_flower.tables.formula.expressions import Expression
from dsml_flower.tables.formula.parsing import outcome_as_written, parse_formulas
from dsml_flower.tables.formula.structure import Factor, Term


def restate_formulas(stored_schema: dict[str, Any]) -> None:
    """Replace, in place, a formula that this release would refuse with one that lists the fitted terms."""
    options = stored_schema["options"]
    if not isinstance(options, dict) or options.get("formula") is None:
        return
    if not _parses(options["formula"]):
        options["formula"] = _formula_of_terms(stored_schema)
    if "against" in options and not _parses(options["formula"], options["against"]):
        options["against"] = None  # It has no part in any prediction.


def _parses(formula: str, against: str | None = None) -> bool:
    try:
        parse_formulas(formula, against)
    except InputError:
        return False
    return True


def _formula_of_terms(stored_schema: dict[str, Any]) -> str:
    """Return a formula that lists each of the stored terms."""
    terms = from_json(tuple[Term, ...], json.dumps(stored_schema["terms"]).encode())
    computed = {column["name"] for column in stored_schema["columns"] if column.get("source")}

    def written(factor: Factor) -> str:
        if factor.feature in computed:
            return factor.name
        quoted_if_needed = str(Expression("column", factor.feature))
        return replace(factor, feature=quoted_if_needed).name

    right_side = " + ".join(":".join(map(written, term)) for term in terms)
    if not stored_schema.get("intercept", True):
        right_side += " - 1"
    outcome = outcome_as_written(stored_schema["options"]["formula"])
    return f"{outcome} ~ {right_side}".lstrip()
