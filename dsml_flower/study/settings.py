"""Every setting of a study, once: as a flag of `fit`, a key of study.toml, and a keyword in Python.

`--help` imports this module, so it imports nothing heavy.
"""

import math
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from os import PathLike, fspath
from typing import TYPE_CHECKING, Any, TypeVar, cast

from dsml_flower.analyses import describe as description
from dsml_flower.families import DEFAULT_FOR_MEASUREMENTS, family_named, settings_of_families
from dsml_flower.methods.catalogue import STRATEGIES, server_half
from dsml_flower.methods.entry import KERNEL_SETTINGS, SEARCHED, Setting
from dsml_flower.study.prediction_settings import Target, metric_named, threshold_of
from dsml_flower.support.errors import InputError
from dsml_flower.support.text import counted, nearest, quoted
from dsml_flower.tables.formula.parsing import parse_formulas
from dsml_flower.tables.names import column_key
from dsml_flower.tables.rows.earlier_rows import EarlierRows
from dsml_flower.tables.typing.declared_levels import as_entries

if TYPE_CHECKING:
    from dsml_flower.methods.base import Method
    from dsml_flower.tables.options import ColumnOptions, FileFormat
    from dsml_flower.tables.rows.splitting import Split

Texts = tuple[str, ...]
Kind = TypeVar("Kind", bound=type)
_WEEK = 7 * 24 * 3600
_INNER_FOLDS = 5
_USUAL_SKEW = 0.5
EVALUATE = "evaluate"  # in the place of a strategy
FOR_CLASSES = "landmark-svm"  # it sends no row, and learns from all sites however unlike they are
_OF_DSVM = ("row_free", "score_sites")


class _Default(str):
    """A strategy that nobody named, so that a formula which is given later can still change it."""


class Saved(str):
    """A strategy from a study.toml that a run wrote. With no family that run fitted classes, so no other model may."""


class Repeated(Saved):
    """And its label and rows are still those of that run."""


def _setting(group: str, default: Any, value: str, help: str, *, commas: bool = False) -> Any:
    """`value` names the flag's value in the help. With `commas`, one flag can hold several values.

    If it reaches a site, it is part of an approval's scope: a study with another value is a new request.
    """
    return field(default=default, metadata={"group": group, "value": value, "help": help, "commas": commas})


def _varying(group: str, default: Any, value: str, help: str, *, commas: bool = False) -> Any:
    """A setting that may vary under one approval.

    It chooses no rows, or the scope holds what follows from it: the columns, the arithmetic and the disclosures.
    """
    setting = _setting(group, default, value, help, commas=commas)
    return field(default=default, metadata={**setting.metadata, "varies": True})


def _with_the_methods_settings(study: Kind) -> Kind:
    """A field for each setting in the catalogue, after `strategy`."""
    takers: dict[str, dict[Setting, list[str]]] = {}
    for strategy, entry in STRATEGIES.items():
        for name, setting in entry.settings.items():
            takers.setdefault(name, {}).setdefault(setting, []).append(strategy)
    hints = list(study.__annotations__.items())
    after = list(study.__annotations__).index("strategy") + 1
    for name, uses in reversed(takers.items()):
        kind, value, *_ = next(iter(uses))
        help = "; ".join(
            f"{'SVMs' if use in KERNEL_SETTINGS.values() else ', '.join(by)}: {use.help}" for use, by in uses.items()
        )
        if name in SEARCHED:
            kind, value = kind | tuple[kind, ...], f"{value},{value}"  # type: ignore[valid-type]
        hints.insert(after, (name, kind if kind == Texts else kind | None))
        declare = _varying if all(use.varies for use in uses) else _setting
        setattr(study, name, declare("method", () if kind == Texts else None, value, f"{help}."))
    study.__annotations__ = dict(hints)
    return study


@dataclass(frozen=True, kw_only=True)
@_with_the_methods_settings
class Study:
    """A method's setting that is None takes the strategy's default."""

    files: Texts = _setting("run", (), "[NAME=]FILE", "One file is one site, named by its stem or by NAME=.")
    out: str | None = _setting(
        "run", None, "DIR", "The folder for the files (default: a new one, results or results-N)."
    )

    label: str | None = _setting("columns", None, "COL", "The column that holds the outcome.")
    formula: str | None = _varying("columns", None, "F", 'The model, as in "died ~ age + sex*arm + spline(bmi, 4)".')
    where: str | None = _setting("columns", None, "W", """The rows to use, as in "age >= 18 and arm != 'C'".""")
    cohort: str | EarlierRows | None = _setting("columns", None, "DIR", "Use exactly the rows of this earlier result.")
    family: str | None = _varying(
        "columns", None, "NAME", "binomial, gaussian, poisson or cox (default: by the label)."
    )
    exposure: str | None = _setting("columns", None, "COL", "poisson: what each count is over, such as person-years.")
    time: str | None = _setting("columns", None, "COL", "The time to the event or to censoring.")
    weights: str | None = _setting(
        "columns", None, "COL", "Copies of each row; in a regression, sampling weights unless all are whole."
    )
    against: str | None = _varying("columns", None, "F", "A nested formula, for a likelihood-ratio test.")
    positive: Texts = _setting("columns", (), "V,V", "Label values that make class 1; the rest make 0.", commas=True)
    negative: Texts = _setting("columns", (), "V,V", "Those that make 0; other rows are left out.", commas=True)
    group: str | None = _setting("columns", None, "COL", "The column that names the patient, if one has several rows.")
    drop: Texts = _varying("columns", (), "C,C", "Columns to leave out.", commas=True)
    categorical: Texts = _varying("columns", (), "C,C", "Columns whose values are codes.", commas=True)
    levels: Texts = _setting("columns", (), "COL=V,V", "A column's levels, in order; the first is the reference.")
    numeric: Texts = _varying("columns", (), "C,C", "Measurements, though they look like identifiers.", commas=True)
    missing: Texts = _setting("columns", (), "[COL=]V", "A further spelling of a missing value.")
    not_missing: Texts = _setting("columns", (), "[COL=]V", "A spelling, such as NA, that is a real value.")
    recode: Texts = _setting("columns", (), "[SITE:]COL:OLD=NEW", "Read a value as another, at one site or at all.")
    merge_levels: Texts = _setting(
        "columns", (), "C,C", "Columns where case and a final dot do not count.", commas=True
    )
    distinct_levels: Texts = _setting("columns", (), "C,C", "Columns where they do count.", commas=True)
    complete_cases: bool | None = _setting(
        "columns", None, "", "Leave out incomplete rows in place of imputing (default with a formula or a family)."
    )

    encoding: Texts = _setting("format", (), "[SITE=]E", "The text encoding, if not UTF-8.")
    sheet: Texts = _setting("format", (), "[SITE=]S", "The sheet of a workbook.")
    separator: Texts = _setting("format", (), "[SITE=]S", "comma, semicolon, tab or bar, where it is not found.")
    decimal: Texts = _setting("format", (), "[SITE=]M", "point or comma, where the file does not show it.")
    header_line: Texts = _setting("format", (), "[SITE=]N", "The line of the header, where it is not found.")
    no_header: bool = _setting("format", False, "", "The files have no header; columns are numbered from 1.")

    strategy: str = _varying(
        "method",
        _Default(FOR_CLASSES),
        "NAME",
        f"{', '.join(STRATEGIES)} (default: {FOR_CLASSES}; newton with a formula, a family or a measured label).",
    )

    class_weight: str | None = _setting("prediction", None, "balanced", "Weight each class by its pooled rarity.")
    scaling: str | None = _varying("prediction", None, "HOW", "standard (default), or none: numbers stay as they are.")
    probability: bool = _varying("prediction", False, "", "Give an SVM, or a fit with class weights, probabilities.")
    threshold: float | str | None = _varying(
        "prediction", None, "X", "Predict the event from this score on; or sensitivity=0.9, or specificity=0.9."
    )
    metric: str | None = _varying("prediction", None, "NAME", "What chooses among lists of settings, such as auc.")
    model: str | None = _varying("evaluation", None, "MODEL", "The saved model to score.")
    event: str | None = _varying(
        "evaluation", None, "CLASS", "Of two classes, the one to measure (default: the second)."
    )
    columns: Texts = _varying("evaluation", (), "C,C", "Those that it needs.")
    by: str | None = _varying("description", None, "COL", "Also describe each group of this column.")
    times: Texts = _varying(
        "description", (), "T,T", "Where to give the survival curves (default: round times).", commas=True
    )

    holdout: float | None = _varying("validation", None, "SHARE", "Validate on this share of each site's rows.")
    cv: int | str | None = _varying("validation", None, "K|sites", "Validate on K folds, or on each site in turn.")
    seed: int = _varying("validation", 0, "N", "Seeds the splits, the folds and the training (0).")
    masked: bool = _varying("validation", False, "", "Mask every sum, so that only totals over the sites are seen.")
    strict: bool = _setting("validation", False, "", "Stop with status 2 at a warning about the data.")

    sites: int | None = _setting("simulation", None, "N", "Split one file into N sites.")
    skew: float | None = _setting("simulation", None, "ALPHA", "The Dirichlet skew of such a split; 0.1 is strong.")
    skew_by: str | None = _setting("simulation", None, "WHAT", "What it skews: label (default), quantity, or a column.")
    site_column: str | None = _setting("simulation", None, "COL", "Split one file into sites by this column.")
    test: str | None = _setting("simulation", None, "FILE", "Score the model on this file.")
    policy: str | None = _setting("simulation", None, "FILE", "Apply this site.toml's policy at every site.")
    audit: str | None = _setting("simulation", None, "DIR", "Keep each site's audit log and model in DIR/NAME.")
    engine: str = _setting("simulation", "embedded", "NAME", "embedded (default), or ray: Flower's simulation engine.")
    jobs: int | None = _setting("simulation", None, "N", "Cores to use (default: all that the process may).")
    device: str = _setting("simulation", "cpu", "NAME", "cpu (default), or cuda for kernel products.")

    consortium: str | None = _setting("consortium", None, "DIR", "Run the study at this consortium's sites.")
    table: str | None = _varying("consortium", None, "NAME", "The table to use, where sites have several.")
    purpose: str | None = _varying("consortium", None, "TEXT", "What the study is for, as the sites are to read it.")

    expected_sites: Texts = _setting("sites", (), "NAME,NAME", "The sites of the study.", commas=True)
    min_sites: int | None = _setting("sites", None, "N", "Go on without a failed site while N remain.")
    wait: float = _setting("sites", 600.0, "SECONDS", "How long sites have to connect, approve or come back (600).")
    timeout: float | None = _setting("sites", None, "SECONDS", "How long a trip may take (deployed: 3600).")

    def __post_init__(self) -> None:
        if isinstance(self.strategy, _Default):
            object.__setattr__(self, "strategy", _Default("newton" if self.formula or self.family else FOR_CLASSES))
        if self.against is not None and self.formula is None:
            raise InputError("⟦against⟧ needs a ⟦formula⟧ to test against it.")
        self._take_label()
        self._check_family()
        rules = {
            "⟦class_weight⟧ takes balanced. For weights of your own, use ⟦weights⟧.": self.class_weight
            not in (None, "balanced"),
            "⟦scaling⟧ takes standard or none.": self.scaling not in (None, "standard", "none"),
            "Choosing within each fold needs ⟦cv=3⟧ or more.": self.cv == 2 and self.chooses,
            "⟦by⟧ and ⟦times⟧ are for describe.": bool(self.by or self.times) and not self.describing,
            "Use ⟦holdout⟧ or ⟦cv⟧, not both.": self.holdout is not None and self.cv is not None,
            "⟦holdout⟧ takes a share between 0 and 1, such as 0.2.": self.holdout is not None
            and not 0 < self.holdout < 1,
            "⟦cv⟧ takes a number of folds from 2 to 100, or the word sites.": self.cv
            not in (None, "sites", *range(2, 101)),
            "Use ⟦sites⟧ or ⟦site_column⟧, not both.": self.sites is not None and self.site_column is not None,
            "The label cannot also be dropped, or name the sites.": self.label
            in {*self.drop, self.site_column} - {None},
            "⟦wait⟧ must be 0 or more seconds, up to a week.": not 0 <= self.wait <= _WEEK,
            "⟦timeout⟧ can be at most a week.": (self.timeout or 0) > _WEEK,
            "⟦skew⟧ needs ⟦sites⟧.": self.skew is not None and self.sites is None,
            "⟦skew_by⟧ needs ⟦sites⟧.": self.skew_by is not None and self.sites is None,
            "⟦engine⟧ takes embedded or ray.": self.engine not in ("embedded", "ray"),
            "⟦seed⟧ must be 0 or more.": self.seed < 0,
            "⟦purpose⟧ takes at most 500 characters.": len(self.purpose or "") > 500,
            "⟦table⟧ takes a name of at most 100 characters.": len(self.table or "") > 100,
            "⟦expected_sites⟧ names a site twice.": len(set(self.expected_sites)) < len(self.expected_sites),
        }
        if (expected := self.expected()) is not None:
            count = expected if isinstance(expected, int) else len(expected)
            too_many = f"min-sites is {self.min_sites}, but the run expects only {counted(count, 'site')}."
            rules[too_many] = (self.min_sites or 0) > count
        for name in ("skew", "jobs", "min_sites", "timeout"):
            value = getattr(self, name)
            rules[f"⟦{name}⟧ must be above 0."] = value is not None and not 0 < value < math.inf
        if broken := [message for message, applies in rules.items() if applies]:
            raise InputError(broken[0])
        if self.metric is not None:
            object.__setattr__(self, "metric", metric_named(self.metric, self.family))
        if self.threshold is not None:
            threshold_of(self.threshold)

    def _take_label(self) -> None:
        """From the left of the formula."""
        formulas = parse_formulas(self.formula, self.against)
        if both := [name for name in formulas.columns() if column_key(name) in map(column_key, self.drop)]:
            raise InputError(f"{quoted(both[0])} is in ⟦formula⟧, so it cannot be in ⟦drop⟧.")
        if formulas.outcome is not None:
            label = formulas.variables[formulas.outcome].source.columns()[0]
            if column_key(self.label or label) != column_key(label):
                raise InputError(f"⟦formula⟧ has the outcome {quoted(label)}, and ⟦label⟧ another. Leave ⟦label⟧ out.")
            object.__setattr__(self, "label", self.label or label)

    @property
    def describing(self) -> bool:
        return self.strategy == description.NAME

    @property
    def evaluating(self) -> bool:
        return self.strategy == EVALUATE

    @property
    def tunes(self) -> bool:
        return any(isinstance(values := getattr(self, name), tuple) and len(set(values)) > 1 for name in SEARCHED)

    @property
    def calibrates(self) -> bool:
        """Whether `probability` has any effect. A logistic model has its own, unless class weights spoil them."""
        entry = STRATEGIES.get(self.strategy)
        is_logistic = entry is not None and "kernel" not in entry.settings
        return bool(self.probability and (self.class_weight or not is_logistic))

    @property
    def chooses(self) -> bool:
        """Whether anything in the model comes from held-back scores."""
        sought = self.threshold is not None and isinstance(threshold_of(self.threshold), Target)
        return self.tunes or self.calibrates or sought

    @property
    def predicts_classes(self) -> bool:
        return family_named(self.family).predicts_classes

    def _check_family(self) -> None:
        """Refuse an unknown family, and any setting that does not suit the family's outcome."""
        family = family_named(self.family)
        if family.outcome_is_number and self.names_its_label(self.categorical):
            raise InputError(
                f"⟦categorical⟧ makes classes of {quoted(self.label or '')}, and the outcome of ⟦family={self.family}⟧ "
                "is a number. For classes use ⟦family=binomial⟧; otherwise take the label out of ⟦categorical⟧."
            )
        if family.needs_time and self.time is None:
            raise InputError(f"⟦family={self.family}⟧ needs ⟦time⟧.")
        if self.time is not None and not family.needs_time and not self.describing:
            suitable = settings_of_families(lambda other: other.needs_time)
            raise InputError(f"⟦time⟧ needs {' or '.join(suitable)}.")
        if self.exposure is not None and not family.takes_exposure:
            suitable = settings_of_families(lambda other: other.takes_exposure)
            raise InputError(f"⟦exposure⟧ needs {' or '.join(suitable)}.")
        if self.positive and family.outcome_is_number:
            raise InputError(f"⟦positive⟧ makes classes, and the outcome of ⟦family={self.family}⟧ is a number.")
        for name in ("class_weight", "probability", "threshold"):
            value = getattr(self, name)
            if value is not None and value is not False and not family.predicts_classes:
                raise InputError(f"⟦{name}⟧ is for classes, so it cannot be combined with ⟦family={self.family}⟧.")

    def as_measurement(self) -> "Study | None":
        """The gaussian fit that takes this study's place, or None if some setting asks for a model of classes."""
        if self.family or self.positive or self.class_weight or self.probability or self.metric:
            return None
        if self.threshold is not None or isinstance(self.strategy, Saved):
            return None
        if self.strategy != "newton":
            of_an_svm = any(getattr(self, name) is not None for name in STRATEGIES[FOR_CLASSES].settings)
            if of_an_svm or not isinstance(self.strategy, _Default):
                return None
        return replace(self, family=DEFAULT_FOR_MEASUREMENTS)

    def as_repeated_classes(self) -> "Study | None":
        """With its label said to be classes, if it repeats a run that took it so."""
        if not isinstance(self.strategy, Repeated) or self.label is None:
            return None
        return replace(self, categorical=(*self.categorical, self.label))

    def names_its_label(self, columns: Collection[str]) -> bool:
        return self.label is not None and column_key(self.label) in map(column_key, columns)

    def as_description(self) -> "Study":
        """Of the same rows and columns, whatever model the settings were for."""
        unused = [
            *names_in("method", "prediction", "evaluation"),
            "family",
            "exposure",
            "against",
            "cv",
            "holdout",
            "test",
            "engine",
        ]
        unset: dict[str, Any] = {setting.name: setting.default for setting in fields(self) if setting.name in unused}
        unset["strategy"] = description.NAME
        return replace(self, **unset)

    @property
    def skew_used(self) -> float | None:
        return _USUAL_SKEW if self.skew is None and self.skew_by is not None else self.skew

    def column_options(self) -> "ColumnOptions":
        from dsml_flower.tables.options import ColumnOptions

        given = {
            name: getattr(self, name) for name in (*names_in("columns"), "site_column", "by", "class_weight", "columns")
        }
        if isinstance(self.cohort, str):  # a site never opens a folder that a coordinator names
            raise InputError("⟦cohort⟧ names a folder that has not been read.")
        given["cohort"] = self.cohort and self.cohort.for_sites()
        given |= {"scaling": "none"} if self.scaling == "none" else {}
        if self.complete_cases is None:  # a mean in place of a gap would make a regression's errors too small
            given["complete_cases"] = bool(self.formula or self.family) and not self.describing
        return ColumnOptions(**given, describing=self.describing)

    def check_recode_sites(self, sites: Collection[str]) -> None:
        from dsml_flower.tables.names import site_among
        from dsml_flower.tables.typing.recodes import sites_in

        for site in () if self.evaluating else sites_in(self.recode):  # a model's are for the sites that it came from
            if site_among(site, sites) is None:
                raise InputError(f"⟦recode⟧ names {quoted(site)}, which is no site.{nearest(site, sites)}")

    def refuse_if_strict(self, warnings: Collection[str]) -> None:
        if self.strict and warnings:
            count = counted(len(warnings), "warning")
            raise InputError("\n".join([f"⟦strict=True⟧ stops at {count} about the data:", *warnings]))

    def file_format(self, site: str) -> "FileFormat":
        """`SITE=VALUE` wins over a bare value."""
        from dsml_flower.tables.options import FileFormat

        values: dict[str, Any] = {}
        for name in set(names_in("format")) - {"no_header"}:
            bare = [entry for entry in getattr(self, name) if "=" not in entry]
            own = [entry.removeprefix(f"{site}=") for entry in getattr(self, name) if entry.startswith(f"{site}=")]
            values[name] = (bare + own or [None])[-1]
        line = values.pop("header_line")
        if line is not None and not line.isdecimal():
            raise InputError(f"⟦header_line⟧ takes the number of a line, not {quoted(line)}.")
        return FileFormat(**values, header_line=line and int(line), no_header=self.no_header)

    def check_format_sites(self, sites: list[str]) -> None:
        for name in set(names_in("format")) - {"no_header"}:
            for entry in getattr(self, name):
                stranger, equals, _ = entry.partition("=")
                if equals and not any(entry.startswith(f"{site}=") for site in sites):
                    raise InputError(f"⟦{name}⟧ names {quoted(stranger)}, which is no site.{nearest(stranger, sites)}")

    def split(self) -> "Split":
        from dsml_flower.tables.rows.splitting import Split

        inner = self.chooses and not isinstance(self.cv, int)
        count = self.cv if isinstance(self.cv, int) else _INNER_FOLDS if inner else 1
        return Split(count=count, holdout=self.holdout or 0.0, seed=self.seed, inner=inner, by_site=self.cv == "sites")

    def validation_method(self, joins: int = 0) -> str:
        if self.evaluating or self.cv == "sites":
            return "external validation" if self.evaluating else "leaving out one site at a time"
        if not self.cv:
            return f"a holdout of {100 * (self.holdout or 0):g}%"
        return f"{'nested ' * self.chooses}{int(self.cv) - joins}-fold cross-validation"

    def expected(self) -> int | Texts | None:
        """One whole number is a count of sites."""
        if len(self.expected_sites) == 1 and self.expected_sites[0].isdecimal():
            return int(self.expected_sites[0])
        return self.expected_sites or None

    def only_for_simulation(self) -> list[str]:
        """The settings of that kind that are set."""
        names = ("files", *names_in("format", "simulation"))
        return [name for name in names if name.replace("_", "-") in self.to_settings()]

    def require_deployable(self) -> None:
        if local := self.only_for_simulation():
            raise InputError(
                f"study.toml sets {quoted(local[0].replace('_', '-'))}, which only a simulation can use. Remove it: "
                "each site's own site.toml names its file, its format and its policy."
            )

    def make_strategy(self) -> "Method":
        from dsml_flower.flower_adapters.strategy import strategy_class

        if self.describing:
            from dsml_flower.analyses.describe.server import Describer

            return Describer(times=self._times(), seed=self.seed)
        if self.evaluating:
            from dsml_flower.analyses.validate.evaluating import Evaluator
            from dsml_flower.models.model import load_model

            # A site that checks a request has no model, and needs none.
            return Evaluator(model=cast(Any, self.model and load_model(self.model)), seed=self.seed)
        if self.strategy not in STRATEGIES:
            raise InputError(f"⟦strategy⟧ takes one of: {', '.join(STRATEGIES)}.{nearest(self.strategy, STRATEGIES)}")
        self._refuse_dsvm_settings_without_it()
        kind = strategy_class(self.strategy)
        given = {name: getattr(self, name) for name in _taken_by(kind) if getattr(self, name) not in (None, ())}
        if "reference" in given:
            if not all("=" in entry for entry in given["reference"]):
                raise InputError("⟦reference⟧ takes COLUMN=LEVEL.")
            given["reference"] = dict(entry.split("=", 1) for entry in given["reference"])
        return kind(**given, seed=self.seed)

    def _refuse_dsvm_settings_without_it(self) -> None:
        """Whoever gives one of them and names no strategy expects DSVM, and would get another model."""
        if not isinstance(self.strategy, _Default):
            return
        for name in _OF_DSVM:
            if getattr(self, name) is not None:
                raise InputError(
                    f"⟦{name}⟧ is a setting of DSVM. Add ⟦strategy=dsvm⟧, or leave ⟦{name}⟧ out: the default strategy, "
                    f"{self.strategy}, sends no rows."
                )

    def _times(self) -> list[float]:
        with suppress(ValueError):
            if len(times := list(map(float, self.times))) <= 200 and all(0 <= one < math.inf for one in times):
                return times
        raise InputError("⟦times⟧ takes up to 200 numbers of 0 or more.")

    def resolved(self, strategy: "Method") -> "Study":
        """With that strategy's own settings, defaults included, and no other strategy's."""
        from dsml_flower.methods.base import values_of

        taken = _taken_by(type(strategy))
        method = {f.name: getattr(strategy, f.name) if f.name in taken else f.default for f in _fields_in("method")}
        if "reference" in taken:
            method["reference"] = tuple(f"{column}={level}" for column, level in (method["reference"] or {}).items())
        plain = {name: value.item() if getattr(value, "ndim", 1) == 0 else value for name, value in method.items()}
        for name in set(SEARCHED) & set(taken):
            values = tuple(dict.fromkeys(values_of(plain[name])))
            plain[name] = values if len(values) > 1 else values[0]
        plain["strategy"] = strategy._name
        study = replace(self, **plain)
        if study.tunes and (study.cv, study.holdout, study.test) == (None, None, None):
            study = replace(study, cv=_INNER_FOLDS)  # or the only scores to be seen would be those that chose
        strategy.require_suited(study.column_options())
        return study

    def having(self, **settings: Any) -> "Study":
        return replace(self, **settings)

    def without(self, *names: str) -> "Study":
        unset: dict[str, Any] = {setting.name: setting.default for setting in fields(self) if setting.name in names}
        return replace(self, **unset)

    def ignored_by(self, strategy: str) -> dict[str, str]:
        """The methods' settings that were given here, and that the strategy which ran has no use for. Each says why."""
        ignored = {}
        for name in names_in("method"):
            takers = [taker for taker, entry in STRATEGIES.items() if name in entry.settings]
            if takers and strategy not in takers and getattr(self, name) not in (None, ()):
                ignored[name] = f"{strategy} has no such setting. It is for ⟦strategy={takers[0]}⟧."
        return ignored

    def without_defaults(self) -> "Study":
        """A run records its strategy's defaults, and another strategy must not inherit them."""
        usual = self.resolved(Study(strategy=str(self.strategy)).make_strategy())
        same = {name for name in names_in("method") if getattr(self, name) == getattr(usual, name)}
        return self.without(*same - {"strategy"})

    def to_settings(self) -> dict[str, Any]:
        """What differs from an empty study, under the keys of study.toml."""
        values = {f.name: getattr(self, f.name) for f in fields(self)}
        changed = {f.name for f in fields(self) if values[f.name] != f.default} | {"strategy", "seed"}
        values["strategy"] = str(self.strategy)
        if isinstance(self.cohort, EarlierRows):
            values["cohort"] = self.cohort.to_settings()
        return {n.replace("_", "-"): list(v) if isinstance(v, tuple) else v for n, v in values.items() if n in changed}


def _fields_in(*groups: str) -> list[Any]:
    return [setting for setting in fields(Study) if setting.metadata["group"] in groups]


def names_in(*groups: str) -> list[str]:
    return [setting.name for setting in _fields_in(*groups)]


def outside_any_scope() -> frozenset[str]:
    return frozenset(setting.name for setting in fields(Study) if setting.metadata.get("varies"))


VARIED = ("strategy", "skew", *SEARCHED)  # `compare` takes lists of these
NOT_COMPARED = (
    *("family", "exposure", "time", "against", "se", "unadjusted", "by_site", "firth", "probability", "threshold"),
    *("audit", "engine", "rounds"),
)
EVALUATION_SETTINGS = [
    *(
        "label",
        "positive",
        "negative",
        "where",
        "cohort",
        "time",
        "exposure",
        "group",
        "missing",
        "not_missing",
        "recode",
    ),
    *("event", "merge_levels", "distinct_levels", "complete_cases", "masked", "strict", "seed"),
    *names_in("format", "sites"),
    *(name for name in names_in("simulation") if name != "test"),
]


def _taken_by(kind: type) -> list[str]:
    own = {setting.name for setting in fields(kind)} - set(getattr(kind, "_for_stock_clients", ()))
    return [name for name in names_in("method") if name in own]


def study_of(strategy: "Method", keywords: Mapping[str, Any], groups: Collection[str]) -> Study:
    """The study that a call from Python describes. The strategy's seed and waiting are the defaults."""
    from dsml_flower.methods.base import Tunable

    allowed = names_in(*groups)
    values = {name: getattr(strategy, name) for name in ("seed", "min_sites", "wait", "expected_sites")}
    for name, value in keywords.items():
        if name not in allowed:
            hint = " Give it to the strategy." if name in names_in("method") else nearest(name, allowed)
            raise InputError(f"{quoted(name)} is not a setting here.{hint}")
        values[name] = value
    holders = dict.fromkeys(("family", "against"), server_half("newton"))
    for name, holder in (holders | dict.fromkeys(set(names_in("prediction")) - {"metric"}, Tunable)).items():
        if isinstance(strategy, holder) and (own := getattr(strategy, name)) is not None:
            if values.get(name) not in (None, own):
                raise InputError(f"The strategy has one {name}, and the study another. Give it once.")
            values[name] = own
    return study_with(values | {"strategy": strategy._name}).resolved(strategy)


def study_with(keywords: Mapping[str, Any]) -> Study:
    from dsml_flower.support.serialisation.toml import settings_from  # the same checks as for a study.toml

    if isinstance(keywords.get("levels"), Mapping):
        keywords = {**keywords, "levels": as_entries(keywords["levels"])}
    plain = {name: _plain(value) for name, value in keywords.items() if value is not None}
    if "cohort" in plain:
        from dsml_flower.study.earlier_result import earlier_rows

        plain["cohort"] = earlier_rows(keywords["cohort"]).to_settings()
    return settings_from(Study, plain, "The settings")


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return [f"{key}={item}" for key, item in value.items()]
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Collection) and not isinstance(value, str):
        return [_plain(item) for item in value]
    return fspath(value) if isinstance(value, PathLike) else value
