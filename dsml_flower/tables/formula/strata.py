"""The strata of `strata(x)`. Their columns are agreed as categories, so that all sites number them alike."""

import math
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from dsml_flower.support.errors import InputError
from dsml_flower.support.text import printable, quoted
from dsml_flower.tables.feature import Feature
from dsml_flower.tables.names import column_key
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.table import Table
from dsml_flower.tables.typing.recodes import parse_recodes

if TYPE_CHECKING:
    from dsml_flower.tables.schema import Schema

NO_STRATUM = -1


def require_suited_strata(options: ColumnOptions) -> None:
    """Refuse strata in a model that has no baseline hazard for them to divide, and a site's beside a shared one."""
    formulas = options.formulas()
    written = [formula for formula in (formulas.model, formulas.against) if formula is not None]
    has_site_strata = any(formula.has_site_strata for formula in written)
    if (formulas.has_strata or has_site_strata) and not options.has_status:
        raise InputError(
            "strata() gives each stratum its own baseline hazard, so it needs a survival model, such as ⟦family=cox⟧. "
            "In other models, add the column as a term, or use ⟦site_intercepts=True⟧ for the sites."
        )
    if has_site_strata and options.baseline is not None:
        raise InputError("strata(site) gives each site its own baseline hazard, and ⟦baseline=shared⟧ one to all.")
    if formulas.matched_sets is not None:
        _require_no_baseline(formulas.matched_sets, options)
        # No site remembers its sets, so two studies could differ by one of them unnoticed.
        if any(
            column_key(recode.column) == column_key(formulas.matched_sets) for recode in parse_recodes(options.recode)
        ):
            raise InputError(f"{quoted(formulas.matched_sets)} names matched sets, so ⟦recode⟧ cannot change it.")


def _require_no_baseline(matched_sets: str, options: ColumnOptions) -> None:
    for setting, value in (("baseline=shared", options.baseline), ("times", options.times), ("effect", options.effect)):
        if value:
            raise InputError(
                f"⟦{setting}⟧ needs a baseline hazard, and the matched sets of {quoted(matched_sets)} have none. If "
                f"they are a few strata that all sites share, write strata(C({printable(matched_sets)}))."
            )


def advice_on_matched_sets(column: str, options: ColumnOptions) -> str:
    """Return a further sentence for a refusal of a column's many or rare values, if it is in strata()."""
    if not options.has_terms or column_key(column) not in map(column_key, options.formulas().strata_columns()):
        return ""
    return f" If it names matched sets, write strata(site:{printable(column)}), and its values stay at each site."


def strata_features(schema: "Schema") -> list[Feature]:
    """Return the categories whose combinations are the strata. A description has none."""
    if not schema.options.has_terms:
        return []
    return [schema.design.feature(name) for name in schema.options.formulas().strata]


def count_strata(schema: "Schema") -> int:
    """Return the number of combinations, of which some may have no row."""
    return math.prod(feature.width for feature in strata_features(schema))


def stratum_names(schema: "Schema") -> list[str]:
    """Return each stratum's name, such as `sex=F, stage=II`. A model without strata has one, with an empty name."""
    by_feature = [[f"{feature.name}={slot}" for slot in feature.slots] for feature in strata_features(schema)]
    return [", ".join(parts) for parts in product(*by_feature)]


def strata_of(table: Table, schema: "Schema") -> np.ndarray:
    """Return each row's stratum, or `NO_STRATUM` for a new row with a level that the model does not know."""
    numbers = np.zeros(table.n_rows, np.intp)
    is_unknown = np.zeros(table.n_rows, bool)
    for feature, column in schema.design.paired_with(table, strata_features(schema)):
        slots = schema.design.slots_of(feature, column)
        numbers = numbers * feature.width + slots
        is_unknown |= slots < 0
    numbers[is_unknown] = NO_STRATUM
    return numbers
