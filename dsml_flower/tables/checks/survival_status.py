"""Which values of a status column are the event, and which only end the follow-up.

The setting `positive` lists the event's values, `competing` those of competing events, and `negative` the censored
ones. A third status is a further value that none of them explains. A site names a value by sending it in its summary.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from dsml_flower.families import family_named
from dsml_flower.support.errors import InputError
from dsml_flower.support.notices import Notice
from dsml_flower.support.text import listed, printable, quoted, sites_named
from dsml_flower.tables.agreement.summary import Summary
from dsml_flower.tables.names import column_key, folded_key, natural_order, plain_event, without_zero_fraction
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.outcome import CENSORED, COMPETING, EVENT, events_in, status_of
from dsml_flower.tables.table import Column

# A column of such a name may hold 1 for the patients who did not have the event. `cens` is used both ways.
_FLAGS_CENSORING = re.compile(
    r"cnsr|censor|censur|zensi|zensur|alive|vivant|lebend"
    r"|(?:^|_)(?:[a-z]{0,3}cens|cen|cnsrd|living|lost|ltfu|survived|survivors?|survives|surviving)(?:$|_)"
    r"|^(?:is_|has_)?(?:surv|survival|ongoing|still_.*|no_event|[a-z]+_free)$"
)
_MEANS_NO_EVENT = re.compile(r"(?:\d+\W+)?(?:censor(?:ed)?|alive|living|no event|event.?free)", re.IGNORECASE)
_FEWEST_AT_A_SITE = 20  # at a smaller site, every patient may well have had the event


class Doubts(NamedTuple):
    """What the sites' statuses, taken together, give cause to say."""

    problems: list[str]
    warnings: list[Notice]
    none_censored: list[str]  # problems that one more site could settle


def words_of(name: str) -> str:
    """Return a name such as `isCensored`, `OS.CNSR` or `alive5y` as lower-case words between underscores."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", name)
    return "_".join(re.findall(r"[^\W\d_]+|\d+", spaced.casefold()))


def is_settled(name: str, column: Column, options: ColumnOptions) -> bool:
    """Return whether it is beyond doubt which value is the event."""
    if options.positive:
        return True
    is_plain = all(plain_event(level) is not None for level in _not_competing(column, options))
    return is_plain and not _FLAGS_CENSORING.search(words_of(name))


def _not_competing(column: Column, options: ColumnOptions) -> list[str]:
    """Return the column's values, in order, but for those of competing events."""
    return sorted((level for level in column.counts() if status_of(level, options) != COMPETING), key=natural_order)


def as_events(name: str, column: Column, options: ColumnOptions) -> Column:
    """Return a status column as 0 and 1, or as it is if values are listed. Refuse one whose event is in doubt.

    An event is 0 or 1, no or yes, or what the user says. In R 1/2 means alive/dead, and elsewhere often not."""
    if not is_settled(name, column, options):
        raise _unsettled(name, _not_competing(column, options))
    if options.merges_labels:
        return column
    return Column(events_in(column, options), ("0", "1"))


def _unsettled(name: str, values: list[str]) -> InputError:
    """Return the error that says why it is not clear which value is the event."""
    about = f"column {quoted(name)}, the event,"
    holds = f"It holds {listed(values)}."
    if _is_cdisc_flag(name):
        return InputError(
            f"column {quoted(name)} is named as CDISC's flag for censoring, in which 0 is the event. Say which value "
            "is the event: ⟦positive=0⟧, or ⟦positive=1⟧ if this file has it the other way round.",
            holds,
        )
    if all(plain_event(value) is not None for value in values):
        return InputError(
            f"column {quoted(name)} may flag the patients who did not have the event, by its name. Say which value "
            "is the event with ⟦positive⟧, as in ⟦positive=0⟧ if 1 means censored or alive.",
            holds,
        )
    if len(values) > 2:
        return InputError(
            f"{about} has {len(values)} values, where an event has two. List those that are the event in ⟦positive⟧, "
            "any competing events in ⟦competing⟧, and those that count as censored in ⟦negative⟧.",
            holds,
        )
    return InputError(
        f"{about} is not coded 0/1 or no/yes. Name the event's value with ⟦positive⟧; the other then counts as "
        "censored.",
        holds,
    )


def _is_cdisc_flag(name: str) -> bool:
    return "cnsr" in words_of(name)


def values_meaning(status: int, values: Iterable[str], options: ColumnOptions) -> list[str]:
    """Return the values of that status, each in one spelling."""
    key = options.level_key(options.label or "")
    by_key = {key(value): without_zero_fraction(value) for value in values if status_of(value, options) == status}
    return sorted(by_key.values(), key=natural_order)


def are_reasons_for_censoring(options: ColumnOptions) -> bool:
    """Return whether the label is CDISC's flag, whose positive codes are all reasons for censoring."""
    return _is_cdisc_flag(options.label or "") and [folded_key(value.strip()) for value in options.positive] == ["0"]


def leaves_other_values_open(options: ColumnOptions) -> bool:
    """Return whether nobody has said what the values mean that are not the event."""
    return bool(options.positive) and not options.negative and not are_reasons_for_censoring(options)


def third_status_advice(options: ColumnOptions) -> str:
    """Say what the user can do about a status that is neither the event nor plainly censoring."""
    if options.shows_survival_curves:
        result = "the cumulative incidence, where censoring it would overstate the risk"
    elif family_named(options.family).keeps_competing_at_risk:
        result = "the subdistribution hazard"
    else:
        result = "the cause-specific hazard"
    return (
        f"If one is another event, such as death, list it in ⟦competing⟧, which gives {result}; or add it to "
        "⟦positive⟧, for the time to whichever comes first. If they all only end the follow-up, list them all in "
        "⟦negative⟧. If one stands for an unknown status, use ⟦missing⟧; if a site codes the status differently, "
        "⟦recode⟧."
    )


def refuse_third_status(name: str, values: Collection[str], options: ColumnOptions) -> None:
    """Refuse a status with several unexplained values. This is for a file's owner, who may see rare ones."""
    others = values_meaning(CENSORED, values, options)
    has_event = bool(values_meaning(EVENT, values, options))  # if not, the fault is in `positive`
    if leaves_other_values_open(options) and len(others) > 1 and has_event:
        raise InputError(
            f"column {quoted(name)} has a third status. {third_status_advice(options)}",
            f"Beside {_explained(options)} it holds {listed(others)}.",
        )


def _explained(options: ColumnOptions) -> str:
    return "the event and ⟦competing⟧" if options.competing else "the event"


class _Statuses(NamedTuple):
    """What a site has named of its status column."""

    events: list[str]
    competing: list[str]
    censored: list[str]
    has_unnamed: bool  # its policy withheld a rare value


def named_statuses(summary: Summary, options: ColumnOptions) -> tuple[list[str], bool]:
    """Return the values that a site named, and whether its policy withheld others."""
    if options.has_outcome:
        spellings = summary.origin.status_spellings
        return [spellings.get(value, value) for value in summary.labels], summary.unnamed_labels
    for column in summary.columns:
        if column_key(column.name) == column_key(options.label or ""):
            return list(column.levels or ()), column.withheld
    return [], False


def status_doubts(summaries: Mapping[str, Summary], options: ColumnOptions) -> Doubts:
    """Return the doubts that show only over all sites. It goes by the values' names, which a masked study has too."""
    doubts = Doubts([], [], [])
    if options.time is None:
        return doubts
    by_site = {}
    for site, summary in summaries.items():
        values, has_unnamed = named_statuses(summary, options)
        events = values_meaning(EVENT, values, options)
        censored = values_meaning(CENSORED, values, options)
        by_site[site] = _Statuses(events, values_meaning(COMPETING, values, options), censored, has_unnamed)
    if not any(statuses.events or statuses.has_unnamed for statuses in by_site.values()):
        return doubts  # the lack of any event is reported by itself
    if leaves_other_values_open(options):
        doubts.problems.extend(_third_status(by_site, options))
    _judge_censoring(by_site, summaries, options, doubts)
    mistaken = [value for value in options.positive if _MEANS_NO_EVENT.fullmatch(value.strip())]
    if mistaken:
        doubts.warnings.append(
            Notice.general(
                f"⟦positive⟧ makes {listed(mistaken)} the event, so this is the time to censoring. For survival, name "
                "the other value."
            )
        )
    return doubts


def _third_status(by_site: Mapping[str, _Statuses], options: ColumnOptions) -> list[str]:
    """Return a problem if the sites hold more than one value beside the event, named or withheld."""
    about = f"Column {quoted(options.label or 'label')} has a third status"
    others = values_meaning(CENSORED, (value for site in by_site.values() for value in site.censored), options)
    if len(others) > 1:
        return [f"{about}: beside {_explained(options)} it holds {listed(others)}. {third_status_advice(options)}"]
    # Such a site has named every listed value and a censored one, so what it withheld is a third.
    n_listed = len({*options.positive, *options.competing})
    with_rare_value = [
        site
        for site, statuses in by_site.items()
        if statuses.has_unnamed and statuses.censored and len(statuses.events + statuses.competing) == n_listed
    ]
    if with_rare_value:
        return [
            f"{about} at {sites_named(with_rare_value)}, too rare for its policy to name. The file's owner sees it "
            f"with dsml-flower check. {third_status_advice(options)}"
        ]
    return []


def _judge_censoring(
    by_site: Mapping[str, _Statuses], summaries: Mapping[str, Summary], options: ColumnOptions, doubts: Doubts
) -> None:
    """Add to `doubts` if some sites, or all, have no censored row."""
    label = quoted(options.label or "label")
    only_events = [site for site, statuses in by_site.items() if not (statuses.censored or statuses.has_unnamed)]
    biased = "If the patients without the event are missing from the file, the results are biased."
    if len(only_events) < len(by_site):
        large = [site for site in only_events if by_site[site].events and summaries[site].rows >= _FEWEST_AT_A_SITE]
        if large and not all(summary.origin.dealt for summary in summaries.values()):
            doubts.warnings.append(
                Notice.about(large, f"No row is censored at {sites_named(large)}: {label} holds only events. {biased}")
            )
        return
    rows_were_left_out = options.where is not None or any(summary.origin.left_out() for summary in summaries.values())
    if rows_were_left_out and not options.negative:
        doubts.none_censored.append(
            f"No censored row is left: {label} holds only events in the rows that were kept. Keep the patients "
            f"without the event, each with a status and with the time of last contact in {quoted(options.time or '')}. "
            "If every eligible patient did have the event, say so by naming its value in ⟦positive⟧ and the censored "
            "value in ⟦negative⟧."
        )
    else:
        doubts.warnings.append(Notice.general(f"No row is censored: {label} holds only events. {biased}"))


def in_a_condition(name: str) -> str:
    """Return a column's name as `where` takes it."""
    return printable(name if re.fullmatch(r"[A-Za-z][\w.]*", name) else f"`{name}`")
