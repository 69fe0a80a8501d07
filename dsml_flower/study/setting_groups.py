"""A study's settings in small groups, each with its own checks. `--help` imports this, so it imports nothing heavy.

A setting that reaches a site is part of an approval's scope, so that another value makes a new request. One that
`varies` is not: it chooses no rows, or the scope holds what follows from it, such as the columns.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from dsml_flower.methods.catalogue import DEFAULT, DEFAULT_FOR_FORMULAS, STRATEGIES
from dsml_flower.support.declared_settings import declared_settings, setting
from dsml_flower.support.errors import InputError
from dsml_flower.support.notices import Notice
from dsml_flower.support.text import counted, nearest, quoted
from dsml_flower.tables.class_weights import given_weights
from dsml_flower.tables.formula.parsing import parse_formulas
from dsml_flower.tables.names import column_key
from dsml_flower.tables.rows.earlier_rows import EarlierRows

if TYPE_CHECKING:
    from dsml_flower.tables.file_format import FileFormat

Texts = tuple[str, ...]
_WEEK_SECONDS = 7 * 24 * 3600
_USUAL_SKEW = 0.5
_MAX_TIMES = 200
_MAX_IMPUTATIONS = 100


@dataclass(frozen=True, kw_only=True)
class RunSettings:
    files: Texts = setting((), "[NAME=]FILE", "One file is one site, named by its stem or by NAME=.")
    out: str | None = setting(None, "DIR", "The folder for the files (default: a new one, results or results-N).")


@dataclass(frozen=True, kw_only=True)
class ColumnSettings:
    """Which rows and columns a study uses, and how their cells are read."""

    label: str | None = setting(None, "COL", "The column that holds the outcome.")
    formula: str | None = setting(None, "F", 'The model, as in "died ~ age + sex*arm + spline(bmi, 4)".', varies=True)
    where: str | None = setting(None, "W", """The rows to use, as in "age >= 18 and arm != 'C'".""")
    required: Texts = setting(
        (), "C,C", "Use only rows with a value of these columns, in the model or not.", commas=True
    )
    may_lack: Texts = setting(
        (), "C,C", "The required columns that a site may lack. Such a site has no rows.", commas=True, varies=True
    )
    cohort: str | EarlierRows | None = setting(None, "DIR", "Use exactly the rows of this earlier result.")
    family: str | None = setting(
        None,
        "NAME",
        "binomial, gaussian, poisson, negative-binomial, ordinal, cox or fine-gray (default: by the label).",
        varies=True,
    )
    exposure: str | None = setting(None, "COL", "What each count is over, such as person-years.")
    time: str | None = setting(None, "COL", "The time to the event or to censoring.")
    entry: str | None = setting(None, "COL", "The time at which a row comes under observation, if not 0.")
    competing: Texts = setting((), "V,V", "Label values that are competing events.", commas=True)
    baseline: str | None = setting(
        None, "site|shared", "cox: a baseline hazard for each site (default), or one.", varies=True
    )
    weights: str | None = setting(
        None, "COL", "Copies of each row; in a regression or a description, sampling weights unless all are whole."
    )
    propensity: str | None = setting(None, "F", 'Weight the rows by a propensity score, as in "treated ~ age + sex".')
    estimand: str | None = setting(
        None, "ate|att|ato", "Whom those weights stand for: all patients (default), the treated, or the overlap."
    )
    against: str | None = setting(None, "F", "A nested formula, for a likelihood-ratio test.", varies=True)
    effect: str | None = setting(None, "COL", "Give the risk or mean under each level of this column.", varies=True)
    times: Texts = setting(
        (), "T,T", "The times at which to give survival or risks (default: round times).", commas=True, varies=True
    )
    positive: Texts = setting((), "V,V", "Label values that make class 1; the rest make 0.", commas=True)
    negative: Texts = setting((), "V,V", "Outcome values that count as controls; other rows are left out.", commas=True)
    group: str | None = setting(None, "COL", "The column that names the patient, if one has several rows.")
    drop: Texts = setting((), "C,C", "Columns to leave out.", commas=True, varies=True)
    categorical: Texts = setting((), "C,C", "Columns whose values are codes.", commas=True, varies=True)
    levels: Texts = setting((), "COL=V,V", "A column's levels, in order; the first is the reference.")
    numeric: Texts = setting((), "C,C", "Measurements, though they look like identifiers.", commas=True, varies=True)
    missing: Texts = setting((), "[COL=]V", "A further spelling of a missing value.")
    not_missing: Texts = setting((), "[COL=]V", "A spelling, such as NA, that is a real value.")
    recode: Texts = setting((), "[SITE:]COL:OLD=NEW", "Read a value as another, at one site or at all.")
    merge_levels: Texts = setting((), "C,C", "Columns where case and a final dot do not count.", commas=True)
    distinct_levels: Texts = setting((), "C,C", "Columns where they do count.", commas=True)
    complete_cases: bool | None = setting(
        None, "", "Leave out incomplete rows in place of imputing (default with a formula or a family)."
    )
    impute: int | None = setting(None, "M", "Impute missing values M times, by chained equations across the sites.")
    auxiliary: Texts = setting((), "C,C", "Further columns that help to impute, and are not in the model.", commas=True)
    epsilon: float | None = setting(None, "E", "Add noise for differential privacy, such as 1; less is more private.")
    delta: float | None = setting(None, "D", "The delta of that guarantee (1e-6).")
    bounds: Texts = setting((), "COL=LOW:HIGH", "With epsilon: the range to which a number is clipped.")

    def names_its_label(self, columns: Collection[str]) -> bool:
        return self.label is not None and column_key(self.label) in map(column_key, columns)

    def times_as_numbers(self) -> list[float]:
        refusal = InputError(f"⟦times⟧ takes up to {_MAX_TIMES} numbers of 0 or more.")
        try:
            times = [float(text) for text in self.times]
        except ValueError:
            raise refusal from None
        if len(times) > _MAX_TIMES or not all(0 <= time < math.inf for time in times):
            raise refusal
        return times

    def _check_imputation(self) -> None:
        if self.impute is None:
            if self.auxiliary:
                raise InputError("⟦auxiliary⟧ names columns that help to impute, so it needs ⟦impute⟧.")
            return
        if not 2 <= self.impute <= _MAX_IMPUTATIONS:
            raise InputError(f"⟦impute⟧ takes a number of imputations from 2 to {_MAX_IMPUTATIONS}, such as 20.")
        if self.complete_cases:
            raise InputError("⟦impute⟧ keeps the incomplete rows, and ⟦complete_cases=True⟧ leaves them out. Use one.")

    def _check_propensity(self) -> None:
        if self.estimand not in (None, "ate", "att", "ato"):
            raise InputError("⟦estimand⟧ takes ate, att or ato.")
        if self.estimand is not None and self.propensity is None:
            raise InputError("⟦estimand⟧ says whom the weights of ⟦propensity⟧ stand for, so it needs that.")

    def _checked_label(self, site_column: str | None) -> str | None:
        """Check the formulas against the other settings. Return the label, which a formula may be alone in naming."""
        if self.against is not None and self.formula is None:
            raise InputError("⟦against⟧ needs a ⟦formula⟧ to test against it.")
        formulas = parse_formulas(self.formula, self.against, site_column=site_column)
        dropped = set(map(column_key, self.drop))
        for name in formulas.columns():
            if column_key(name) in dropped:
                raise InputError(f"{quoted(name)} is in ⟦formula⟧, so it cannot be in ⟦drop⟧.")
        if formulas.outcome is None:
            return self.label
        outcome = formulas.variables[formulas.outcome].source.columns()[0]
        if self.label and column_key(self.label) != column_key(outcome):
            raise InputError(f"⟦formula⟧ has the outcome {quoted(outcome)}, and ⟦label⟧ another. Leave ⟦label⟧ out.")
        return self.label or outcome


@dataclass(frozen=True, kw_only=True)
class FormatSettings:
    """What a simulated site's file cannot say about itself."""

    encoding: Texts = setting((), "[SITE=]E", "The text encoding, if not UTF-8.")
    sheet: Texts = setting((), "[SITE=]S", "The sheet of a workbook.")
    separator: Texts = setting((), "[SITE=]S", "comma, semicolon, tab or bar, where it is not found.")
    decimal: Texts = setting((), "[SITE=]M", "point or comma, where the file does not show it.")
    header_line: Texts = setting((), "[SITE=]N", "The line of the header, where it is not found.")
    no_header: bool = setting(False, "", "The files have no header; columns are numbered from 1.")

    def file_format(self, site: str) -> "FileFormat":
        from dsml_flower.tables.file_format import FileFormat

        values: dict[str, Any] = {name: _value_at(site, entries) for name, entries in self._entries_by_site().items()}
        line = values["header_line"]
        if line is not None:
            if not line.isdecimal():
                raise InputError(f"⟦header_line⟧ takes the number of a line, not {quoted(line)}.")
            values["header_line"] = int(line)
        return FileFormat(**values, no_header=self.no_header)

    def check_format_sites(self, sites: list[str]) -> None:
        """Refuse an entry SITE=VALUE that is for none of these sites."""
        prefixes = tuple(f"{site}=" for site in sites)
        for name, entries in self._entries_by_site().items():
            for entry in entries:
                if "=" in entry and not entry.startswith(prefixes):
                    stranger = entry.partition("=")[0]
                    raise InputError(f"⟦{name}⟧ names {quoted(stranger)}, which is no site.{nearest(stranger, sites)}")

    def _entries_by_site(self) -> dict[str, Texts]:
        """Return the settings whose entries can be limited to one site."""
        declared = declared_settings(FormatSettings)
        return {member.name: getattr(self, member.name) for member in declared if member.type == Texts}


def _value_at(site: str, entries: Texts) -> str | None:
    """Return the last entry for this site, or else the last that is for all sites."""
    for_all = [entry for entry in entries if "=" not in entry]
    for_this_site = [entry.removeprefix(f"{site}=") for entry in entries if entry.startswith(f"{site}=")]
    applying = for_all + for_this_site
    return applying[-1] if applying else None


@dataclass(frozen=True, kw_only=True)
class StrategySetting:
    """The choice of a method. The methods declare their own settings."""

    strategy: str | None = setting(
        None,
        "NAME",
        f"{', '.join(STRATEGIES)} (default: {DEFAULT}; {DEFAULT_FOR_FORMULAS} with a formula or a family).",
        varies=True,
    )


@dataclass(frozen=True, kw_only=True)
class PredictionSettings:
    class_weight: str | None = setting(
        None, "balanced|CLASS=W,...", "Weight each class by its pooled rarity, or as given."
    )
    scaling: str | None = setting(None, "HOW", "standard (default), or none: numbers stay as they are.", varies=True)
    probability: bool = setting(False, "", "Give an SVM, or a fit with class weights, probabilities.", varies=True)
    threshold: float | str | None = setting(
        None, "X", "Predict the event from this score on; or sensitivity=0.9, or specificity=0.9.", varies=True
    )
    metric: str | None = setting(
        None, "NAME", "What chooses among lists of settings, or auto's models, such as auc.", varies=True
    )

    def _check_prediction(self) -> None:
        given_weights(self.class_weight)
        if self.scaling not in (None, "standard", "none"):
            raise InputError("⟦scaling⟧ takes standard or none.")


@dataclass(frozen=True, kw_only=True)
class EvaluationSettings:
    model: str | None = setting(None, "MODEL", "The saved model to score.", varies=True)
    event: str | None = setting(None, "CLASS", "Of two classes, the one to measure (default: the second).", varies=True)
    columns: Texts = setting((), "C,C", "The columns that the model needs.", varies=True)


@dataclass(frozen=True, kw_only=True)
class DescriptionSettings:
    by: str | None = setting(None, "COL", "Also describe each group of this column.", varies=True)


@dataclass(frozen=True, kw_only=True)
class ValidationSettings:
    holdout: float | None = setting(None, "SHARE", "Validate on this share of each site's rows.", varies=True)
    cv: int | str | None = setting(None, "K|sites", "Validate on K folds, or on each site in turn.", varies=True)
    seed: int = setting(0, "N", "Seeds the splits, the folds and the training (0).", varies=True)
    masked: bool = setting(False, "", "Mask every sum, so that only totals over the sites are seen.", varies=True)
    strict: bool = setting(False, "", "Stop with status 2 at a warning about the data.")

    def refuse_if_strict(self, warnings: Collection[Notice | str]) -> None:
        if self.strict and warnings:
            count = counted(len(warnings), "warning")
            raise InputError("\n".join([f"⟦strict=True⟧ stops at {count} about the data:", *map(str, warnings)]))

    def _check_validation(self) -> None:
        if self.holdout is not None and self.cv is not None:
            raise InputError("Use ⟦holdout⟧ or ⟦cv⟧, not both.")
        if self.holdout is not None and not 0 < self.holdout < 1:
            raise InputError("⟦holdout⟧ takes a share between 0 and 1, such as 0.2.")
        if self.cv not in (None, "sites", *range(2, 101)):
            raise InputError("⟦cv⟧ takes a number of folds from 2 to 100, or the word sites.")
        if self.seed < 0:
            raise InputError("⟦seed⟧ must be 0 or more.")


@dataclass(frozen=True, kw_only=True)
class SimulationSettings:
    sites: int | None = setting(None, "N", "Split one file into N sites.")
    skew: float | None = setting(None, "ALPHA", "The Dirichlet skew of such a split; 0.1 is strong.")
    skew_by: str | None = setting(None, "WHAT", "What it skews: label (default), quantity, or a column.")
    site_column: str | None = setting(None, "COL", "Split one file into sites by this column.")
    test: str | None = setting(None, "FILE", "Score the model on this file.")
    policy: str | None = setting(None, "FILE", "Apply this site.toml's policy at every site.")
    audit: str | None = setting(None, "DIR", "Keep each site's audit log and model in DIR/NAME.")
    engine: str = setting("embedded", "NAME", "embedded (default), or ray: Flower's simulation engine.")
    jobs: int | None = setting(None, "N", "Cores to use (default: all that the process may).")
    device: str = setting("cpu", "NAME", "cpu (default), or cuda for kernel products.")

    @property
    def skew_used(self) -> float | None:
        if self.skew is None and self.skew_by is not None:
            return _USUAL_SKEW
        return self.skew

    def _check_simulation(self) -> None:
        if self.sites is not None and self.site_column is not None:
            raise InputError("Use ⟦sites⟧ or ⟦site_column⟧, not both.")
        if self.skew is not None and self.sites is None:
            raise InputError("⟦skew⟧ needs ⟦sites⟧.")
        if self.skew_by is not None and self.sites is None:
            raise InputError("⟦skew_by⟧ needs ⟦sites⟧.")
        if self.engine not in ("embedded", "ray"):
            raise InputError("⟦engine⟧ takes embedded or ray.")
        _require_above_zero("skew", self.skew)
        _require_above_zero("jobs", self.jobs)


@dataclass(frozen=True, kw_only=True)
class ConsortiumSettings:
    consortium: str | None = setting(None, "DIR", "Run the study at this consortium's sites.")
    table: str | None = setting(None, "NAME", "The table to use, where sites have several.", varies=True)
    purpose: str | None = setting(None, "TEXT", "What the study is for, as the sites are to read it.", varies=True)

    def _check_consortium(self) -> None:
        if len(self.purpose or "") > 500:
            raise InputError("⟦purpose⟧ takes at most 500 characters.")
        if len(self.table or "") > 100:
            raise InputError("⟦table⟧ takes a name of at most 100 characters.")


@dataclass(frozen=True, kw_only=True)
class WaitingSettings:
    """Which sites a study waits for, and how long."""

    expected_sites: Texts = setting((), "NAME,NAME", "The sites of the study.", commas=True)
    min_sites: int | None = setting(None, "N", "Go on without a failed site while N remain.")
    wait: float = setting(600.0, "SECONDS", "How long sites have to connect, approve or come back (600).")
    timeout: float | None = setting(None, "SECONDS", "How long a trip may take (deployed: 3600).")

    def expected(self) -> int | Texts | None:
        """Return the names of the expected sites, or their count if one whole number was given."""
        if len(self.expected_sites) == 1 and self.expected_sites[0].isdecimal():
            return int(self.expected_sites[0])
        return self.expected_sites or None

    def _check_waiting(self) -> None:
        if not 0 <= self.wait <= _WEEK_SECONDS:
            raise InputError("⟦wait⟧ must be 0 or more seconds, up to a week.")
        if self.timeout is not None and self.timeout > _WEEK_SECONDS:
            raise InputError("⟦timeout⟧ can be at most a week.")
        if len(set(self.expected_sites)) < len(self.expected_sites):
            raise InputError("⟦expected_sites⟧ names a site twice.")
        expected = self.expected()
        if expected is not None and self.min_sites is not None:
            count = expected if isinstance(expected, int) else len(expected)
            if self.min_sites > count:
                raise InputError(f"min-sites is {self.min_sites}, but the run expects only {counted(count, 'site')}.")
        _require_above_zero("min_sites", self.min_sites)
        _require_above_zero("timeout", self.timeout)


def _require_above_zero(name: str, value: float | None) -> None:
    if value is not None and not 0 < value < math.inf:
        raise InputError(f"⟦{name}⟧ must be above 0.")


# In the order of the help and of study.toml.
GROUPS: dict[str, type] = {
    "run": RunSettings,
    "columns": ColumnSettings,
    "format": FormatSettings,
    "method": StrategySetting,
    "prediction": PredictionSettings,
    "evaluation": EvaluationSettings,
    "description": DescriptionSettings,
    "validation": ValidationSettings,
    "simulation": SimulationSettings,
    "consortium": ConsortiumSettings,
    "sites": WaitingSettings,
}
