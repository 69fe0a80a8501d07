"""In a random term and in strata(), `site` is the site. A file may have a column of that name for something else."""

from dsml_flower.support.errors import InputError
from dsml_flower.support.text import quoted
from dsml_flower.tables.formula.grouping_terms import SITE
from dsml_flower.tables.names import column_key
from dsml_flower.tables.read.sheet import Sheet


def require_plain_meaning_of_site(sheet: Sheet) -> None:
    """Refuse the word if the file has a column of that name, such as a tumour's site, that the user may have meant."""
    options = sheet.options
    score = options.formulas().score
    is_in_the_score = score is not None and score.has_site
    if not options.formulas().says_site or not (options.has_terms or is_in_the_score) or options.applies_saved_model:
        return
    cells = sheet.cells.get(column_key(SITE))
    if cells is None or cells is sheet.site_cells or options.lists("drop", SITE) or len(cells.spellings) < 2:
        return
    if column_key(SITE) in map(column_key, options.formulas().columns()):
        return  # The formula uses the column as a variable too, and so tells the two apart.
    setting = "⟦propensity⟧" if is_in_the_score else "⟦formula⟧"
    raise InputError(
        f"in {setting}, site is the site that holds the table, and yet the column {quoted(cells.name)} has several "
        "values. If the column is meant, write `site` in backticks, or split one file by it with ⟦site_column=site⟧. "
        "If not, use ⟦drop=site⟧."
    )
