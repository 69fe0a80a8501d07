"""R's formulas (Wilkinson and Rogers, 1973), as the variables to make of a table and the terms to make of those.

The text is first respelled as Python, so that `ast` can parse it. So `~` arrives as a `BoolOp`, a sum of terms as a
`Compare`, a random term as a `Tuple`, and R's other operators as the `BinOp`s that `TERM_OPERATORS` lists.
"""

import ast
from collections.abc import Iterable
from functools import lru_cache
from itertools import chain, pairwise

from dsml_flower.support.errors import InputError
from dsml_flower.support.text import quoted
from dsml_flower.tables.formula.grouping_terms import (
    RandomTerm,
    added_parts,
    groupings_of,
    in_order,
    is_site,
    is_the_word_site,
    matched_sets_in,
    with_the_word_site,
)
from dsml_flower.tables.formula.source import TERM_OPERATORS, Source
from dsml_flower.tables.formula.structure import Factor, Formula, Formulas, Term, Variable
from dsml_flower.tables.names import column_key

MAX_TERMS = 1_000
MAX_ORDER = 4
MAX_DF = 12
_FUNCTIONS = ("C", "I", "log", "sqrt", "spline", "strata", "c")
# They stand for a table's columns until those are known. Two are enough to show whether `.` is crossed with itself.
_STAND_INS = (" first column ", " second column ")


@lru_cache(maxsize=32)
def parse_formulas(
    formula: str | None,
    against: str | None = None,
    dot: tuple[str, ...] | None = None,
    site_column: str | None = None,
) -> Formulas:
    """Parse a study's two formulas. `dot` has the columns that a `.` stands for, and `site_column` means `site`.

    `C(x)` is called `x`, as under the setting `categorical`, unless `x` is also used as a number. A dot may bring in
    any column as a number, so with a dot it is always called `C(x)`. A first parse, the draft, finds which case holds.
    """
    try:
        draft = _Parser(None, _STAND_INS, site_column).parse(formula, against)
    except RecursionError:
        raise InputError("⟦formula⟧ has too many terms or brackets.") from None
    if draft.has_dot:
        parsed = _with_dot(draft, formula, against, dot, site_column)
    else:
        as_numbers = {
            name
            for variable in draft.variables.values()
            if not variable.categorical
            for name in variable.source.columns()
        }
        parsed = _Parser(as_numbers, (), site_column).parse(formula, against)
    if parsed.model is not None and not parsed.model.terms and not (parsed.random and parsed.model.intercept):
        beside = " A model needs one beside its strata." if parsed.strata else ""
        if parsed.random:
            beside = " Beside its random terms, a model needs one or an intercept."
        raise InputError(f"⟦formula⟧ names no predictor.{beside}")
    return parsed


def _with_dot(
    draft: Formulas, formula: str | None, against: str | None, dot: tuple[str, ...] | None, site_column: str | None
) -> Formulas:
    """Return the formulas with their dot expanded to the columns in `dot`, or to stand-ins if that is None.

    A column that the text names only to subtract it, as in `. - id`, goes from `variables` to `subtracted`, so that it
    is never read.
    """
    plain_columns = [
        name
        for name, variable in draft.variables.items()
        if variable.source.op == "column" and not variable.categorical
    ]
    named_columns = [name for name in plain_columns if name not in draft.outcome_columns()]
    if dot is None:
        # The table's columns are not known yet, but those that the text names must be among them. With these in the
        # dot, `.^2 - x` keeps the interactions of `x`, so `x` is still read.
        dot = (*named_columns, *_STAND_INS)
    spellings = {column_key(name): name for name in draft.columns()}
    dot_as_written = tuple(spellings.get(column_key(name), name) for name in dot)  # so that `- Age` removes `age`
    parser = _Parser(as_numbers=None, dot=dot_as_written, site_column=site_column)
    parsed = parser.parse(formula, against)
    used = {parsed.outcome, *parsed.strata, *(factor.feature for factor in parsed.factors())}
    used.update(slope for term in parsed.all_random() for slope in term.slopes)
    parsed.variables = {name: variable for name, variable in parsed.variables.items() if name in used}
    parsed.subtracted = tuple(name for name in named_columns if name not in used)
    return parsed


def parse_score(text: str, beside: Formulas, site_column: str | None) -> tuple[Formulas, bool]:
    """Parse a propensity score, naming its variables as the other formulas do. Also return whether it has `site`."""

    def parsed_with(as_numbers: set[str] | None) -> tuple[Formulas, bool]:
        parser = _ScoreParser(as_numbers, _STAND_INS, site_column)
        parser.spellings |= {column_key(name): name for name in beside.columns()}
        return parser.parse_score(text), parser.has_site

    try:
        draft, has_site = parsed_with(None)
    except RecursionError:
        raise InputError("⟦propensity⟧ has too many terms or brackets.") from None
    if beside.has_dot:
        return draft, has_site
    numbers = [variable for variable in (beside.variables | draft.variables).values() if not variable.categorical]
    return parsed_with({name for variable in numbers for name in variable.source.columns()})


def outcome_as_written(formula: str) -> str:
    """Return the user's own text before the formula's `~`, which is empty if it has no outcome."""
    return Source(formula, "formula", _FUNCTIONS, {}).left_side()


def without_site_column(formula: str | None, site_column: str | None) -> str | None:
    """Return a formula that means the same for files that no column splits into sites."""
    if formula is None or site_column is None:
        return formula
    return with_the_word_site(Source(formula, "formula", _FUNCTIONS, {}), site_column)


def _crossed(left: Iterable[Term], right: list[Term]) -> Iterable[Term]:
    """Return the interaction of each left term with each right term."""
    return (_merged([first, second]) for first in left for second in right)


def _merged(terms: Iterable[Term]) -> Term:
    """Return the one term that has all the factors of these."""
    return tuple(dict.fromkeys(chain.from_iterable(terms)))


class _Parser:
    """Expands formulas into terms, and collects the variables that they name."""

    def __init__(self, as_numbers: set[str] | None, dot: tuple[str, ...], site_column: str | None) -> None:
        self.as_numbers = as_numbers  # None if any column may be one
        self.dot = dot
        self.site_column = site_column
        self.formulas = Formulas()
        self.spellings: dict[str, str] = {}

    def parse(self, formula: str | None, against: str | None) -> Formulas:
        formulas = self.formulas
        if formula is not None:
            formulas.outcome, formulas.model = self._formula(Source(formula, "formula", _FUNCTIONS, self.spellings))
        if against is not None:
            outcome, formulas.against = self._formula(Source(against, "against", _FUNCTIONS, self.spellings))
            if outcome not in (None, formulas.outcome):
                raise InputError(f"⟦against⟧ has the outcome {quoted(outcome or '')}, and ⟦formula⟧ another.")
        return formulas

    def _formula(self, source: Source) -> tuple[str | None, Formula]:
        """Return one formula's outcome, if it has one, and its terms."""
        self.source = source
        self.intercept = True
        self.wrappings: dict[Factor, int] = {}  # the number of I() with which each factor was first written
        self.random: list[RandomTerm] = []
        self.strata: list[str] = []
        self.has_site_strata = False
        self.matched_sets: str | None = None
        right = source.tree
        outcome = None
        if isinstance(right, ast.BoolOp):
            if len(right.values) > 2:
                raise InputError(f"⟦{source.setting}⟧ has more than one ~.")
            left, right = right.values
            has_operator = isinstance(left, ast.BinOp | ast.Compare | ast.Tuple)
            if has_operator or source.function(left) in ("C", "spline", "strata") or self._word(left) == ".":
                raise source.refusal(left, "is no outcome. Put one column on the left of the ~.")
            outcome = self._variable(left)
        self.added_parts = list(added_parts(right))
        terms = tuple(sorted(self._terms(right, adding=True), key=len))
        random = in_order(self.random, source.setting)
        strata = tuple(dict.fromkeys(self.strata))
        return outcome, Formula(terms, self.intercept, random, strata, self.has_site_strata, self.matched_sets)

    def _word(self, node: ast.expr) -> str:
        """Return the user's text for a name or a number, or nothing for any other node."""
        return self.source.word(node.id) if isinstance(node, ast.Name) else ""

    def _terms(self, node: ast.expr, adding: bool) -> list[Term]:
        """Return the terms that a node stands for. `adding` is false where they are being subtracted.

        As in R, a 0 or a 1 settles the whole model's intercept wherever it stands, and the last one counts."""
        match node:
            case ast.Compare():
                return self._sum(node, adding)
            case ast.BinOp(op=ast.Pow()):
                return self._power(node, adding)
            case ast.Tuple():
                self._add_random_term(node)
                return []
            case ast.Call() if self.source.function(node) == "strata":
                self._add_strata(node)
                return []
            case ast.BinOp():
                return self._product(node, adding)
            case ast.UnaryOp(op=ast.UAdd()):
                return self._terms(node.operand, adding)
            case ast.UnaryOp():
                if self._terms(node.operand, not adding):  # R would pass over them without a word
                    raise self.source.refusal(
                        node,
                        "has a minus with nothing before it. Write a - b to leave b out, or I(-b) for its negative.",
                    )
                return []
        return self._single_part(node, adding)

    def _single_part(self, node: ast.expr, adding: bool) -> list[Term]:
        """Return the terms of a node without an operator: the intercept, the dot, or a factor."""
        if self._word(node) in ("0", "1"):
            self.intercept = adding == (self._word(node) == "1")
            return []
        if self._word(node) == ".":
            return self._all_other_columns(node)
        return [(self._written_one_way(node, self._factor(node)),)]

    def _add_random_term(self, node: ast.Tuple) -> None:
        """Record `(effects | groups)`. As in lme4, the effects have an intercept unless they say otherwise."""
        source = self.source
        if node not in self.added_parts or len(node.elts) != 2:
            raise source.refusal(node, "is no random term. Add one by itself, as in x + (1 + x | site).")
        effects, groups = node.elts
        if any(self._word(part) == "." for part in ast.walk(effects) if isinstance(part, ast.Name)):
            raise source.refusal(node, "has a dot before its bar. Name the columns whose slopes are random.")
        fixed_intercept = self.intercept
        self.intercept = True
        slopes = self._terms(effects, adding=True)
        has_intercept = self.intercept
        self.intercept = fixed_intercept
        if any(len(term) > 1 or term[0].df for term in slopes):
            raise source.refusal(node, "gives a spline or an interaction a random slope, which only a column can have.")
        if not (slopes or has_intercept):
            raise source.refusal(node, "has no effect before its bar.")
        names = tuple(term[0].feature for term in slopes)
        for column, labels_are_reused in groupings_of(source, groups, self.site_column):
            self.random.append(
                RandomTerm(
                    column=column, slopes=names, has_intercept=has_intercept, labels_are_reused=labels_are_reused
                )
            )
        self._note_the_word_site(groups)

    def _add_strata(self, node: ast.Call) -> None:
        """Record the columns of `strata(a, b)`, each as a category."""
        source = self.source
        if node not in self.added_parts:
            raise source.refusal(
                node, "must add strata() by itself. For a slope in each stratum, write x + x:C(g) + strata(g)."
            )
        if node.keywords or not node.args:
            raise source.refusal(node, "must give strata() one or more columns, and nothing else.")
        for argument in node.args:
            matched_sets = matched_sets_in(source, argument, self.site_column)
            if matched_sets is not None:
                if self.matched_sets not in (None, matched_sets):
                    raise source.refusal(node, "has a second column of matched sets. Join the two in the file.")
                self.matched_sets = matched_sets
                self._note_the_word_site(argument)
                continue
            part = source.argument(argument) if source.function(argument) == "C" else argument
            if not isinstance(part, ast.Name):
                raise source.refusal(node, "must give strata() columns as they are. Make such a group in the file.")
            if is_site(source, part, self.site_column):
                self.has_site_strata = True
                self._note_the_word_site(part)
            else:
                self.strata.append(self._variable(part, categorical=True))

    def _note_the_word_site(self, node: ast.expr) -> None:
        if any(is_the_word_site(self.source, part) for part in ast.walk(node) if isinstance(part, ast.Name)):
            self.formulas.says_site = True

    def _sum(self, node: ast.Compare, adding: bool) -> list[Term]:
        """Expand a chain of `+` and `-`, from left to right."""
        terms = self._terms(node.left, adding)
        for operator, part in zip(node.ops, node.comparators, strict=True):
            if TERM_OPERATORS[type(operator)] == "+":
                terms = self._distinct(part, chain(terms, self._terms(part, adding)))
            else:
                removed = set(map(frozenset, self._terms(part, not adding)))
                terms = [term for term in terms if frozenset(term) not in removed]
        return terms

    def _product(self, node: ast.BinOp, adding: bool) -> list[Term]:
        """Expand one of R's operators `:`, `*`, `/` and `%in%`."""
        operator = TERM_OPERATORS[type(node.op)]
        left = self._terms(node.left, adding)
        right = self._terms(node.right, adding)
        if not (left and right):
            raise self.source.refusal(node, f"needs a variable on each side of its {operator}.")
        if operator == ":":
            return self._distinct(node, _crossed(left, right))
        if operator == "*":
            return self._distinct(node, chain(left, right, _crossed(left, right)))
        if operator == "/":
            return self._distinct(node, chain(left, _crossed([_merged(left)], right)))
        return self._distinct(node, _crossed(left, [_merged(right)]))  # %in%

    def _power(self, node: ast.BinOp, adding: bool) -> list[Term]:
        """Expand a power: `(a + b + c)^2` has every interaction of up to two of the terms."""
        base = self._terms(node.left, adding)
        if len(base) < 2:
            raise self.source.refusal(
                node, "crosses a term with itself, which changes nothing. Put a power inside I()."
            )
        exponent = self._word(node.right)
        if not exponent.isdecimal() or float(exponent) < 2:
            raise self.source.refusal(node, "needs a whole number of 2 or more after its ^.")
        terms = base
        for _ in range(int(min(float(exponent), MAX_ORDER + 1)) - 1):  # a higher power adds nothing within the limit
            terms = self._distinct(node, _crossed(base, terms))
        return terms

    def _all_other_columns(self, node: ast.expr) -> list[Term]:
        """Expand a dot into a term for each column that it stands for."""
        if self.source.setting == "against" and not self.formulas.has_dot:
            raise self.source.refusal(node, "can hold a dot, for all other columns, only if ⟦formula⟧ does.")
        self.formulas.has_dot = True
        return self._distinct(node, ((self._written_one_way(node, Factor(name)),) for name in self.dot))

    def _distinct(self, node: ast.expr, terms: Iterable[Term]) -> list[Term]:
        """Return the terms without repeats, and refuse too many or too long ones."""
        by_factors: dict[frozenset[Factor], Term] = {}
        for term in terms:
            by_factors.setdefault(frozenset(term), term)
            if len(term) > MAX_ORDER:
                raise self.source.refusal(node, f"crosses more than {MAX_ORDER} variables, which is the limit.")
            if len(by_factors) > MAX_TERMS:
                raise self.source.refusal(node, f"takes the formula past its limit of {MAX_TERMS:,} terms.")
        return list(by_factors.values())

    def _written_one_way(self, node: ast.expr, factor: Factor) -> Factor:
        """Refuse `x` beside `I(x)`. To R they are two variables, so that `x:I(x)` is a square, and here one."""
        wrappings = sum(self.source.function(part) == "I" for part in ast.walk(node) if isinstance(part, ast.Call))
        if self.wrappings.setdefault(factor, wrappings) != wrappings:
            raise self.source.refusal(node, f"is {quoted(factor.name)} again, written another way. Write it one way.")
        return factor

    def _factor(self, node: ast.expr) -> Factor:
        """Return the factor that a node stands for: a category, a spline or a plain variable."""
        source = self.source
        if source.function(node) == "C":
            return Factor(self._variable(source.argument(node), categorical=True))
        if not isinstance(node, ast.Call) or source.function(node) != "spline":
            return Factor(self._variable(node))
        named = {source.word(keyword.arg or ""): keyword.value for keyword in node.keywords if keyword.arg}
        if len(node.args) + len(node.keywords) != 2 or not set(named) <= {"df", "knots"} or not node.args:
            raise source.refusal(node, "must be spline(column, df), or spline(column, knots=[...]).")
        knots: tuple[float, ...] = ()
        df: float
        if "knots" in named:
            knots = tuple(map(source.number, source.items(named["knots"])))
            df = len(knots) - 1
        else:
            df = source.number(named.get("df", node.args[-1]))
        if df not in range(2, MAX_DF + 1) or any(low >= high for low, high in pairwise(knots)):
            raise source.refusal(node, f"needs 2 to {MAX_DF} degrees of freedom, or 3 to {MAX_DF + 1} rising knots.")
        return Factor(self._variable(node.args[0]), int(df), knots)

    def _variable(self, node: ast.expr, categorical: bool = False) -> str:
        """Record the variable that a node stands for, and return its name."""
        expression = self.source.arithmetic(node)
        if not expression.columns():
            raise self.source.refusal(node, "names no column. Put backticks around a name that is a number.")
        if expression.op == "column":
            is_also_a_number = categorical and (self.as_numbers is None or expression.value in self.as_numbers)
            name = f"C({expression})" if is_also_a_number else str(expression.value)
        elif categorical:
            raise self.source.refusal(node, "must give C() a column.")
        else:
            name = str(expression) if expression.op in ("log", "sqrt") else f"I({expression})"
        if self.formulas.variables.setdefault(name, Variable(expression, categorical)) != (expression, categorical):
            raise self.source.refusal(node, "is also the name of a column. Rename that column.")
        return name


class _ScoreParser(_Parser):
    """In a propensity score, `site` by itself is a term for the sites' own intercepts."""

    has_site = False

    def parse_score(self, text: str) -> Formulas:
        source = Source(text, "propensity", _FUNCTIONS, self.spellings)
        self.formulas.outcome, self.formulas.model = self._formula(source)
        return self.formulas

    def _single_part(self, node: ast.expr, adding: bool) -> list[Term]:
        column = self.source.argument(node) if self.source.function(node) == "C" else node
        if not is_site(self.source, column, self.site_column):
            return super()._single_part(node, adding)
        if node not in self.added_parts:
            raise self.source.refusal(node, "must add the site by itself: only its intercept can be a site's own.")
        self.has_site = True
        self._note_the_word_site(column)
        return []
