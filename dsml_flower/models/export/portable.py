"""A model as another program needs it: one baseline, and for each raw column all that is done to its cells."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from dsml_flower.models.applying import baselines_of, note_without_site, sites_with_recodes
from dsml_flower.models.predictors import Predictor
from dsml_flower.support.errors import InputError
from dsml_flower.support.lazy import cached_property
from dsml_flower.support.text import listed, nearest, printable, quoted
from dsml_flower.tables.missing_spellings import USUAL_MISSING
from dsml_flower.tables.names import column_key, level_key, site_among
from dsml_flower.tables.new_rows import keeping_levels
from dsml_flower.tables.private.settings import Bounds
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.typing import numbers
from dsml_flower.tables.typing.recodes import parse_recodes, recode_key


@dataclass(frozen=True, eq=False)
class RawColumn:
    """A column of the user's table, and how its cells are read."""

    name: str
    as_text: bool  # It holds categories, or a recode makes a number of some text.
    distinct: bool  # Letter case and a final dot count.
    recodes: list[dict[str, str]]  # Steps, each of which is applied all at once. An empty text is an empty cell.
    missing: frozenset[str]
    bounds: Bounds | None = None  # A private model clips its numbers to these.

    def read(self, cell: str) -> str | None:
        """Return a cell after its recodes, or None if it is then missing."""
        for new_by_key in self._recodes_by_key:
            cell = new_by_key.get(self._recode_key(cell), cell)
        return None if level_key(cell) in self._missing_keys else cell

    def _recode_key(self, cell: str) -> str:
        return cell if self.distinct else recode_key(cell)

    @cached_property
    def _recodes_by_key(self) -> list[dict[str, str]]:
        return [{self._recode_key(old): new for old, new in step.items()} for step in self.recodes]

    @cached_property
    def _missing_keys(self) -> set[str]:
        return set(map(level_key, self.missing))

    def named_cells(self) -> list[str]:
        """Return the cells that the study's settings recode or declare missing."""
        recoded = {old for step in self.recodes for old in step}
        return sorted(recoded | (self.missing - USUAL_MISSING))

    def replaced_numbers(self) -> dict[float, float]:
        """Return what each named number becomes. NaN stands for an empty cell."""
        cells = [cell for cell in self.named_cells() if not cell or numbers.is_number(cell)]
        return {as_number(cell): as_number(self.read(cell)) for cell in cells}

    def missing_numbers(self) -> list[float]:
        """Return the numbers that stand for a missing value."""
        return numbers_among(sorted(self.missing))


def numbers_among(cells: Iterable[str]) -> list[float]:
    return [as_number(cell) for cell in cells if numbers.is_number(cell)]


def as_number(cell: str | None) -> float:
    """Return a cell's number, written with either decimal mark, or NaN if it holds none."""
    if not cell:
        return float("nan")
    decimal_mark = "," if "," in cell else "."
    number = numbers.parse(cell, decimal_mark)
    return float("nan") if number is None else number


class Portable(NamedTuple):
    """A model that is ready for export, and what its user should know."""

    schema: Schema
    predictor: Predictor
    columns: dict[str, RawColumn]  # By their keys, in the order of `Model.columns`.
    warnings: list[str]
    notes: list[str]


def portable(schema: Schema, predictor: Predictor, site: str | None) -> Portable:
    """Fix the model to the baseline and the recodes of `site`, or of the site whose own copy it is."""
    schema = schema.for_prediction()
    if not schema.design.width:
        raise InputError("The model has no predictor, and so no input for an exported model to take.")
    options = schema.options
    baselines = baselines_of(predictor)
    recoded = sites_with_recodes(options)
    known_sites = list(dict.fromkeys([*baselines, *recoded]))
    chosen_site = options.site
    if site is not None:
        chosen_site = site_among(site, known_sites) or site
        predictor = predictor.at_site(chosen_site)

    notes = []
    if baselines and site is None:
        notes.append(note_without_site(predictor))
    if recoded and not chosen_site:
        notes.append(f"The recodes of {listed(recoded)} are left out. For such a site's files, use ⟦site⟧.")
    if site is not None and chosen_site not in known_sites:
        notes.append("⟦site⟧ had no effect: the model has one baseline.")
    if options.where:
        notes.append(f"The model was fitted to the rows where {printable(options.where)}. It predicts any row.")
    if options.times:
        notes.append("The export gives hazard ratios, and no risks at a time. Those need the model.npz.")
    warnings = _warnings(predictor, chosen_site) + _misspelt_site_warnings(site, known_sites)
    return Portable(schema, predictor, _raw_columns(schema, chosen_site), warnings, notes)


def _warnings(predictor: Predictor, site: str | None) -> list[str]:
    warnings = []
    if predictor.holds_rows:
        warnings.append(
            "The model holds training rows, as support vectors, and so does what is exported. Share it only as you "
            "would those rows. ⟦strategy=landmark-svm⟧ and ⟦row_free=True⟧ hold none."
        )
    if predictor.plain.guessed_site is not None:
        warnings.append(f"Site {quoted(site or '')} lacked an outcome in training, so its baseline rests on a guess.")
    return warnings


def _misspelt_site_warnings(site: str | None, known_sites: list[str]) -> list[str]:
    if site is None or site_among(site, known_sites):
        return []
    suggestion = nearest(site, known_sites)
    return [f"The model has no recodes for {quoted(site)}.{suggestion}"] if suggestion else []


def _raw_columns(schema: Schema, site: str | None) -> dict[str, RawColumn]:
    """Return how each column that the model needs is read at this site, by the column's key."""
    design = schema.design
    options = keeping_levels(schema)
    categories = {column_key(feature.columns[0]) for feature in design.features if feature.levels is not None}
    columns = {}
    for name in design.order or design.columns:
        steps = [_recodes_of(name, entries, site) for entries in (options.site_recode, options.recode)]
        column = RawColumn(
            name=name,
            as_text=False,
            distinct=options.lists("distinct_levels", name),
            recodes=[step for step in steps if step],
            missing=options.missing_in(name),
            bounds=options.bounds_of(name),
        )
        key = column_key(name)
        columns[key] = replace(column, as_text=key in categories or _gives_text_a_value(column))
    return columns


def _recodes_of(column: str, entries: tuple[str, ...], site: str | None) -> dict[str, str]:
    """Return those of these recodes that hold for one column at one site. The site's own have the last word."""
    for_all = {}
    for_site = {}
    for recode in parse_recodes(entries):
        if column_key(recode.column) != column_key(column):
            continue
        if recode.site is None:
            for_all[recode.old] = recode.new
        elif site and site_among(recode.site, [site]):
            for_site[recode.old] = recode.new
    return for_all | for_site


def _gives_text_a_value(column: RawColumn) -> bool:
    """Return whether a recode turns some text that is no number into a cell that is not missing."""
    words = [cell for cell in column.named_cells() if cell and not numbers.is_number(cell)]
    return any(column.read(word) for word in words)
