"""A plan's analyses as a request names them, among them the evaluation of a model that is not fitted yet."""

from collections.abc import Collection
from typing import Any

from dsml_flower.analyses.plan.entries import Entry
from dsml_flower.analyses.validate.analysis import Evaluating
from dsml_flower.engines.consortium.drafting import Drafter
from dsml_flower.engines.consortium.petition import Item
from dsml_flower.engines.consortium.register import Register
from dsml_flower.engines.consortium.study import for_real_sites
from dsml_flower.engines.consortium.tickets import Ticket
from dsml_flower.models.model import load_model
from dsml_flower.study.analysis import Analysis
from dsml_flower.study.settings import Study

# An approval fixes these lists. A model keeps only their entries for its own columns, and may reorder them.
_HOW_CELLS_ARE_READ = ("missing", "not_missing", "recode", "levels", "merge_levels", "distinct_levels")


class _BeforeItsFit(Evaluating):
    """Its request has no digest, so a site would score no model under it as it stands."""

    def stated_settings(self) -> dict[str, Any]:
        return {"model": "not fitted yet"}


def item_of(entry: Entry, unfinished: Collection[str], register: Register, ticket: Ticket) -> Item:
    """Return an analysis as it is to be proposed, while those with the `unfinished` names have still to run."""
    fit = entry.model_of
    if fit is None:
        analysis = entry.analysis()
    elif fit.name in unfinished:
        analysis = _BeforeItsFit(_with_its_columns(entry.analysis().study), None)
    else:
        analysis = entry.analysis(load_model(entry.study.model or ""))
    drafter = Drafter(as_proposed(entry, analysis), register, ticket)
    return Item(drafter, entry.name, entry.heading, None if fit is None else fit.name)


def as_proposed(entry: Entry, analysis: Analysis) -> Analysis:
    """Return an entry's analysis for real sites. An evaluation reads cells as was said before its model existed."""
    analysis = analysis.with_study(for_real_sites(analysis.study))
    if entry.model_of is None:
        return analysis
    foreseen = entry.analysis().study
    lists = {}
    for name in _HOW_CELLS_ARE_READ:
        lists[name] = tuple(dict.fromkeys([*getattr(foreseen, name), *getattr(analysis.study, name)]))
    return analysis.having(**lists)


def lacks_its_model(item: Item) -> bool:
    return isinstance(item.drafter.analysis, _BeforeItsFit)


def _with_its_columns(study: Study) -> Study:
    """Return the evaluation with the columns that its model will need, if a formula names them all."""
    formulas = study.column_options().formulas()
    if formulas.has_dot:
        return study
    sources = [formulas.variables[factor.feature].source for factor in formulas.factors()]
    return study.having(columns=tuple(dict.fromkeys(name for source in sources for name in source.columns())))
