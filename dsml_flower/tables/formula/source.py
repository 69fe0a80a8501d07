"""Reading a setting's text into expressions. `ast` parses the text, and nothing ever evaluates it."""

import ast
import math
from bisect import bisect_right
from collections.abc import Iterable
from functools import lru_cache
from itertools import accumulate, pairwise

from dsml_flower.support.errors import InputError
from dsml_flower.support.parsing import PARSER_LOCK
from dsml_flower.support.text import quoted
from dsml_flower.tables.formula.expressions import Expression, Operator
from dsml_flower.tables.formula.tokens import NOT_ALLOWED, in_python, tokenise
from dsml_flower.tables.names import column_key, tidy

MAX_CHARACTERS = 20_000
MAX_DEPTH = 40
_ARITHMETIC: dict[type, Operator] = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "^"}
_COMPARISONS: dict[type, Operator] = {
    ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=",
}  # fmt: skip
_PLAIN_CHAINS = ({ast.Lt, ast.LtE}, {ast.Gt, ast.GtE}, {ast.Eq})
# R's operator between terms that each of Python's stands for, after `in_python`.
TERM_OPERATORS: dict[type, str] = {
    ast.Pow: "^", ast.MatMult: ":", ast.Add: "%in%", ast.LShift: "*", ast.RShift: "/", ast.Lt: "+", ast.Gt: "-",
}  # fmt: skip
_CONDITION_FUNCTIONS = ("log", "sqrt", "is.na", "c")
_HINTS = {
    **dict.fromkeys(("<", "<=", ">", ">="), " Make such a group in the file, or choose rows with ⟦where⟧."),
    "=": " Use == to compare.",
    "|": " A random term needs brackets of its own, as in (1 | site).",
    "||": " Uncorrelated random effects cannot be fitted. Use one bar, which estimates their correlation.",
}
_INSTEAD = {
    "Surv": "Put the event on the left, and name the time with ⟦time⟧.",
    "offset": "Use ⟦exposure⟧.",
    "cluster": "Use ⟦group⟧.",
    "frailty": "A Cox model is stratified by site, and ⟦group⟧ gives clustered standard errors.",
    **dict.fromkeys(("factor", "as.factor"), "Use C()."),
    **dict.fromkeys(("ns", "bs", "cr", "rcs", "s", "poly"), "Use spline(column, df)."),
}


class Source:
    """A setting's text as a tree. Each name and literal is hidden from `ast`, so that R's rules hold for them."""

    def __init__(self, text: str, setting: str, functions: tuple[str, ...], spellings: dict[str, str]) -> None:
        """Parse the text, which may call only these `functions`. `spellings` gives each column a single name."""
        self.text = text
        self.setting = setting
        self._spellings = spellings
        if len(text) > MAX_CHARACTERS:
            raise InputError(f"⟦{setting}⟧ has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}.")
        is_condition = setting == "where"
        self._tokens = tokenise(text)
        if not is_condition and self._tokens and self._tokens[0].text == "~":  # The formula has no outcome.
            del self._tokens[0]
        # The breaks are the indices of the tokens that separate one term from the next.
        words, self._breaks = in_python(self._tokens, is_condition)
        self._offsets = list(accumulate((len(word) + 1 for word in words), initial=0))
        self._refuse_unknown_functions(words, functions)
        self._refuse_unknown_signs(words)
        try:
            with PARSER_LOCK:
                self.tree = ast.parse(" ".join(words), mode="eval").body
        except SyntaxError as error:
            index = self._token_at((error.offset or self._offsets[-1]) - 1)
            raise self._refusal(index, "cannot be read. Put backticks around a name with spaces or signs.") from None
        except (RecursionError, MemoryError):
            raise InputError(f"⟦{setting}⟧ has too many terms or brackets.") from None

    def _refuse_unknown_functions(self, words: list[str], functions: tuple[str, ...]) -> None:
        for index, (token, following) in enumerate(pairwise(self._tokens)):
            # A name is hidden behind a placeholder such as `v3`, and a keyword such as `and` is not.
            is_call = words[index].startswith("v") and token.kind == "name" and following.text == "("
            if is_call and token.text not in functions:
                remedy = _INSTEAD.get(token.text, f"The functions are {', '.join(functions)}.")
                raise self._refusal(index, f"uses the unknown function {quoted(token.text)}. {remedy}")

    def _refuse_unknown_signs(self, words: list[str]) -> None:
        if NOT_ALLOWED in words:
            index = words.index(NOT_ALLOWED)
            sign = self._tokens[index].text
            raise self._refusal(index, f"holds {quoted(sign)}, which is not allowed.{_HINTS.get(sign, '')}")

    def _token_at(self, offset: int) -> int:
        """Return the index of the token at this offset in the text that `ast` was given."""
        return bisect_right(self._offsets, offset) - 1

    def _refusal(self, token_index: int, why: str) -> InputError:
        """Return an error that quotes the term in which this token stands."""
        n_breaks_before = bisect_right(self._breaks, token_index)
        start = 0
        if n_breaks_before:
            separator = self._tokens[self._breaks[n_breaks_before - 1]]
            start = separator.start + len(separator.text)
        end = len(self.text)
        if n_breaks_before < len(self._breaks):
            end = self._tokens[self._breaks[n_breaks_before]].start
        term = self.text[start:end].strip() or self.text
        return InputError(f"In ⟦{self.setting}⟧, the term {quoted(term, 100)} {why}")

    def refusal(self, node: ast.expr, why: str) -> InputError:
        """Return an error that quotes the term in which this node stands."""
        return self._refusal(self._token_at(node.col_offset), why)

    def word(self, placeholder: str) -> str:
        """Return the user's text that a placeholder such as `v3` hides."""
        return self._tokens[int(placeholder[1:])].text

    def with_replaced(self, names: Iterable[ast.Name], word: str) -> str:
        """Return the user's text with another word in the place of each of these names."""
        text = self.text
        for index in sorted({int(name.id[1:]) for name in names}, reverse=True):
            token = self._tokens[index]
            text = text[: token.start] + word + text[token.start + len(token.text) :]
        return text

    def left_side(self) -> str:
        """Return the text before a formula's `~`, which is empty if it has no outcome."""
        tildes = [token.start for token in self._tokens if token.text == "~"]
        return self.text[: tildes[0]].strip() if tildes else ""

    def function(self, node: ast.expr) -> str | None:
        """Return the name of the function that a node calls, or None if it is no call."""
        return self.word(node.func.id) if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) else None

    def argument(self, node: ast.expr) -> ast.expr:
        """Return a call's argument, or refuse a call that has not exactly one."""
        assert isinstance(node, ast.Call)
        if len(node.args) != 1 or node.keywords:
            hint = " Choose a reference level with ⟦reference⟧." if self.function(node) == "C" else ""
            raise self.refusal(node, f"must give {self.function(node)}() one argument.{hint}")
        return node.args[0]

    def items(self, node: ast.expr) -> list[ast.expr]:
        """Return the items of a list in Python's brackets or in R's c(). Anything else is a list of one."""
        if isinstance(node, ast.Call) and self.function(node) == "c" and not node.keywords:
            return node.args
        return node.elts if isinstance(node, ast.List | ast.Tuple) else [node]

    def number(self, node: ast.expr) -> float:
        """Return the value of a plain number, which may be negative."""
        expression = self.arithmetic(node)
        sign = 1
        if expression.op == "negative":
            expression = expression.of[0]
            sign = -1
        if expression.op != "number":
            raise self.refusal(node, "needs a plain number there.")
        return sign * float(expression.value)

    def arithmetic(self, node: ast.expr, depth: int = 0) -> Expression:
        """Return a node as arithmetic on columns and numbers, or refuse it."""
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
            case ast.Call() if self.function(node) == "I":
                return self.arithmetic(self.argument(node), depth + 1)
            case ast.Call() if self.function(node) in ("log", "sqrt"):
                inner = self.arithmetic(self.argument(node), depth + 1)
                return Expression("log" if self.function(node) == "log" else "sqrt", of=(inner,))
        raise self.refusal(node, "is not arithmetic on columns and numbers.")

    def condition(self, node: ast.expr, depth: int = 0) -> Expression:
        """Return a node as a condition, or refuse it. A chain such as `1 < x < 3` becomes an `and`."""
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
                    "and", of=tuple(self._compared(op, *pair) for op, pair in zip(node.ops, sides, strict=True))
                )
        raise self.refusal(node, "is no condition. Compare a column with a value, as in age >= 18.")

    def _compared(self, op: ast.cmpop, left: ast.expr, right: ast.expr) -> Expression:
        """Return one comparison. A text always comes second, after its column."""
        if isinstance(op, ast.In | ast.NotIn):
            listed = self._among(left, right)
            return listed if isinstance(op, ast.In) else Expression("not", of=(listed,))
        sides = tuple(map(self._side, (left, right)))
        if not any(side.columns() for side in sides):
            raise self.refusal(left, "names no column.")
        kinds = {side.op for side in sides}
        if "text" in kinds:
            if "column" not in kinds or not isinstance(op, ast.Eq | ast.NotEq):
                raise self.refusal(left, "can set text only against a column, with ==, != or in.")
            sides = tuple(sorted(sides, key=lambda side: side.op))
        return Expression(_COMPARISONS[type(op)], of=sides)

    def _among(self, left: ast.expr, right: ast.expr) -> Expression:
        """Return the test for `left in right`. As in R, it is never in doubt: a missing value is in no list."""
        items = self.items(right)
        if not items or not isinstance(left, ast.Name):
            raise self.refusal(right, "must be a column in a list of values.")
        present = Expression("not", of=(Expression("missing", of=(self._side(left),)),))
        equal = Expression("or", of=tuple(self._compared(ast.Eq(), left, item) for item in items))
        return Expression("and", of=(present, equal))

    def refuse_unclear_comparisons(self) -> None:
        """Refuse the comparisons that mean one thing in Python and another in R."""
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
        """Return one side of a comparison: a text, or arithmetic."""
        if isinstance(node, ast.Name):
            word = self.word(node.id)
            if word.startswith(("'", '"')):
                return Expression("text", tidy(word[1:-1]))
            if word == "NA":
                raise self.refusal(node, "compares with NA. Use is.na(column).")
            if word in ("TRUE", "True", "FALSE", "False"):
                return Expression("text", word)
        return self.arithmetic(node)


@lru_cache(maxsize=32)
def parse_condition(text: str) -> Expression:
    source = Source(text, "where", _CONDITION_FUNCTIONS, {})
    return source.condition(source.tree)


def require_clear_condition(text: str) -> None:
    """Refuse an ambiguous condition that is to choose rows. A saved model must open whatever its own was."""
    Source(text, "where", _CONDITION_FUNCTIONS, {}).refuse_unclear_comparisons()
