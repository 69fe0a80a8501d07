"""A saved model is its terms. Its formula is only their source, which an earlier release may have read otherwise."""

import json
from dataclasses import replace
from typing import Any

from dsml_flower.support.errors import InputError
from dsml_flower.support.serialisation.json import from_json
from dsml_flower.tables.formula.expressions import Expression
from dsml_flower.tables.formula.parsing import Factor, Term, outcome_as_written, parse_formulas


def restate_formulas(stored: dict[str, Any]) -> None:
    """Where today's rules refuse a formula of the stored schema, write out the terms that were fitted in its place."""
    options = stored["options"]
    if not isinstance(options, dict) or options.get("formula") is None:
        return
    if not _parses(options["formula"]):
        options["formula"] = _written_out(stored)
    if "against" in options and not _parses(options["formula"], options["against"]):
        options["against"] = None  # it has no part in any prediction


def _parses(formula: str, against: str | None = None) -> bool:
    try:
        parse_formulas(formula, against)
    except InputError:
        return False
    return True


def _written_out(stored: dict[str, Any]) -> str:
    terms = from_json(tuple[Term, ...], json.dumps(stored["terms"]).encode())
    computed = {column["name"] for column in stored["columns"] if column.get("source")}

    def written(factor: Factor) -> str:
        variable = factor.feature if factor.feature in computed else str(Expression("column", factor.feature))
        return replace(factor, feature=variable).name

    right_side = " + ".join(":".join(map(written, term)) for term in terms)
    if not stored.get("intercept", True):
        right_side += " - 1"
    return f"{outcome_as_written(stored['options']['formula'])} ~ {right_side}".lstrip()
