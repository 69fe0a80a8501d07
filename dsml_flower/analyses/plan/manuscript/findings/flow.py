"""The flow of patients from the sites' tables to each analysis."""

from collections.abc import Sequence

from dsml_flower.analyses.describe.report.section import TableOne
from dsml_flower.analyses.plan.manuscript.capitals import opening
from dsml_flower.analyses.plan.manuscript.content import Exhibits, Figure, Protection
from dsml_flower.analyses.plan.manuscript.drawing.shapes import Flow, Stage
from dsml_flower.analyses.plan.manuscript.subject import Subject, labels_of
from dsml_flower.report.flow_words import amount
from dsml_flower.report.formats import joined
from dsml_flower.report.participation import RowsFlow
from dsml_flower.support.text import counted

_MAX_BRANCHES = 4  # that fit side by side
_MAX_GROUPS = 6  # that are listed in a box
_MAX_SITES = 6  # that a sentence names
_BOUNDS_NOTE = Protection(
    "A number that could disclose a few patients is given as a bound. “Fewer than” includes none."
)
_NOT_ELIGIBLE = "outside_where"
_REASONS = {
    _NOT_ELIGIBLE: "not eligible",
    "without_outcome": "without an outcome",
    "incomplete": "with missing values",
    "zero_weight": "with a weight of 0",
    "unnamed_class": "with an outcome too rare to name",
}

Alike = list[Subject]  # analyses with one flow


def flow_of_patients(subjects: Sequence[Subject], exhibits: Exhibits) -> list[str]:
    """Add a diagram for each source of rows, and return the sentences on them."""
    by_source = _by_source(_by_flow(subjects))
    sentences = []
    for flows in by_source:
        figures = []
        for start in range(0, len(flows), _MAX_BRANCHES):
            shown = flows[start : start + _MAX_BRANCHES]
            caption = "Flow of patients"
            if len(by_source) > 1 or len(flows) > _MAX_BRANCHES:
                caption += f" ({labels_of([subject for alike in shown for subject in alike])})"
            is_withheld = any(_flow(alike).withheld for alike in shown)
            notes = [_BOUNDS_NOTE] if is_withheld else []
            diagram = _diagram(shown, is_labelled=len(shown[0]) < len(subjects))
            figures.append(exhibits.add(Figure(caption, diagram, notes)))
        sentences.append(_sentence(flows, joined(figures), len(subjects)))
        sentences += _by_site(flows[0][0])
    lacking = [subject for subject in subjects if subject.report.rows_flow is None]
    if sentences and lacking:
        sentences.append(f"The flow does not show {labels_of(lacking)}, for which the sites masked their exclusions.")
    return sentences


def _by_site(subject: Subject) -> list[str]:
    """Return the sentence on each site's share, unless any is withheld."""
    sizes = {site.name: site.rows for site in subject.report.sites if site.rows}
    if len(sizes) < max(len(subject.report.sites), 2) or sum(sizes.values()) != subject.report.rows:
        return []
    whole = f"Of the {counted(subject.report.rows, subject.unit)}"
    if len(sizes) > _MAX_SITES:
        return [f"{whole}, each site had between {min(sizes.values()):,} and {max(sizes.values()):,}."]
    shares = [f"{size:,} from {subject.names.site_in_sentence(site)}" for site, size in sizes.items()]
    return [f"{whole}, we had {joined(shares)}."]


def _by_source(flows: Sequence[Alike]) -> list[list[Alike]]:
    """Group the flows that start from the same rows."""
    sources: list[list[Alike]] = []
    for alike in flows:
        source = next((source for source in sources if all(_start_alike(alike, other) for other in source)), None)
        if source is None:
            sources.append([alike])
        else:
            source.append(alike)
    return sources


def _start_alike(first: Alike, second: Alike) -> bool:
    sites = [[site.name for site in alike[0].report.sites] for alike in (first, second)]
    return sites[0] == sites[1] and len({_flow(first).read, _flow(second).read} - {None}) < 2


def _read(flows: Sequence[Alike]) -> str:
    """Return the rows that were read. If one analysis withholds their number, all that are drawn with it do."""
    return amount(max(map(_flow, flows), key=lambda flow: flow.read is None), "read")


def _by_flow(subjects: Sequence[Subject]) -> list[Alike]:
    """Group the analyses by their flows. One that took all of an earlier analysis's rows joins that."""
    groups: list[Alike] = []
    for subject in sorted(subjects, key=lambda subject: "cohort" in subject.report.settings):
        if subject.report.rows_flow is None:
            continue
        alike = next((alike for alike in groups if _shares_flow(subject, alike[0])), None)
        if alike is None:
            groups.append([subject])
        else:
            alike.append(subject)
    return groups


def _shares_flow(subject: Subject, earlier: Subject) -> bool:
    report = subject.report
    if "cohort" in report.settings and report.rows == earlier.report.rows:
        return True
    if report.settings.get("where") != earlier.report.settings.get("where") or report.rows != earlier.report.rows:
        return False
    flows = [_flow([subject]), _flow([earlier])]
    return all(len({getattr(flow, step) for flow in flows} - {None}) < 2 for step in ("read", *_REASONS))


def _flow(alike: Alike) -> RowsFlow:
    """Return their flow. If one of them withholds a number, so does the diagram."""
    of_their_own = [subject for subject in alike if "cohort" not in subject.report.settings] or alike
    flows = [subject.report.rows_flow for subject in of_their_own if subject.report.rows_flow is not None]
    return max(flows, key=lambda flow: flow.withheld is not None)


def _excluded(alike: Alike, steps: Sequence[str]) -> list[str]:
    flow = _flow(alike)
    reasons = dict(_REASONS)
    if alike[0].subgroup:
        reasons[_NOT_ELIGIBLE] = (
            "not eligible or not in the subgroup" if alike[0].eligibility else "not in the subgroup"
        )
    lines = [opening(f"{amount(flow, step)} {reasons[step]}") for step in steps if getattr(flow, step) != 0]
    return ["Excluded", *lines] if lines else []


def _diagram(flows: Sequence[Alike], is_labelled: bool) -> Flow:
    first = flows[0][0]
    flow = _flow(flows[0])
    sites = counted(len(first.report.sites), "site")
    trunk = [Stage([opening(f"{_read(flows)} {first.unit}s at {sites}")])]
    steps = list(_REASONS)
    conditions = {(alike[0].report.settings.get("where"), _flow(alike).outside_where) for alike in flows}
    has_later_steps = any(_excluded(alike, steps[1:]) for alike in flows)
    is_known = all(_flow(alike).read is not None for alike in flows)
    if len(conditions) == 1 and has_later_steps and is_known and flow.read and flow.outside_where:
        trunk.append(Stage([f"{flow.read - flow.outside_where:,} eligible"], _excluded(flows[0], [_NOT_ELIGIBLE])))
        steps.remove(_NOT_ELIGIBLE)
    ends = [Stage(_analysed(alike, is_labelled), _excluded(alike, steps)) for alike in flows]
    return Flow([*trunk, *ends]) if len(ends) == 1 else Flow(trunk, ends)


def _analysed(alike: Alike, is_labelled: bool) -> list[str]:
    lines = [f"{alike[0].size} analysed"]
    if alike[0].subgroup:
        lines.append(f"in whom {alike[0].subgroup}")
    if is_labelled:
        lines.append(f"({labels_of(alike)})")
    for subject in alike:
        table = subject.report.section(TableOne)
        if table is None or table.by is None or table.weighting is not None or len(table.groups) > _MAX_GROUPS + 1:
            continue
        sizes = next(line.values for line in table.table1 if line.statistic == "rows")
        for group, size in zip(table.groups[1:], sizes[1:], strict=True):
            name = subject.names.group(table.by, group.removeprefix(f"{table.by}="))
            lines.append(f"{opening(name)}: {'withheld' if size is None else format(size, ',.0f')}")
        break
    return lines


def _sentence(flows: Sequence[Alike], figures: str, n_analyses: int) -> str:
    first = flows[0][0]
    sites = counted(len(first.report.sites), "site")
    held = f"The {sites} held {_read(flows)} {first.unit}s"
    if len(flows[0]) == n_analyses:
        analysed = "all" if _flow(flows[0]).read == first.report.rows else f"{first.report.rows:,}"
        return f"{held}, and we analysed {analysed} of them ({figures})."
    shares = [f"{alike[0].report.rows:,} in {labels_of(alike)}" for alike in flows]
    if len(shares) > 1:
        shares[-1] = f"and {shares[-1]}"
    return f"{held}. We included {', '.join(shares)} ({figures})."
