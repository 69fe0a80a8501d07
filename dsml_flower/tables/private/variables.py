"""Which variables a private study has, given only its settings and the names of the columns."""

from collections.abc import Sequence

from dsml_flower.tables.formula.expressions import Expression
from dsml_flower.tables.formula.structure import Variable
from dsml_flower.tables.names import column_key
from dsml_flower.tables.options import ColumnOptions


def variables_of(options: ColumnOptions, column_names: Sequence[str]) -> dict[str, Variable]:
    """Return the variables that become features, by name: the file's columns in its order, and then computed ones.

    A label of classes is none of them, and a numeric outcome and an exposure are.
    """
    named = options.variables()
    plain = [name for name in column_names if _is_plain_variable(name, options)]
    variables = {name: Variable(Expression("column", name), _is_category(name, options)) for name in plain}
    computed = {name: variable for name, variable in named.items() if name != variable.source.value}
    if options.has_classes:
        computed.pop(options.formulas().outcome or "", None)
    return variables | computed


def outcome_name(options: ColumnOptions) -> str:
    """Return the name of the outcome's variable, which is the label's unless the formula computes it."""
    outcome = options.formulas().outcome
    if outcome is None or not options.has_outcome or options.variables()[outcome].source.op == "column":
        return options.label or ""
    return outcome


def _is_plain_variable(column: str, options: ColumnOptions) -> bool:
    key = column_key(column)
    if options.holds_labels_of_groups(column):
        return False
    if options.has_outcome and key == column_key(options.label or ""):
        return not options.has_classes and key == column_key(outcome_name(options))
    if key == column_key(options.site_column or ""):
        return options.names_as_variable(column)
    return options.is_variable(column)


def _is_category(column: str, options: ColumnOptions) -> bool:
    """Return whether some setting makes a category of a column."""
    categories = [name for name, variable in options.variables().items() if variable.categorical]
    categories.append(options.by or "")
    if options.positive:
        categories.append(options.label or "")
    return options.is_categorical(column) or column_key(column) in map(column_key, categories)
