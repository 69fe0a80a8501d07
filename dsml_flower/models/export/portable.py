"""A model as another program needs it: one baseline, and for each raw column all that is done to its cells."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from dsml_flower.models.applying import MEDIAN, baselines_of
from dsml_flower.models.predictors import Linear, Predictor
from dsml_flower.support.text import listed, nearest, printable, quoted
from dsml_flower.tables.names import column_key, level_key, site_among
from dsml_flower.tables.options import USUAL_MISSING
from dsml_flower.tables.reading import keeping_levels
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.typing import numbers
from dsml_flower.tables.typing.recodes import parse_recodes, recode_key, sites_in


class RawColumn(NamedTuple):
    name: str
    as_text: bool  # it holds categories, or a recode makes a number of some text
    distinct: bool  # letter case and a final dot count
    recodes: list[dict[str, str]]  # each step applies at once; an empty text is an empty cell
    missing: frozenset[str]

    def read(self, cell: str) -> str | None:
        """What a cell that is spelled so comes to. None is missing."""
        key = str if self.distinct else recode_key
        for step in self.recodes:
            cell = {key(old): new for old, new in step.items()}.get(key(cell), cell)
        return None if level_key(cell) in map(level_key, self.missing) else cell

    def named_cells(self) -> list[str]:
        """Those that the study's settings name."""
        return sorted({*(old for step in self.recodes for old in step), *(self.missing - USUAL_MISSING)})

    def replaced_numbers(self) -> dict[float, float]:
        """NaN is an empty cell."""
        cells = [cell for cell in self.named_cells() if not cell or numbers.is_number(cell)]
        return {as_number(cell): as_number(self.read(cell)) for cell in cells}

    def missing_numbers(self) -> list[float]:
        return numbers_among(sorted(self.missing))


def numbers_among(cells: Iterable[str]) -> list[float]:
    return [as_number(cell) for cell in cells if numbers.is_number(cell)]


def as_number(cell: str | None) -> float:
    number = numbers.parse(cell, "," if "," in cell else ".") if cell else None
    return float("nan") if number is None else number


class Portable(NamedTuple):
    schema: Schema
    predictor: Predictor
    columns: dict[str, RawColumn]  # by their keys, in the order of `Model.columns`
    warnings: list[str]
    notes: list[str]


def portable(schema: Schema, predictor: Predictor, site: str | None) -> Portable:
    schema, baselines = schema.for_prediction(), baselines_of(predictor)
    options = schema.options
    recoded = [name for name in sites_in(options.recode) if name != "test"]
    known = list(dict.fromkeys([*baselines, *recoded]))
    meant = nearest(site, known) if site is not None and not site_among(site, known) else ""
    own = options.site if site is None else site_among(site, known) or site
    predictor = predictor.at_site(site and own)
    guessed = isinstance(plain := predictor.plain, Linear) and plain.guessed and not plain.site_intercepts
    warnings = {
        "The model holds training rows, as support vectors, and so does what is exported. Share it only as you would "
        "those rows. ⟦strategy=landmark-svm⟧ and ⟦row_free=True⟧ hold none.": predictor.holds_rows,
        f"Site {quoted(own or '')} lacked an outcome in training, so its baseline rests on a guess.": guessed,
        f"The model has no recodes for {quoted(site or '')}.{meant}": meant,
    }
    notes = {
        MEDIAN: baselines and site is None,
        f"The recodes of {listed(recoded)} are left out. For such a site's files, use ⟦site⟧.": recoded and not own,
        "⟦site⟧ had no effect: the model has one baseline.": site is not None and own not in known,
        f"The model was fitted to the rows where {printable(options.where or '')}. It predicts any row.": options.where,
    }
    columns = {column_key(one.name): one for one in _raw_columns(schema, own)}
    told = ([text for text, applies in kind.items() if applies] for kind in (warnings, notes))
    return Portable(schema, predictor, columns, *told)


def _raw_columns(schema: Schema, site: str | None) -> Iterator[RawColumn]:
    design, options = schema.design, keeping_levels(schema)
    categories = {column_key(one.columns[0]) for one in design.features if one.levels is not None}
    for name in design.order or design.columns:
        steps = []
        for entries in (options.site_recode, options.recode):
            own = [one for one in parse_recodes(entries) if column_key(one.column) == column_key(name)]
            own = [one for one in own if one.site is None or (site and site_among(one.site, [site]))]
            if own:  # a site's own has the last word
                steps.append({one.old: one.new for one in sorted(own, key=lambda one: one.site is not None)})
        column = RawColumn(name, False, options.lists("distinct_levels", name), steps, options.missing_in(name))
        worded = any(cell and not numbers.is_number(cell) and column.read(cell) for cell in column.named_cells())
        yield column._replace(as_text=worded or column_key(name) in categories)
