"""The studies that cannot be weighted by a propensity score, and which level of the treatment is the treated one."""

from dsml_flower.methods.regression.levels.columns import holds_zero_and_one
from dsml_flower.methods.regression.settings import RegressionSettings
from dsml_flower.methods.regression.terms import reference_keys
from dsml_flower.support.errors import InputError
from dsml_flower.support.text import listed, printable, quoted
from dsml_flower.tables.feature import Feature
from dsml_flower.tables.names import column_key, folded_key
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.weighting import Treatment, score_of

_UNTREATED = ("0", "no", "n", "false", "none", "control", "placebo", "untreated", "unexposed", "usual care")


def require_suited_to_a_score(options: ColumnOptions) -> None:
    """Refuse what neither a fit nor a description can weight."""
    if options.entry is not None and options.group is not None:
        raise InputError(
            "⟦propensity⟧ cannot be combined with start-stop rows (⟦entry⟧ and ⟦group⟧): a score is of one choice of "
            "treatment for each patient. Choose each patient's first row with ⟦where⟧."
        )


def require_suited_regression(settings: RegressionSettings, options: ColumnOptions) -> None:
    """Refuse a regression that lacks the treatment, or has a setting under which the weights make no sense."""
    require_suited_to_a_score(options)
    formulas = options.formulas()
    treatment = score_of(options).treatment
    terms = formulas.model.terms if formulas.model else ()
    variables = [formulas.variables.get(factor.feature) for term in terms for factor in term]
    columns = [name for variable in variables if variable for name in variable.source.columns()]
    if column_key(treatment) not in map(column_key, columns) and not formulas.dot_takes(treatment):
        example = printable(f"{options.label or 'y'} ~ {treatment}")
        raise InputError(
            f"⟦propensity⟧ makes the groups of {quoted(treatment)} comparable, so ⟦formula⟧ must have that as a term, "
            f'as in "{example}".'
        )
    reasons = {
        "a random term: a mixed model takes no sampling weights. For a patient's rows use ⟦group⟧, and for the sites "
        "add + site to the score": bool(formulas.all_random()),
        "⟦firth=True⟧, since its robust errors vanish under separation": settings.firth,
        "⟦l1⟧, since the lasso's estimates have no standard errors": settings.l1 is not None,
        "⟦se=model⟧, whose errors are wrong under such weights. Leave ⟦se⟧ out": settings.se == "model",
        "⟦class_weight⟧, which would undo the balance of the groups": options.class_weight is not None,
    }
    for reason, applies in reasons.items():
        if applies:
            raise InputError(f"⟦propensity⟧ cannot be combined with {reason}.")


def treatment_in(schema: Schema) -> Treatment:
    """Return the treatment's two levels. Refuse one that has others, or whose treated level is not evident."""
    name = score_of(schema.options).treatment
    try:
        feature = schema.design.feature(name)
    except KeyError:
        raise InputError(f"No site has enough values of the treatment {quoted(name)}.") from None
    if holds_zero_and_one(feature):
        return Treatment(feature.name, "0", "1")
    say_so = f"⟦levels={printable(feature.name)}=CONTROL,TREATED⟧"
    _require_two_levels(feature, say_so)
    first, second = feature.slots
    is_untreated = [folded_key(level) in map(folded_key, _UNTREATED) for level in (first, second)]
    if schema.options.levels_of(feature.name) or is_untreated == [True, False]:
        return Treatment(feature.name, first, second)
    if is_untreated == [False, True]:
        return Treatment(feature.name, second, first)
    raise InputError(
        f"Which of {listed([first, second])} in {quoted(feature.name)} are the treated? List the controls' level "
        f"first, as in {say_so}."
    )


def with_controls_as_reference(reference: dict[str, str], schema: Schema) -> dict[str, str]:
    """Set the treated against the controls, whichever comes first in the alphabet, unless ⟦reference⟧ chooses."""
    if schema.options.propensity is None:
        return reference
    treatment = treatment_in(schema)
    feature = schema.design.feature(treatment.column)
    is_chosen = not set(map(column_key, reference)).isdisjoint(reference_keys(feature))
    if is_chosen or feature.levels is None or feature.slots[0] == treatment.control:
        return reference
    return reference | {treatment.column: treatment.control}


def _require_two_levels(feature: Feature, say_so: str) -> None:
    name = quoted(feature.name)
    if feature.constant or (feature.levels is not None and feature.width < 2):
        raise InputError(f"All patients have the same value of the treatment {name}, so there is nothing to compare.")
    if feature.levels is None:
        raise InputError(
            f"The treatment {name} holds other numbers than 0 and 1. If they are two codes, say which is which with "
            f"{say_so}. ⟦propensity⟧ takes no dose: make two groups of it with ⟦recode⟧ or ⟦where⟧."
        )
    if feature.width > 2 or len(feature.levels) < 2:
        raise InputError(
            f"⟦propensity⟧ compares two groups, and {name} has {listed(feature.slots)}. Keep two with ⟦where⟧, or "
            "merge some with ⟦recode=COL:OLD=NEW⟧."
        )
