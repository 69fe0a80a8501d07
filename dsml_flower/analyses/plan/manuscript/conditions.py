"""A condition on the rows, in words."""

from collections.abc import Iterator, Sequence

from dsml_flower.analyses.plan.manuscript.names import Names
from dsml_flower.analyses.plan.manuscript.numbers import plain
from dsml_flower.tables.formula.expressions import Expression
from dsml_flower.tables.formula.source import parse_condition

_COMPARISONS = {
    "==": "was",
    "!=": "was not",
    "<": "was below",
    "<=": "was at most",
    ">": "was above",
    ">=": "was at least",
}
_REVERSED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}


def criteria_of(where: str | None) -> list[Expression]:
    """Return the parts of a condition that must all hold."""
    return list(_joined_by_and(parse_condition(where))) if where else []


def _joined_by_and(condition: Expression) -> Iterator[Expression]:
    if condition.op != "and":
        yield condition
        return
    for part in condition.of:
        yield from _joined_by_and(part)


def criteria_in_words(criteria: Sequence[Expression], names: Names) -> str:
    """Return `age >= 18` and `sex == 'F'` as `age was at least 18 years and sex was female`."""
    return _in_words(Expression("and", of=tuple(criteria)), names, within="") if criteria else ""


def _in_words(condition: Expression, names: Names, within: str) -> str:
    """`within` is the word that joins it to its neighbours."""
    parts = condition.of
    if condition.op in ("and", "or"):
        if len(parts) == 1:
            return _in_words(parts[0], names, within)
        text = f" {condition.op} ".join(_in_words(part, names, condition.op) for part in parts)
        return text if within in ("", condition.op) else f"({text})"
    if condition.op == "missing":
        return f"{_quantity(parts[0], names)} was missing"
    if condition.op != "not":
        return _comparison(condition, names)
    if parts[0].op == "missing":
        return f"{_quantity(parts[0].of[0], names)} was recorded"
    return f"it was not the case that ({_in_words(parts[0], names, '')})"


def _comparison(condition: Expression, names: Names) -> str:
    left, right = condition.of
    sign: str = condition.op
    if not left.columns():
        left, right = right, left
        sign = _REVERSED.get(sign, sign)
    column = str(left.value) if left.op == "column" else ""
    if right.op == "text" or (right.op == "number" and sign in ("==", "!=") and names.has_level(column, str(right))):
        value = names.level(column, str(right.value) if right.op == "text" else str(right))
    elif right.op == "number":
        value = names.amount(column, plain(float(right.value)))
    else:
        value = _quantity(right, names)
    return f"{_quantity(left, names)} {_COMPARISONS[sign]} {value}"


def _quantity(expression: Expression, names: Names) -> str:
    if expression.op == "column":
        return names.bare(str(expression.value))
    return names.arithmetic(str(expression))
