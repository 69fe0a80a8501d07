"""Arithmetic and conditions on columns, as plain data. `ast` parses the text, and nothing ever evaluates it."""

import ast
import math
import re
from bisect import bisect_right
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Literal, NamedTuple

from dsml_flower.support.errors import InputError
from dsml_flower.support.parsing import PARSER_LOCK
from dsml_flower.support.text import quoted
from dsml_flower.tables.names import column_key, tidy

MAX_CHARACTERS, MAX_DEPTH = 20_000, 40
Operator = Literal[
    "column", "number", "text", "negative", "log", "sqrt", "+", "-", "*", "/", "^",
    "==", "!=", "<", "<=", ">", ">=", "missing", "not", "and", "or",
]  # fmt: skip

_NAME = r"\.?[^\W\d][\w.]*"  # R's, which may hold dots
_TOKEN = re.compile(
    rf"""(?P<name>`[^`]+`|{_NAME})|(?P<text>'[^']*'|"[^"]*")|(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)"""
    r"|(?P<sign>%in%|\*\*|&&|\|\||[<>=!]=|\S)"
)
_ARITHMETIC: dict[type, Operator] = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "^"}
_COMPARISONS: dict[type, Operator] = {
    ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=",
}  # fmt: skip
_PLAIN_CHAINS = ({ast.Lt, ast.LtE}, {ast.Gt, ast.GtE}, {ast.Eq})
_OF_R = {"&": "and", "&&": "and", "|": "or", "||": "or", "!": "not", "%in%": "in", "^": "**"}

# Between terms, each of R's operators is given to `ast` as one of Python's that has the same rank.
_BETWEEN_TERMS = {"^": "**", "**": "**", ":": "@", "%in%": "+", "*": "<<", "/": ">>", "+": "<", "-": ">", "~": "and"}
TERM_OPERATORS: dict[type, str] = {
    ast.Pow: "^", ast.MatMult: ":", ast.Add: "%in%", ast.LShift: "*", ast.RShift: "/", ast.Lt: "+", ast.Gt: "-",
}  # fmt: skip
_CONDITION_FUNCTIONS = ("log", "sqrt", "is.na", "c")
_HINTS = {
    **dict.fromkeys(("<", "<=", ">", ">="), " Make such a group in the file, or choose rows with ⟦where⟧."),
    "=": " Use == to compare.",
}
_BINDING = {"+": 1, "-": 1, "*": 2, "/": 2, "negative": 3, "^": 4}
_PARTS = {"column": 0, "number": 0, "text": 0, "negative": 1, "log": 1, "sqrt": 1, "missing": 1, "not": 1}
_INSTEAD = {
    "Surv": "Put the event on the left, and name the time with ⟦time⟧.",
    "offset": "Use ⟦exposure⟧.",
    "cluster": "Use ⟦group⟧.",
    "strata": "A Cox model is stratified by site.",
    **dict.fromkeys(("factor", "as.factor"), "Use C()."),
    **dict.fromkeys(("ns", "bs", "cr", "rcs", "s", "poly"), "Use spline(column, df)."),
}


@dataclass(frozen=True)
class Expression:
    op: Operator
    value: float | str = ""  # a column's name, a number or a text
    of: tuple["Expression", ...] = ()

    def __post_init__(self) -> None:
        whole = self.of if self.op in ("and", "or") else len(self.of) == _PARTS.get(self.op, 2)
        if not whole or (self.op == "number") == isinstance(self.value, str):
            raise ValueError(f"an expression with '{self.op}' is malformed")

    def columns(self) -> list[str]:
        own = [str(self.value)] * (self.op == "column")
        return list(dict.fromkeys([*own, *(name for part in self.of for name in part.columns())]))

    def numbers(self) -> list[float]:
        return [float(self.value)] if self.op == "number" else [one for part in self.of for one in part.numbers()]

    @property
    def is_mild(self) -> bool:
        """Whether it can neither pick out a row, nor fail in a way that tells a column's extreme."""
        if self.op in ("log", "sqrt"):
            inner = self.of[0]
            shifted = inner.op == "+" and [part.op for part in inner.of] == ["column", "number"]
            return inner.op == "column" or (shifted and inner.numbers()[0] <= 1)
        usual = len(self.numbers()) <= 4 and all(1e-6 <= one <= 1e6 for one in self.numbers())
        return usual and len(self.columns()) == 1 and self.degree() <= 3

    def degree(self) -> float:
        """As a polynomial of its columns; infinite if it is none."""
        degrees = [part.degree() for part in self.of]
        if not any(degrees):
            return math.inf if self.op == "^" else float(self.op == "column")
        if self.op in ("+", "-", "negative", "*"):
            return sum(degrees) if self.op == "*" else max(degrees)
        if self.op == "^" and self.of[1].op == "number" and self.of[1].value in (1, 2, 3):
            return degrees[0] * float(self.of[1].value)
        return degrees[0] if self.op == "/" and not degrees[1] else math.inf

    def __str__(self) -> str:
        if self.op == "column":
            return str(self.value) if re.fullmatch(_NAME, str(self.value)) else f"`{self.value}`"
        if not self.of:
            return repr(self.value).removesuffix(".0")
        if self.op not in _BINDING:
            return f"{self.op}({', '.join(map(str, self.of))})"
        # The side that the operator does not associate to needs brackets at equal binding too.
        parts = [
            f"({part})" if _BINDING.get(part.op, 9) < _BINDING[self.op] + (bool(at) != (self.op == "^")) else str(part)
            for at, part in enumerate(self.of)
        ]
        return f"-{parts[0]}" if self.op == "negative" else (f" {self.op} " if self.op in "+-" else self.op).join(parts)


class _Token(NamedTuple):
    kind: str
    text: str
    start: int


class Source:
    """A setting's text as a tree. Each name and literal is hidden from `ast`, so that R's rules hold for them."""

    def __init__(self, text: str, setting: str, functions: tuple[str, ...], spellings: dict[str, str]) -> None:
        """`spellings` gives a column one name, however it is written."""
        self.text, self.setting, self._spellings = text, setting, spellings
        if len(text) > MAX_CHARACTERS:
            raise InputError(f"⟦{setting}⟧ has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}.")
        self._tokens = [_Token(one.lastgroup or "", one[0], one.start()) for one in _TOKEN.finditer(text)]
        if setting != "where" and self._tokens and self._tokens[0].text == "~":  # it has no outcome
            del self._tokens[0]
        self._breaks: list[int] = []  # the tokens between its terms
        words = self._in_python()
        self._offsets = list(accumulate((len(word) + 1 for word in words), initial=0))
        for at, (token, after) in enumerate(pairwise(self._tokens)):
            if words[at][0] == "v" and token.kind == "name" and after.text == "(" and token.text not in functions:
                remedy = _INSTEAD.get(token.text, f"The functions are {', '.join(functions)}.")
                raise self._refusal(at, f"uses the unknown function {quoted(token.text)}. {remedy}")
        for at, (token, word) in enumerate(zip(self._tokens, words, strict=True)):
            if word == "?":
                hint = _HINTS.get(token.text, "")
                raise self._refusal(at, f"holds {quoted(token.text)}, which is not allowed.{hint}")
        try:
            with PARSER_LOCK:
                self.tree = ast.parse(" ".join(words), mode="eval").body
        except SyntaxError as error:
            at = bisect_right(self._offsets, (error.offset or self._offsets[-1]) - 1) - 1
            raise self._refusal(at, "cannot be read. Put backticks around a name with spaces or signs.") from None
        except (RecursionError, MemoryError):
            raise InputError(f"⟦{setting}⟧ has too many terms or brackets.") from None

    def _in_python(self) -> list[str]:
        """A word for each token, or ? for one that has no place."""
        words, calls, condition = list[str](), list[bool](), self.setting == "where"
        for at, (kind, text, _) in enumerate(self._tokens):
            if text in ("(", "["):
                calls.append(text == "[" or (at > 0 and self._tokens[at - 1].kind == "name"))
            elif text in (")", "]") and calls:
                calls.pop()
            if condition:
                signs = _OF_R | {one: one for one in (*"+-*/()[],<>", "**", "==", "!=", "<=", ">=")}
                signs |= {one: one for one in ("and", "or", "not", "in")}
            elif any(calls):
                signs = {"^": "**"} | {one: one for one in (*"+-*/()[],=", "**")}
            else:
                signs = _BETWEEN_TERMS | {"(": "(", ")": ")", ".": f"v{at}"}
                follows_operand = bool(words) and words[-1][0] in "v)"
                if not follows_operand:
                    signs |= {"+": "+", "-": "-", "%in%": "?"}
            words.append(signs.get(text, "?" if kind == "sign" else f"v{at}"))
            if not calls and words[-1] in (("and", "or") if condition else ("<", "and")):
                self._breaks.append(at)
        return words

    def _refusal(self, at: int, why: str) -> InputError:
        place = bisect_right(self._breaks, at)
        start = self._tokens[self._breaks[place - 1]] if place else _Token("", "", 0)
        end = self._tokens[self._breaks[place]].start if place < len(self._breaks) else len(self.text)
        term = self.text[start.start + len(start.text) : end].strip() or self.text
        return InputError(f"In ⟦{self.setting}⟧, the term {quoted(term, 100)} {why}")

    def refusal(self, node: ast.expr, why: str) -> InputError:
        return self._refusal(bisect_right(self._offsets, node.col_offset) - 1, why)

    def word(self, placeholder: str) -> str:
        return self._tokens[int(placeholder[1:])].text

    def left_side(self) -> str:
        """The text before a formula's `~`, which is empty if it has no outcome."""
        tildes = [token.start for token in self._tokens if token.text == "~"]
        return self.text[: tildes[0]].strip() if tildes else ""

    def function(self, node: ast.expr) -> str | None:
        return self.word(node.func.id) if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) else None

    def argument(self, node: ast.expr) -> ast.expr:
        assert isinstance(node, ast.Call)
        if len(node.args) != 1 or node.keywords:
            hint = " Choose a reference level with ⟦reference⟧." * (self.function(node) == "C")
            raise self.refusal(node, f"must give {self.function(node)}() one argument.{hint}")
        return node.args[0]

    def items(self, node: ast.expr) -> list[ast.expr]:
        """Of a list in Python's brackets, or in R's c()."""
        if isinstance(node, ast.Call) and self.function(node) == "c" and not node.keywords:
            return node.args
        return node.elts if isinstance(node, ast.List | ast.Tuple) else [node]

    def number(self, node: ast.expr) -> float:
        found, sign = self.arithmetic(node), 1
        if found.op == "negative":
            found, sign = found.of[0], -1
        if found.op != "number":
            raise self.refusal(node, "needs a plain number there.")
        return sign * float(found.value)

    def arithmetic(self, node: ast.expr, depth: int = 0) -> Expression:
        if depth > MAX_DEPTH:
            raise self.refusal(node, f"has more than {MAX_DEPTH} operations within one another.")
        if isinstance(node, ast.Name):
            token = self._tokens[int(node.id[1:])]
            if token.kind == "name":
                name = tidy(token.text.strip("`"))
                return Expression("column", self._spellings.setdefault(column_key(name), name))
            if token.kind == "number" and math.isfinite(float(token.text)):
                return Expression("number", float(token.text))
        match node:
            case ast.BinOp() if type(node.op) in _ARITHMETIC:
                parts = tuple(self.arithmetic(side, depth + 1) for side in (node.left, node.right))
                return Expression(_ARITHMETIC[type(node.op)], of=parts)
            case ast.UnaryOp(op=ast.USub()):
                return Expression("negative", of=(self.arithmetic(node.operand, depth + 1),))
            case ast.Call() if (function := self.function(node)) in ("I", "log", "sqrt"):
                inner = self.arithmetic(self.argument(node), depth + 1)
                return inner if function == "I" else Expression("log" if function == "log" else "sqrt", of=(inner,))
        raise self.refusal(node, "is not arithmetic on columns and numbers.")

    def condition(self, node: ast.expr, depth: int = 0) -> Expression:
        if depth > MAX_DEPTH:
            raise self.refusal(node, f"has more than {MAX_DEPTH} operations within one another.")
        match node:
            case ast.BoolOp():
                parts = tuple(self.condition(part, depth + 1) for part in node.values)
                return Expression("and" if isinstance(node.op, ast.And) else "or", of=parts)
            case ast.UnaryOp(op=ast.Not()):
                return Expression("not", of=(self.condition(node.operand, depth + 1),))
            case ast.Call() if self.function(node) == "is.na":
                return Expression("missing", of=(self.arithmetic(self.argument(node)),))
            case ast.Compare():
                sides = pairwise([node.left, *node.comparators])
                return Expression(
                    "and", of=tuple(self._compared(op, *two) for op, two in zip(node.ops, sides, strict=True))
                )
        raise self.refusal(node, "is no condition. Compare a column with a value, as in age >= 18.")

    def _compared(self, op: ast.cmpop, left: ast.expr, right: ast.expr) -> Expression:
        if isinstance(op, ast.In | ast.NotIn):
            listed = self._among(left, right)
            return listed if isinstance(op, ast.In) else Expression("not", of=(listed,))
        sides = tuple(map(self._side, (left, right)))
        if not any(side.columns() for side in sides):
            raise self.refusal(left, "names no column.")
        if "text" in (kinds := {side.op for side in sides}):
            if "column" not in kinds or not isinstance(op, ast.Eq | ast.NotEq):
                raise self.refusal(left, "can set text only against a column, with ==, != or in.")
            sides = tuple(sorted(sides, key=lambda side: side.op))
        return Expression(_COMPARISONS[type(op)], of=sides)

    def _among(self, left: ast.expr, right: ast.expr) -> Expression:
        """As R's %in%, it is never in doubt: a missing value is in no list."""
        items = self.items(right)
        if not items or not isinstance(left, ast.Name):
            raise self.refusal(right, "must be a column in a list of values.")
        present = Expression("not", of=(Expression("missing", of=(self._side(left),)),))
        equal = Expression("or", of=tuple(self._compared(ast.Eq(), left, item) for item in items))
        return Expression("and", of=(present, equal))

    def refuse_unclear_comparisons(self) -> None:
        """Those that mean one thing in Python and another in R."""
        for node in ast.walk(self.tree):
            if not isinstance(node, ast.Compare):
                continue
            signs = set(map(type, node.ops))
            if len(node.ops) > 1 and not any(signs <= chain for chain in _PLAIN_CHAINS):
                raise self.refusal(
                    node, "chains comparisons that make no range, as 1 < x <= 3 does. Join them with and."
                )
            if signs.isdisjoint((ast.In, ast.NotIn)):
                continue
            # R applies %in% before any arithmetic, and looks among all of another column's values.
            values = node.comparators[0]
            if isinstance(values, ast.BinOp) or any(self._side(item).columns() for item in self.items(values)):
                raise self.refusal(
                    node, "needs a list of plain values. Put text in quotes, and compare columns with ==."
                )

    def _side(self, node: ast.expr) -> Expression:
        if isinstance(node, ast.Name) and (word := self.word(node.id))[0] in "'\"":
            return Expression("text", tidy(word[1:-1]))
        if isinstance(node, ast.Name) and word == "NA":
            raise self.refusal(node, "compares with NA. Use is.na(column).")
        if isinstance(node, ast.Name) and word in ("TRUE", "True", "FALSE", "False"):
            return Expression("text", word)
        return self.arithmetic(node)


@lru_cache(maxsize=32)
def parse_condition(text: str) -> Expression:
    source = Source(text, "where", _CONDITION_FUNCTIONS, {})
    return source.condition(source.tree)


def require_clear_condition(text: str) -> None:
    """For a condition that is to choose rows. A saved model must still open, whatever its own was."""
    Source(text, "where", _CONDITION_FUNCTIONS, {}).refuse_unclear_comparisons()


def texts_in(condition: Expression) -> list[tuple[str, str]]:
    """Each column that is compared with a text, and that text."""
    if len(parts := condition.of) == 2 and parts[1].op == "text":
        return [(str(parts[0].value), str(parts[1].value))]
    return [pair for part in parts for pair in texts_in(part)]


def has_notation_of_version_5(text: str, setting: str) -> bool:
    """Whether a reader of earlier model files would refuse this formula, or choose other rows by this condition."""
    tokens = [token[0] for token in _TOKEN.finditer(text)]
    if setting == "where":
        return bool({"in", "%in%"} & set(tokens) and {"not", "!"} & set(tokens))
    in_call: list[bool] = []
    for before, token in pairwise(["", *tokens]):
        if token == "(":
            in_call.append(bool(re.fullmatch(_NAME, before)))
        elif token == ")":
            in_call.pop()
        elif token in (".", "^", "**", "/", "%in%") and not any(in_call):
            return True
    return False
