"""What `check` finds, and how it describes one file.

A *rehearsal* runs a study through the sites' gates to see what they allow, and sends nothing.
A study is *near* an earlier one if their patients differ by so few that subtracting the results could reveal those.
"""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from dsml_flower.engines.local.check_private import Planned
from dsml_flower.engines.local.rehearsal import Verdict
from dsml_flower.support.notices import Notice
from dsml_flower.support.setting_names import spelled
from dsml_flower.tables.agreement.summary import ColumnSummary, Summary
from dsml_flower.tables.table import Table


@dataclass(kw_only=True)
class ColumnFindings:
    name: str
    kind: str  # "refused" if the column could not be typed.
    levels: list[str]
    missing: int
    mean: float | None
    spread: float  # The standard deviation.


@dataclass(kw_only=True)
class FileFindings:
    """How one site's file was read."""

    name: str  # The site's.
    path: str
    form: str
    rows: int
    left_out: list[str]  # A sentence for each reason for which rows were left out.
    label: str | None
    classes: Any  # The rows of each class or outcome.
    groups: int | None  # The number of patients, if a column names them.
    patients: int
    identities: Any  # By these, a site's memory knows the patients of earlier studies.
    unmatched: bool  # Some setting matches no cell.
    columns: list[ColumnFindings]
    masking: str = ""  # What the site's policy says of masked sums.
    may_name_the_patient: str | None = None  # A column that keeps the site from answering until that is settled.


@dataclass(kw_only=True)
class CheckFindings:
    files: list[FileFindings] = field(default_factory=list)
    # Only the files' owner sees these, so they are in the owner's wording.
    problems: list[Notice] = field(default_factory=list)
    notes: list[Notice] = field(default_factory=list)
    warnings: list[Notice] = field(default_factory=list)
    lacking: list[str] = field(default_factory=list)  # The columns that are left to the absent sites.
    answers_nothing: bool = False  # Some site does not know which column names the patient.
    planned: Planned | None = None  # A private study that lacks nothing, whose intervals can be forecast.

    # What a rehearsal under the sites' policies found.
    verdict: Verdict | None = None
    verdict_if_accepted: Verdict | None = None  # If the operator accepts that the study is near an earlier one.
    near: tuple[str, ...] = ()  # The earlier runs that it is near.
    strategies: dict[str, Verdict] = field(default_factory=dict)

    # What the coordinator would learn, if a study was given: each figure, and the kinds of disclosure.
    learnt: Any = None
    kinds: Any = None

    def as_dict(self) -> dict[str, Any]:
        """Return the findings as `report.check_and_audit` reads them. What was not looked into has no key."""
        files = [vars(file) | {"columns": list(map(asdict, file.columns))} for file in self.files]
        return {name: value for name, value in vars(self).items() if value is not None} | {"files": files}


def describe_file(site: str, path: Path, table: Table, summary: Summary, refused_columns: set[str]) -> FileFindings:
    """Return what was read from a site's file."""
    origin = summary.origin
    return FileFindings(
        name=site,
        path=str(path),
        form=origin.form,
        rows=summary.rows,
        left_out=list(map(spelled, origin.left_out())),
        label=origin.label,
        classes=summary.labels if summary.outcomes is None else summary.outcomes,
        groups=None if table.patient_numbers is None else table.patients(),
        patients=table.patients(),
        identities=table.identities,
        unmatched=any(finding.kind == "unmatched" for finding in table.findings),
        columns=[_describe_column(column, summary.rows, column.name in refused_columns) for column in summary.columns],
    )


def _describe_column(column: ColumnSummary, n_rows: int, is_refused: bool) -> ColumnFindings:
    return ColumnFindings(
        name=column.name,
        kind="refused" if is_refused else column.kind,
        levels=list(column.levels or ()),
        missing=n_rows - column.present,
        mean=column.mean,
        spread=(column.squares / max(column.present - 1, 1)) ** 0.5,
    )
