"""The tokens of a formula or a condition in R's notation, and the words by which Python's parser is given them."""

import re
from typing import NamedTuple

NAME = r"\.?[^\W\d][\w.]*"  # R's names may hold dots.
_TOKEN = re.compile(
    rf"""(?P<name>`[^`]+`|{NAME})|(?P<text>'[^']*'|"[^"]*")|(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)"""
    r"|(?P<sign>%in%|\*\*|&&|\|\||[<>=!]=|\S)"
)
NOT_ALLOWED = "?"

_IN_A_CONDITION = {
    **{"&": "and", "&&": "and", "|": "or", "||": "or", "!": "not", "%in%": "in", "^": "**"},
    **{sign: sign for sign in (*"+-*/()[],<>", "**", "==", "!=", "<=", ">=", "and", "or", "not", "in")},
}
_IN_A_CALL = {"^": "**"} | {sign: sign for sign in (*"+-*/()[],=", "**")}
_IN_STRATA = _IN_A_CALL | {":": "@"}
# Between terms, each of R's operators is given to `ast` as one of Python's that has the same rank.
_BETWEEN_TERMS = {
    "^": "**", "**": "**", ":": "@", "%in%": "+", "*": "<<", "/": ">>", "+": "<", "-": ">", "~": "and",
    "(": "(", ")": ")",
}  # fmt: skip
_BEFORE_AN_OPERAND = _BETWEEN_TERMS | {"+": "+", "-": "-", "%in%": NOT_ALLOWED}


class Token(NamedTuple):
    kind: str  # name, text, number or sign
    text: str
    start: int


class Translation(NamedTuple):
    words: list[str]  # one for each token; a name or a literal is `v` and its token's index
    breaks: list[int]  # the indices of the tokens that stand between terms


def tokenise(text: str) -> list[Token]:
    return [Token(match.lastgroup or "", match[0], match.start()) for match in _TOKEN.finditer(text)]


def _is_in_strata(tokens: list[Token], index: int) -> bool:
    """Return whether a token is a colon, and the last bracket before it is the one that opens strata()."""
    if tokens[index].text != ":":
        return False
    bracket = max(earlier for earlier in range(index) if tokens[earlier].text in ("(", ")", "["))
    return tokens[bracket].text == "(" and tokens[bracket - 1].text == "strata"


def in_python(tokens: list[Token], is_condition: bool) -> Translation:
    """Translate each token into a word of Python, or into `NOT_ALLOWED` if it has no place."""
    words: list[str] = []
    breaks = []
    open_brackets: list[bool] = []  # whether each belongs to a call or a list, and does not just group terms
    separators = ("and", "or") if is_condition else ("<", "and")
    for index, token in enumerate(tokens):
        if token.text in ("(", "["):
            follows_name = index > 0 and tokens[index - 1].kind == "name"
            open_brackets.append(token.text == "[" or follows_name)
        elif token.text in (")", "]") and open_brackets:
            open_brackets.pop()
        placeholder = f"v{index}"
        if is_condition:
            signs = _IN_A_CONDITION
        elif any(open_brackets):
            signs = _IN_STRATA if _is_in_strata(tokens, index) else _IN_A_CALL
        else:
            follows_operand = bool(words) and words[-1].startswith(("v", ")"))
            operators = _BETWEEN_TERMS if follows_operand else _BEFORE_AN_OPERAND
            signs = operators | {".": placeholder}
            if open_brackets:
                signs["|"] = ","  # The bar of a random term, which binds less tightly than anything else.
        word = signs.get(token.text, NOT_ALLOWED if token.kind == "sign" else placeholder)
        words.append(word)
        if not open_brackets and word in separators:
            breaks.append(index)
    return Translation(words, breaks)
