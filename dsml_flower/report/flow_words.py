"""Which rows and sites a study left out, for the summary and for the methods paragraph.

A *step* is one reason for leaving rows out, and is named by its field of `RowsFlow`. Its count is None if a policy
withheld it. The *methods paragraph* is the text that the report offers for a paper's Methods section.
"""

from collections.abc import Collection

from dsml_flower.report.contents import Report
from dsml_flower.report.participation import RowsFlow
from dsml_flower.support.setting_names import spelled
from dsml_flower.support.text import counted, sites_named
from dsml_flower.tables.rows.earlier_rows import result_in

_UNCOUNTED_CLASS = "of a class too rare for any site to name"


def amount(flow: RowsFlow, step: str) -> str:
    """Return the number of rows at a step, or what may be said of a withheld one."""
    count = getattr(flow, step)
    if flow.withheld is None or count is not None:
        return f"{count:,}"
    if flow.withheld.at_least[step]:
        return f"at least {flow.withheld.at_least[step]:,}"
    few = f"fewer than {flow.withheld.fewer_than}"
    if flow.withheld.of_patients:
        few = f"those of {few} patients"
    return f"{few} at each site" if flow.withheld.at_each_site else few


def _left_out(flow: RowsFlow, reasons: dict[str, str], shown_if_zero: Collection[str]) -> list[str]:
    """Return a phrase such as `12 incomplete` for each of these steps that left out rows."""
    return [
        f"{amount(flow, step)} {reason}"
        for step, reason in reasons.items()
        if getattr(flow, step) != 0 or step in shown_if_zero
    ]


def _is_small(flow: RowsFlow, step: str) -> bool:
    """Return whether all that is known of a step is that it left out a few patients or none."""
    return flow.withheld is not None and getattr(flow, step) is None and not flow.withheld.at_least[step]


def _on_small_steps(flow: RowsFlow, reasons: list[str]) -> list[str]:
    """Return the one sentence, if any, on all the steps that left out a few patients or none."""
    if flow.withheld is None or not reasons:
        return []
    where = " at each site" if flow.withheld.at_each_site else ""
    few = f"Fewer than {flow.withheld.fewer_than} patients{where}, or none,"
    if len(reasons) == 1:
        return [f"{few} were left out: {reasons[0]}."]
    return [f"{few} were left out in each of these steps: {', '.join(reasons)}."]


def _small_sites(flow: RowsFlow) -> list[str]:
    """Return the sentence, if any, on how many sites took part with a few patients or none."""
    if not flow.small_sites:
        return []
    few = "only a few" if flow.withheld is None else f"fewer than {flow.withheld.fewer_than}"
    who = "One site" if flow.small_sites == 1 else f"Each of {flow.small_sites:,} sites"
    return [f"{who} contributed {few} patients to this analysis, possibly none."]


def summary(report: Report, shown_if_zero: Collection[str]) -> list[str]:
    """Return the sentences on the rows and the sites. A step that left out none is named if `shown_if_zero`."""
    if report.rows_flow is None:
        sentences = [f"Rows: {report.rows:,} analysed. The sites masked how many they left out."]
    else:
        sentences = _rows(report, report.rows_flow, shown_if_zero)
    if report.absent:
        sentences.append(
            f"Sites: {len(report.sites) + len(report.absent):,} asked, {len(report.absent):,} left out with all "
            f"their rows ({sites_named(site.name for site in report.absent)}), {len(report.sites):,} analysed."
        )
    return sentences


def _rows(report: Report, flow: RowsFlow, shown_if_zero: Collection[str]) -> list[str]:
    """Return the sentences that lead from the rows that were read to those that were analysed."""
    reasons = {
        "outside_where": spelled("outside ⟦where⟧"),
        "without_outcome": "without an outcome",
        "incomplete": "incomplete",
        "zero_weight": "with a weight of 0",
        "unnamed_class": _UNCOUNTED_CLASS,
    }
    if "where" in report.settings:
        shown_if_zero = {*shown_if_zero, "outside_where"}
    source = f"of {result_in(report.settings)}" if "cohort" in report.settings else "read"
    small_steps = [reason for step, reason in reasons.items() if _is_small(flow, step)]
    counted_steps = {step: reason for step, reason in reasons.items() if not _is_small(flow, step)}
    steps = [
        f"{amount(flow, 'read')} {source}",
        *_left_out(flow, counted_steps, shown_if_zero),
        f"{flow.analysed:,} analysed",
    ]
    sentences = [" ".join([f"Rows: {', '.join(steps)}.", *_on_small_steps(flow, small_steps)])]
    if flow.includes_unnamed_class:
        sentences.append(f"That includes any rows {_UNCOUNTED_CLASS}, which were left out of the fit.")
    return sentences + _small_sites(flow)


def methods(report: Report) -> list[str]:
    """Return a methods paragraph's sentences on left-out sites and classes. Other left-out rows have their own."""
    sentences = []
    without_rows = [site for site in report.absent if site.had_no_rows]
    n_lost = len(report.absent) - len(without_rows)
    if without_rows:
        which = "no" if all(site.rows == 0 for site in without_rows) else "no or too few"
        sentences.append(f"We left out {counted(len(without_rows), 'further site')} with {which} usable records.")
    if n_lost:
        sentences.append(
            f"We left out all records of {counted(n_lost, 'further site')} that declined or did not answer; their "
            "number is not known."
        )
    flow = report.rows_flow
    if flow is not None:
        sentences += _small_sites(flow)
    if flow is not None and flow.includes_unnamed_class:
        sentences.append(f"Any records {_UNCOUNTED_CLASS} were left out of the fit, and are not counted apart.")
    elif flow is not None and flow.unnamed_class != 0:
        sentences.append(f"Records {_UNCOUNTED_CLASS} were left out ({amount(flow, 'unnamed_class')}).")
    return sentences


def complete_cases(flow: RowsFlow | None) -> str:
    """Return a methods paragraph's sentence on the incomplete rows."""
    if flow is None or flow.incomplete == flow.without_outcome == 0:
        return "We analysed complete cases."
    if flow.incomplete is not None and flow.without_outcome is not None:
        return (
            f"We analysed complete cases, which left out {counted(flow.incomplete + flow.without_outcome, 'record')}."
        )
    steps = _left_out(flow, {"without_outcome": "without an outcome", "incomplete": "incomplete"}, set())
    return f"We analysed complete cases (records left out: {', '.join(steps)})."
