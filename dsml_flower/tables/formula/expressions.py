"""Arithmetic and conditions on columns, as plain data."""

import math
import re
from dataclasses import dataclass
from typing import Literal

from dsml_flower.tables.formula.tokens import NAME

Operator = Literal[
    "column", "number", "text", "negative", "log", "sqrt", "+", "-", "*", "/", "^",
    "==", "!=", "<", "<=", ">", ">=", "missing", "not", "and", "or",
]  # fmt: skip


_PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2, "negative": 3, "^": 4}
# The operators that do not take two operands. `and` and `or` take any number.
_N_OPERANDS = {"column": 0, "number": 0, "text": 0, "negative": 1, "log": 1, "sqrt": 1, "missing": 1, "not": 1}
# The limits of a mild expression. See `Expression.is_mild`.
_MAX_SHIFT = 1  # as in log(x + 1)
_MAX_NUMBERS = 4
_SMALLEST_NUMBER = 1e-6
_LARGEST_NUMBER = 1e6
_MAX_DEGREE = 3


@dataclass(frozen=True)
class Expression:
    """A column, a number or a text; or an operator with its operands, which are in `of`."""

    op: Operator
    value: float | str = ""  # a column's name, a number or a text
    of: tuple["Expression", ...] = ()

    def __post_init__(self) -> None:
        has_operands = bool(self.of) if self.op in ("and", "or") else len(self.of) == _N_OPERANDS.get(self.op, 2)
        holds_number = not isinstance(self.value, str)
        if not has_operands or holds_number != (self.op == "number"):
            raise ValueError(f"an expression with '{self.op}' is malformed")

    def columns(self) -> list[str]:
        """Return the columns that the expression names, each once."""
        if self.op == "column":
            return [str(self.value)]
        return list(dict.fromkeys(name for part in self.of for name in part.columns()))

    def numbers(self) -> list[float]:
        """Return the numbers that are written in the expression."""
        if self.op == "number":
            return [float(self.value)]
        return [number for part in self.of for number in part.numbers()]

    @property
    def is_mild(self) -> bool:
        """Whether the expression can neither pick out a row, nor fail in a way that tells a column's extreme.

        `log(x + 1)` and a low polynomial of one column are mild. `sqrt(90 - age)` is not, since it fails just if
        somebody is over 90.
        """
        if self.op in ("log", "sqrt"):
            inner = self.of[0]
            is_shifted_column = inner.op == "+" and [part.op for part in inner.of] == ["column", "number"]
            return inner.op == "column" or (is_shifted_column and inner.numbers()[0] <= _MAX_SHIFT)
        numbers = self.numbers()
        have_usual_sizes = all(_SMALLEST_NUMBER <= number <= _LARGEST_NUMBER for number in numbers)
        has_usual_numbers = len(numbers) <= _MAX_NUMBERS and have_usual_sizes
        return has_usual_numbers and len(self.columns()) == 1 and self.degree() <= _MAX_DEGREE

    def degree(self) -> float:
        """Return its degree as a polynomial of its columns, or infinity if it is no polynomial."""
        if self.op == "column":
            return 1.0
        degrees = [part.degree() for part in self.of]
        if not any(degrees):
            return math.inf if self.op == "^" else 0.0
        if self.op == "*":
            return sum(degrees)
        if self.op in ("+", "-", "negative"):
            return max(degrees)
        if self.op == "^" and self.of[1].op == "number" and self.of[1].value in (1, 2, 3):
            return degrees[0] * float(self.of[1].value)
        if self.op == "/" and not degrees[1]:
            return degrees[0]
        return math.inf

    def __str__(self) -> str:
        if self.op == "column":
            return str(self.value) if re.fullmatch(NAME, str(self.value)) else f"`{self.value}`"
        if not self.of:
            return repr(self.value).removesuffix(".0")
        if self.op not in _PRECEDENCE:
            return f"{self.op}({', '.join(map(str, self.of))})"
        operands = [self._operand_text(position) for position in range(len(self.of))]
        if self.op == "negative":
            return f"-{operands[0]}"
        separator = f" {self.op} " if self.op in ("+", "-") else self.op
        return separator.join(operands)

    def _operand_text(self, position: int) -> str:
        """Return an operand as text, in brackets if it needs them."""
        operand = self.of[position]
        needed = _PRECEDENCE[self.op]
        # The side that the operator does not associate to needs brackets at equal precedence too.
        associates_to = 1 if self.op == "^" else 0
        if position != associates_to:
            needed += 1
        return f"({operand})" if _PRECEDENCE.get(operand.op, math.inf) < needed else str(operand)


def texts_in(condition: Expression) -> list[tuple[str, str]]:
    """Return each column that is compared with a text, and that text."""
    parts = condition.of
    if len(parts) == 2 and parts[1].op == "text":
        return [(str(parts[0].value), str(parts[1].value))]
    return [pair for part in parts for pair in texts_in(part)]
