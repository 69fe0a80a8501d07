"""Whether a study can go on with a column that some sites lack. The *holders* are the sites that have values of it."""

from collections.abc import Mapping
from itertools import combinations

from dsml_flower.support.notices import IMPUTED_AT_A_SITE, Notice
from dsml_flower.support.text import nearest, quoted, sites_named
from dsml_flower.tables.agreement.result import Agreement
from dsml_flower.tables.agreement.summary import ColumnSummary, Summary
from dsml_flower.tables.lacking import near_name
from dsml_flower.tables.names import column_key
from dsml_flower.tables.options import ColumnOptions

# One site cannot show how far a column differs between sites, and a total of its values would be that site's own.
FEWEST_HOLDERS = 2

AT_NO_SITE = "at-no-site"  # The code of the problem that no file has a column, whichever rows are chosen.

BySite = Mapping[str, ColumnSummary]


def check_lacking_columns(
    by_key: Mapping[str, BySite], summaries: Mapping[str, Summary], options: ColumnOptions, result: Agreement
) -> None:
    """Add the problems and the warnings about columns that some of the sites lack."""
    if not options.allows_lacking_columns:
        return
    nowhere = [name for name in options.may_be_lacking() if _is_in_no_file(name, summaries)]
    known = [key for key in by_key if key not in map(column_key, nowhere)]
    for name in nowhere:
        setting = next(setting for setting, used in options.used_columns() if column_key(used) == column_key(name))
        hint = nearest(column_key(name), known)
        result.add_problem(f"There is no column {quoted(name)} at any site. Correct {setting}.{hint}", code=AT_NO_SITE)

    computed = {column_key(name) for name, variable in options.variables().items() if name != variable.source.value}
    holders_by_name = {}
    for key in known:
        holders = [site for site, column in by_key[key].items() if column.kind != "empty"]
        if key not in computed and 0 < len(holders) < len(summaries):
            holders_by_name[next(iter(by_key[key].values())).name] = holders
    if _refuse_two_names(holders_by_name, options, result):
        return
    for name, holders in holders_by_name.items():
        lacking = [site for site in summaries if site not in holders]
        if options.impute is not None:
            _judge_holders(name, holders, lacking, result)
            continue
        by_name = [site for site in lacking if site not in by_key[column_key(name)] or _lacks(summaries[site], name)]
        if by_name:
            text = f"Column {quoted(name)} is not at {sites_named(by_name)}, whose rows count as missing it."
            result.warnings.append(Notice.about(by_name, text))


def _lacks(summary: Summary, name: str) -> bool:
    """Whether a site's file has no column of this name, though the study names it."""
    return column_key(name) in map(column_key, summary.origin.absent_columns)


def _is_in_no_file(name: str, summaries: Mapping[str, Summary]) -> bool:
    return all(_lacks(summary, name) for summary in summaries.values())


def _refuse_two_names(holders_by_name: Mapping[str, list[str]], options: ColumnOptions, result: Agreement) -> bool:
    """Refuse each pair of columns that no site has both of, if they may be one or are to be imputed from each other."""
    is_refused = False
    for (name, holders), (other, other_holders) in combinations(holders_by_name.items(), 2):
        if set(holders) & set(other_holders):
            continue
        is_misspelt = near_name(name, [other]) is not None
        if not is_misspelt and options.impute is None:
            continue
        why = "Their names are nearly the same." if is_misspelt else "No site has both, so neither can be imputed."
        result.add_problem(
            f"Column {quoted(name)} is only at {sites_named(holders)}, and {quoted(other)} only at "
            f"{sites_named(other_holders)}. {why} If they are one column, give it one name everywhere; if not, leave "
            "one out (⟦drop⟧, ⟦formula⟧)."
        )
        is_refused = True
    return is_refused


def _judge_holders(name: str, holders: list[str], lacking: list[str], result: Agreement) -> None:
    if len(holders) < FEWEST_HOLDERS:
        result.add_problem(
            f"Column {quoted(name)} has values only at {sites_named(holders)}. To impute it at a site that lacks it, "
            f"{FEWEST_HOLDERS} sites or more must have it. Leave it out (⟦drop⟧, ⟦formula⟧), or give it one name "
            "everywhere."
        )
        return
    text = (
        f"Column {quoted(name)} is wholly missing at {sites_named(lacking)}. It is imputed there as if it related to "
        "the other columns as it does at the other sites."
    )
    result.notes.append(Notice.about(lacking, text, code=IMPUTED_AT_A_SITE, columns=(name,)))
