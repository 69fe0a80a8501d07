"""A request, in words that a data protection officer can judge in a minute."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from dsml_flower.families import family_named, family_names
from dsml_flower.site.approvals.approval import Approval
from dsml_flower.site.approvals.earlier_studies import NearStudy
from dsml_flower.site.approvals.private_words import doubts_in_words, learnt_despite_noise
from dsml_flower.site.approvals.reply_names import without_our_module
from dsml_flower.site.approvals.request_phrases import (
    AFTER_A_NEAR_STUDY,
    OWN_RESULT_WORDS,
    ever_approved,
    outcome_in_words,
    own_results_in_words,
    quoted_in_full,
    settings_in_words,
    what_a_yes_covers,
)
from dsml_flower.site.approvals.scope import Scope
from dsml_flower.support.text import counted, listed, printable, quoted, quoted_phrase, sites_named
from dsml_flower.tables.names import column_key

_VALIDATION = {
    "Evaluation": OWN_RESULT_WORDS["OwnFigures"],
    "ScoreTotals": "whether the shared model beats one of its own",
    "Tried": "whether the model gives one class to nearly all its patients",
}
_BY_TIME = "TimeTallies"  # the reply with which every survival model begins
_BY_CELL = "CellSums"  # the reply that fits an additive model
_OUTCOMES_BY_CELL = "outcomes of small groups of patients, by each column and each two columns"
_MAX_COLUMNS = 20
_MAX_CHARACTERS = 200  # of what an earlier study was
_MAX_COHORTS = 3
_NEAR = "NEAR: usually a no"
_REFUSED = "would be refused"
_WHOLE_ROWS = "WHOLE ROWS"
_OWN_FIGURES = "your own figures"
_MAY_BE_NEAR = "may be near"
_MAY_BE_REFUSED = "may be refused"
_SPENDS = "spends budget"
NOTES_BY_WEIGHT = (_NEAR, _REFUSED, _WHOLE_ROWS, _OWN_FIGURES, _MAY_BE_NEAR, _MAY_BE_REFUSED, _SPENDS, "")


@dataclass(frozen=True, kw_only=True)
class Assessment:
    """What a rehearsal on the site's own table finds. It may quote cells, and stays at the site."""

    patients: int | None = None  # None if the table could not be read for the study
    fewer_than: int | None = None  # all that is told of that number, if it is a small one
    near: tuple[NearStudy, ...] = ()  # those of a near request, or else those that it is near by this site's rows
    near_runs: tuple[str, ...] = ()  # of all that its rehearsal came near
    near_in_plan: tuple[str, ...] = ()  # the names of those among them that are analyses of its own plan
    unmatched: bool = False  # the patients of a new export cannot be matched to those that the site remembers
    problems: tuple[str, ...] = ()  # for which the site would refuse it, whatever the others hold
    doubt: str = ""  # why the site's own rows do not suffice, if only the total can decide
    warnings: tuple[str, ...] = ()
    lacking: tuple[str, ...] = ()  # the columns that the table lacks, and for which the rehearsal made values up


def in_brief(request: Approval, assessment: Assessment, others: Sequence[Approval]) -> dict[str, str]:
    """Return the summary that an operator decides on, by heading. `others` are the site's other requests."""
    scope = request.scope
    if assessment.patients is None:
        patients = "Not known, since your table cannot be read for this study."
    else:
        patients = f"It uses {counted(assessment.patients, 'patient')} of yours."
    return {
        "Your patients": patients,
        **(doubts_in_words(assessment.warnings) if request.is_private else nearness_in_words(request, assessment)),
        "Your site alone": learnt_alone(request, assessment),
        "Reasons for a no": "\n".join(objections(request, assessment))
        or "None. On your patients, your rules allow it.",
        "Purpose": purpose_in_words(request),
        "Study": "; ".join([title_of(request), *settings_in_words(scope.rows)]) + ".",
        "Columns": f"{listed(scope.columns, _MAX_COLUMNS) or 'none'}, of the table {quoted(scope.table or 'data')}",
        "Sites": sites_in_words(request, others),
        "A yes covers": " ".join([f"{what_a_yes_covers(request)}.", *_also_covered(request)]),
    }


def purpose_in_words(request: Approval) -> str:
    purpose = quoted_phrase(request.scope.purpose, 500)
    return f"{purpose}, asked by {quoted(request.proposal.asker)} on {request.history[0].time[:10]}"


def what_to_note(request: Approval, assessment: Assessment) -> str:
    """The weightiest point, in a few words, for a list of requests."""
    scope = request.scope
    if request.is_near:
        return _NEAR
    if assessment.problems:
        return _REFUSED
    if request.is_private:
        return _SPENDS
    if "rows" in scope.in_the_clear:
        return _WHOLE_ROWS
    if scope.own_results or not scope.masked or len(scope.fellows) == 2:
        return _OWN_FIGURES
    if assessment.near or assessment.near_in_plan or assessment.unmatched:
        return _MAY_BE_NEAR
    return _MAY_BE_REFUSED if assessment.doubt or assessment.lacking else ""


def nearness_in_words(request: Approval, assessment: Assessment) -> dict[str, str]:
    """Return the headings on the earlier studies that the request comes near."""
    if assessment.near:
        nearest, *others = assessment.near
        study = nearest.study
        opening = "It comes NEAR" if request.is_near else "Among your patients, it is within a few of"
        words = f"{opening} cohort {study.id} of {study.time[:10]}: {quoted_phrase(study.about, _MAX_CHARACTERS)}."
        if others:
            words += f" Also {_cohorts(others)}."
        return {"Earlier studies": words, "What differs": " ".join(_differences(request, nearest))}
    if request.is_near:
        words = "It comes NEAR an earlier study, as another site found. The coordinator can tell you which."
    elif assessment.unmatched:
        words = "NOT KNOWN: the patients of your new export cannot be matched to those of earlier studies."
    elif assessment.patients is None:
        words = "Not known."
    else:
        words = "Among your patients, it comes near none."
    return {"Earlier studies": words}


def _cohorts(studies: Sequence[NearStudy]) -> str:
    names = ", ".join(f"cohort {near.study.id}" for near in studies[:_MAX_COHORTS])
    return names if len(studies) <= _MAX_COHORTS else f"{names} and {len(studies) - _MAX_COHORTS} more"


def _differences(request: Approval, earlier: NearStudy) -> Iterator[str]:
    """Yield sentences on how the request's choice of patients differs from the earlier study's."""
    scope = request.scope
    new: list[str] = []
    dropped: list[str] = []
    if earlier.scope is not None:
        new += _beyond(scope, earlier.scope)
        dropped += _beyond(earlier.scope, scope)
    new_columns = [name for name in scope.columns if column_key(name) not in earlier.columns]
    if new_columns:
        new.append(_columns_named(new_columns))
    keys = set(map(column_key, scope.columns))
    dropped_columns = [key for key in earlier.columns if key not in keys]
    # Without a column, the rows that lack its value come back.
    if scope.rows.get("complete_cases") and dropped_columns:
        dropped.append(_columns_named(dropped_columns))
    if earlier.scope is not None and not (new or dropped):
        yield "No setting that chooses patients. A site's table may have changed."
    if new:
        yield f"New: {'; '.join(new)}."
    if dropped:
        yield f"No longer: {'; '.join(dropped)}."

    if earlier.rows_added is None:
        yield "Your rows cannot be compared."
    elif earlier.rows_apart == 0:
        yield "It has the same rows of yours, so the few may be at another site."
    else:
        yield f"Of your rows, it adds {earlier.rows_added:,} and leaves out {earlier.rows_left_out:,}."


def _columns_named(columns: Sequence[str]) -> str:
    return f"{'the column' if len(columns) == 1 else 'the columns'} {listed(columns, 4)}"


def _beyond(scope: Scope, other: Scope) -> Iterator[str]:
    """The choices of rows and the sites that only the first has."""
    yield from settings_in_words({name: value for name, value in scope.rows.items() if other.rows.get(name) != value})
    other_sites = {fellow.name for fellow in other.fellows}
    sites = [fellow.name for fellow in scope.fellows if fellow.name not in other_sites]
    if sites:
        yield sites_named(sites)


def learnt_alone(request: Approval, assessment: Assessment) -> str:
    """Say what the coordinator would learn about this site by itself."""
    scope = request.scope
    if request.is_private:
        return learnt_despite_noise(scope)
    size = "its size"
    if assessment.fewer_than is not None:
        size = f"that it adds fewer than {assessment.fewer_than} patients, but not how many or whether any"
    learnt = [size, "the names of its columns and categories"]
    replies = list(map(without_our_module, request.proposal.replies))
    if not scope.masked:
        learnt.append("its own counts, averages and sums")
    if not scope.masked and _BY_TIME in replies:
        learnt.append("its own events between round times")
    if not scope.masked and _BY_CELL in replies:
        learnt.append(f"its own {_OUTCOMES_BY_CELL}")
    if "means" in scope.in_the_clear:
        learnt.append("averages of small groups of its patients")
    if "rows" in scope.in_the_clear:
        learnt.append("WHOLE ROWS")
    results = own_results_in_words(request)
    results += [_VALIDATION[reply] for reply in replies if reply in _VALIDATION]
    if results and assessment.fewer_than is not None:
        results[0] = f"and, only once it has enough patients, {results[0]}"
    learnt += results
    sentence = f"The coordinator learns {'; '.join(dict.fromkeys(learnt))}."
    return f"{sentence} {_about_the_totals(scope, replies)}" if scope.masked else sentence


def _about_the_totals(scope: Scope, replies: Sequence[str]) -> str:
    words = f"All other figures leave only as totals over {counted(len(scope.fellows), 'site')}."
    if _BY_TIME in replies:
        words += " Those include the events between round times, but no patient's time."
    if _BY_CELL in replies:
        words += f" They give the {_OUTCOMES_BY_CELL}."
    return words


def objections(request: Approval, assessment: Assessment) -> Iterator[str]:
    """Yield each reason that the operator could have to say no."""
    if request.is_near:
        yield (
            "The usual answer is NO. From the results together, the analyst could work out the values of a few "
            "patients, here or at another site."
        )
    elif assessment.near or assessment.near_in_plan:
        yield (
            "It could single out a few of your patients. Unless the other sites' patients hide them, it is stopped "
            "even after this yes, and you are asked again."
        )
    if assessment.unmatched:
        yield "Your site would not notice if it singled out a few patients of an earlier study."
    if assessment.problems:
        more = f" (and {len(assessment.problems) - 1} more)" if len(assessment.problems) > 1 else ""
        yield f"Your site would refuse it: {_cause_in(assessment.problems[0])}{more}"
    elif assessment.doubt:
        yield (
            "It may be refused even after a yes. That depends on the other sites, since on your patients alone it "
            f"would stop: {_cause_in(assessment.doubt)}"
        )
    if assessment.lacking and not assessment.problems:
        yield (
            f"Your table has no values of {listed(assessment.lacking)}. Unless other sites have, it cannot run even "
            "after a yes. If the name looks misspelt, say no and tell the analyst."
        )
    if not request.is_private:  # Alone, or with one other, a site adds all the noise itself.
        yield from _objections_to_exact_figures(request.scope)


def _objections_to_exact_figures(scope: Scope) -> Iterator[str]:
    if "rows" in scope.in_the_clear:
        yield "Whole rows of your patients leave, and the model holds them."
    if not scope.masked:
        yield "Your figures are not hidden in a total with other sites'."
    elif len(scope.fellows) == 2:
        yield "With two sites, the other can work out your figures from a total."


def _cause_in(refusal: str) -> str:
    """Return whichever of a refusal's first two sentences names a column or term, or else its first.

    The rest is advice to the analyst.
    """
    sentences = refusal.splitlines()[0].split(". ")
    cause = next((sentence for sentence in sentences[:2] if re.search(r"(^| )'", sentence)), sentences[0])
    return printable(cause.removesuffix(".")) + "."


def _kind_of_regression(family: object) -> str:
    """A request is listed even if this site does not know its family, in which case it cannot be run."""
    name = None if family is None else str(family)
    if name is not None and name not in family_names():
        return quoted(name)
    return family_named(name).short_name


def title_of(request: Approval) -> str:
    """Name a study in a line: its kind, its outcome and any formula."""
    settings = request.proposal.settings
    strategy = str(settings.get("strategy"))
    if "describing" in request.scope.rows:
        study = "A table that describes the patients"
        if "by" in settings:
            study += f", by {quoted(str(settings['by']))}"
        return study
    if strategy == "evaluate":
        study = "A test of a model" if request.model_of else "A test of a saved model"
    elif strategy == "newton" and request.name and "family" not in settings:
        study = "A regression"  # A plan's approval holds for a linear one too, if the label is a measurement.
    elif strategy == "newton":
        study = f"A {_kind_of_regression(settings.get('family'))} regression"
    else:
        study = f"A prediction model ({quoted(strategy)})"
    study += f" of {outcome_in_words(request.scope.rows)}"
    if "formula" in settings:
        study += f", as {quoted_in_full([str(settings['formula'])])}"
    return study


def sites_in_words(request: Approval, others: Sequence[Approval]) -> str:
    fellows = request.scope.fellows
    known = {fellow for other in ever_approved(request, others) for fellow in other.scope.fellows}
    names = listed((fellow.name for fellow in fellows), 10)
    return names if known.issuperset(fellows) else f"{names}. Some are new to you: check their keys in the details."


def _also_covered(request: Approval) -> Iterator[str]:
    own_results = own_results_in_words(request)
    if own_results:
        yield f"That includes, of your site alone, {'; '.join(own_results)}."
    if request.is_near:
        yield AFTER_A_NEAR_STUDY
