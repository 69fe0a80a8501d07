"""The schema of a private study. It is made from the settings and the columns' names, so no patient can change it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from dsml_flower.families import family_named
from dsml_flower.support.errors import InputError
from dsml_flower.support.text import counted, nearest, printable, quoted
from dsml_flower.tables.design import Design
from dsml_flower.tables.feature import Feature
from dsml_flower.tables.formula.specification import specified, splines_of
from dsml_flower.tables.formula.splines import knot_quantiles
from dsml_flower.tables.formula.structure import Factor, Variable
from dsml_flower.tables.limits import MAX_CLASSES, MAX_ENCODED_COLUMNS
from dsml_flower.tables.names import column_key
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.outcome import Classes, Numbers, Outcome
from dsml_flower.tables.private.intervals import Unbounded, interval_of
from dsml_flower.tables.private.settings import Bounds, parse_bounds
from dsml_flower.tables.private.variables import outcome_name, variables_of
from dsml_flower.tables.schema import Schema

MERGED_CLASSES = ("0", "1")  # under --positive


def public_schema(options: ColumnOptions, column_names: Sequence[str]) -> Schema:
    """Return the schema, or refuse the study with all the bounds and levels that it lacks."""
    require_readable(options)
    _require_columns(options, column_names)
    variables = variables_of(options, column_names)
    _require_bounds_and_levels(options, variables)
    features = tuple(public_feature(name, variable, options) for name, variable in variables.items())
    if not features and options.formula is None:
        raise InputError("No column is left for the study. Check ⟦drop⟧.")
    design = Design(
        features=features,
        order=(),
        variance=1.0,
        distinct_levels=options.distinct_levels,
        merge_levels=options.merge_levels,
    )
    used = set(map(column_key, design.columns))
    design = replace(design, order=tuple(name for name in column_names if column_key(name) in used))
    if design.width > MAX_ENCODED_COLUMNS:
        raise InputError(f"The levels make {design.width:,} columns, and the limit is {MAX_ENCODED_COLUMNS:,}.")
    outcome = _outcome(options, column_names)
    schema = Schema(outcome=outcome, design=design, options=options, fills_gaps=options.takes_stand_ins)
    _check_roles(schema)
    return specified(schema, {spline.name: _even_knots(spline, design) for spline in splines_of(schema)})


def bounds_by_column(schema: Schema) -> dict[str, Bounds]:
    """Return the bounds of each numeric feature, among which are computed terms, an exposure and a numeric outcome."""
    return {feature.name: Bounds(*feature.bounds) for feature in schema.design.features if feature.bounds is not None}


def require_readable(options: ColumnOptions) -> None:
    """Refuse the settings for which a table cannot be read row by row, or which this reading does not carry out."""
    for name in ("time", "entry", "competing", "weights", "propensity", "impute", "cohort", "may_lack"):
        if getattr(options, name):
            raise InputError(f"⟦epsilon⟧ cannot be combined with ⟦{name}⟧.")
    if options.scaling == "none":
        raise InputError("⟦epsilon⟧ scales each number by its bounds, so it cannot be combined with ⟦scaling=none⟧.")
    formulas = options.formulas()
    if formulas.all_random() or formulas.has_strata:
        raise InputError("⟦epsilon⟧ cannot be combined with a random term or strata() in ⟦formula⟧.")


def _require_columns(options: ColumnOptions, column_names: Sequence[str]) -> None:
    """Refuse the settings that name a column which the sites do not offer. One that is dropped need not be there."""
    if options.has_outcome and options.label is None:
        raise InputError("No label column was named. Use ⟦label⟧.")
    uses = options.used_columns()
    if options.has_outcome and options.label is not None:
        uses.append(("⟦label⟧", options.label))
    uses += [("⟦bounds⟧", name) for name in parse_bounds(options.bounds)]
    uses += [("the setting that names it", name) for name in options.named_columns()]
    known = {*map(column_key, [*column_names, *options.drop, options.group or "", options.site_column or ""])}
    problems: dict[str, str] = {}
    for setting, name in uses:
        if column_key(name) not in known:
            problem = f"The sites offer no column {quoted(name)}. Correct {setting}.{nearest(name, column_names)}"
            problems.setdefault(column_key(name), problem)
    if problems:
        raise InputError("\n".join(problems.values()))


def _require_bounds_and_levels(options: ColumnOptions, variables: dict[str, Variable]) -> None:
    numbers: list[str] = []
    categories: list[str] = []
    either: list[str] = []
    must_be_numbers = [*options.numeric, *options.roles().values()]
    if options.has_outcome and not options.has_classes:
        must_be_numbers.append(options.label or "")
    for variable in variables.values():
        for column in variable.source.columns():
            if variable.categorical:
                categories.append(column)
            elif variable.source.op != "column" or column_key(column) in map(column_key, must_be_numbers):
                numbers.append(column)
            else:
                either.append(column)
    for column in [*numbers, *must_be_numbers]:
        if options.is_categorical(column):
            raise InputError(f"{quoted(column)} must be a number here, so it cannot be ⟦categorical⟧ or have ⟦levels⟧.")

    numbers = _each_once(name for name in numbers if options.bounds_of(name) is None)
    categories = _each_once(name for name in categories if not options.levels_of(name))
    settled = set(map(column_key, [*numbers, *categories]))
    either = [name for name in either if options.bounds_of(name) is None and column_key(name) not in settled]
    lines = []
    if options.has_classes and not (options.positive or options.levels_of(options.label or "")):
        label = printable(options.label or "")
        lines.append(
            f"{label}: ⟦levels={label}=V,V⟧ or ⟦positive=V⟧; for a number, ⟦family=gaussian⟧ and "
            f"⟦bounds={label}=LOW:HIGH⟧"
        )
    lines += [f"{name}: ⟦bounds={name}=LOW:HIGH⟧" for name in map(printable, numbers)]
    lines += [f"{name}: ⟦levels={name}=V,V⟧" for name in map(printable, categories)]
    lines += [f"{name}: ⟦bounds={name}=LOW:HIGH⟧ or ⟦levels={name}=V,V⟧" for name in map(printable, either)]
    if lines:
        raise InputError(_on_lacking(lines, options))


def _on_lacking(lines: list[str], options: ColumnOptions) -> str:
    opening = (
        "Under ⟦epsilon⟧ nothing is learnt from the rows without noise, so the study must state the bounds of each "
        f"number and the levels of each category. They are lacking for {counted(len(lines), 'column')}:"
    )
    closing = "Take them from a codebook or from what is plausible, and not from the rows."
    if options.formula is None or options.formulas().has_dot:
        closing += " Leave out a column that you do not need with ⟦drop⟧."
    return "\n".join([opening, *(f"  {line}" for line in lines), closing])


def _each_once(names: Iterable[str]) -> list[str]:
    return list({column_key(name): name for name in names}.values())


def public_feature(name: str, variable: Variable, options: ColumnOptions) -> Feature:
    """Return a variable's feature. Its columns must have their bounds or levels."""
    source = None if name == variable.source.value else variable.source
    if variable.categorical:
        keeps_gaps = not options.complete_cases
        levels = options.levels_of(variable.source.columns()[0])
        return Feature(name=name, levels=levels, other_level=keeps_gaps, missing_level=keeps_gaps, source=source)
    bounds = _bounds_of_a_number(name, variable, options)
    return Feature(
        name=name,
        mean=bounds.centre,
        scale=bounds.half_width,
        bounds=(bounds.low, bounds.high),
        source=source,
        had_gaps=not options.complete_cases,
    )


def _bounds_of_a_number(name: str, variable: Variable, options: ColumnOptions) -> Bounds:
    stated = {column: options.bounds_of(column) or Bounds(0.0, 0.0) for column in variable.source.columns()}
    within = ", ".join(f"{printable(column)}={bounds}" for column, bounds in stated.items())
    try:
        bounds = interval_of(variable.source, stated.__getitem__)
    except Unbounded as fault:
        raise InputError(
            f"Within ⟦bounds⟧ ({within}), the term {quoted(name)} {fault}. Narrow the bounds, or change the term."
        ) from None
    if not bounds.are_apart:
        raise InputError(f"Within ⟦bounds⟧ ({within}), the term {quoted(name)} is constant. Leave it out.")
    return bounds


def _outcome(options: ColumnOptions, column_names: Sequence[str]) -> Outcome:
    name = outcome_name(options)
    if not options.has_outcome:
        return Numbers(kind="none", column=name)
    name = next((column for column in column_names if column_key(column) == column_key(name)), name)
    if not options.has_classes:
        kind = family_named(options.family).outcome_kind
        assert kind == "measurement" or kind == "count"
        return Numbers(kind=kind, column=name)
    if options.bounds_of(name) is not None:
        raise InputError(f"⟦bounds⟧ makes a number of the label {quoted(name)}, so it needs ⟦family=gaussian⟧.")
    classes = MERGED_CLASSES if options.positive else options.levels_of(name)
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise InputError(f"⟦levels⟧ must give the label {quoted(name)} from 2 to {MAX_CLASSES} classes.")
    return Classes(column=name, names=classes, as_text=False)


def _check_roles(schema: Schema) -> None:
    """Refuse bounds that an exposure or a count cannot have, and an event that is none of the label's levels."""
    options = schema.options
    exposure = options.bounds_of(options.exposure or "")
    if exposure is not None and exposure.low <= 0:
        raise InputError(f"The exposure {quoted(options.exposure or '')} needs a lower bound above 0 in ⟦bounds⟧.")
    if schema.outcome.kind == "count" and bounds_by_column(schema)[schema.outcome.column].low < 0:
        raise InputError(f"The count {quoted(schema.outcome.column)} needs a lower bound of 0 or more in ⟦bounds⟧.")
    key = options.level_key(options.label or "")
    levels = set(map(key, options.levels_of(options.label or "")))
    for value in (*options.positive, *options.negative):
        if levels and key(value.strip()) not in levels:
            raise InputError(f"{quoted(value)} is none of the label's ⟦levels⟧, so no row could have it.")


def _even_knots(spline: Factor, design: Design) -> tuple[float, ...]:
    """Return the knots that the usual quantiles would give, if the values were spread evenly between the bounds."""
    low, high = design.feature(spline.feature).bounds or (0.0, 1.0)
    return tuple((low + (high - low) * knot_quantiles(spline.df)).tolist())
