"""Choosing an earlier study's rows again, where no memory holds them."""

import json
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

from dsml_flower.support.errors import InputError
from dsml_flower.support.serialisation.json import from_json, to_json
from dsml_flower.support.text import quoted
from dsml_flower.tables.names import column_key
from dsml_flower.tables.options import OWN_OPTIONS, ColumnOptions, Guard

# These settings have no say in which rows a study uses, or are the site's to give.
_NOT_REPLAYED = ("class_weight", "scaling", "group", "site_column", "cohort", *OWN_OPTIONS)


def choice_of(options: ColumnOptions) -> dict[str, Any] | None:
    """Return the settings by which a study chose its rows, or None if it took them all."""
    if options.takes_every_row:
        return None
    if options.group is not None:
        options = replace(options, drop=(*options.drop, options.group))
    values = json.loads(to_json(ColumnOptions, options.with_plain_site_terms()))
    return {name: value for name, value in values.items() if value and name not in _NOT_REPLAYED}


def options_of(choice: Mapping[str, Any], present: ColumnOptions, guard: Guard | None) -> ColumnOptions:
    """Return the earlier study's options, with what the site and the `present` study say of the file itself."""
    earlier = _parse_choice(choice)
    dropped = () if guard is None else guard.dropped
    needed = [earlier.label, earlier.grouping_column, *(name for _, name in earlier.used_columns())]
    for name in needed:
        if name is not None and column_key(name) in map(column_key, dropped):
            raise InputError(
                f"its site.toml drops the column {quoted(name)}, by which the rows of ⟦cohort⟧ were chosen."
            )
    site_columns = () if present.site_column is None else (present.site_column,)
    site_options = {name: getattr(present, name) for name in OWN_OPTIONS}
    return replace(
        earlier,
        drop=(*earlier.drop, *dropped),
        categorical=(*earlier.categorical, *site_columns),
        site_column=present.site_column,
        **site_options,
    )


def _parse_choice(choice: Mapping[str, Any]) -> ColumnOptions:
    known = {setting.name for setting in fields(ColumnOptions)}.difference(_NOT_REPLAYED)
    try:
        if not known.issuperset(choice):
            raise ValueError("it has a setting that this release does not know")
        return from_json(ColumnOptions, json.dumps(choice))
    except ValueError as error:
        raise InputError(f"⟦cohort⟧ cannot be read ({error}). Name the earlier result's folder again.") from None
