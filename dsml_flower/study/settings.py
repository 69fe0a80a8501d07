"""A study's settings: the flags of `fit`, the keys of study.toml and the keywords in Python.

`--help` imports this module, so it imports nothing heavy.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import TYPE_CHECKING, Any

from dsml_flower.families import DEFAULT_FOR_MEASUREMENTS, family_named, settings_of_families
from dsml_flower.methods import catalogue
from dsml_flower.methods.settings import make_method, required_fields, settings_with_values
from dsml_flower.study.prediction_settings import Target, metric_named, threshold_of
from dsml_flower.study.setting_groups import (
    ColumnSettings,
    ConsortiumSettings,
    DescriptionSettings,
    EvaluationSettings,
    FormatSettings,
    PredictionSettings,
    RunSettings,
    SimulationSettings,
    StrategySetting,
    ValidationSettings,
    WaitingSettings,
)
from dsml_flower.study.setting_list import OF_THE_STUDY, all_settings, names_in
from dsml_flower.support.declared_settings import Setting, is_list, values_of
from dsml_flower.support.errors import InputError
from dsml_flower.support.text import nearest, quoted
from dsml_flower.tables.private.settings import DEFAULT_DELTA, check_privacy_settings
from dsml_flower.tables.rows.earlier_rows import EarlierRows

if TYPE_CHECKING:
    from dsml_flower.methods.base import Method
    from dsml_flower.tables.options import ColumnOptions
    from dsml_flower.tables.rows.splitting import Split

# The kinds of study. study.toml and report.json name the last two in the place of a strategy.
FIT = "fit"
DESCRIBE = "describe"
EVALUATE = "evaluate"

_FOLDS = 5  # of a study that needs some, and names no number


class Provenance(Enum):
    """Where a study's settings come from."""

    GIVEN = auto()  # From flags or keywords, or from a study.toml that somebody wrote.
    SAVED = auto()  # From a study.toml that a run wrote. With no family that run fitted classes, so this one must.
    REPEATED = auto()  # The same, and its label and rows are still those of that run.


@dataclass(frozen=True, kw_only=True)
class Study(
    RunSettings,
    ColumnSettings,
    FormatSettings,
    StrategySetting,
    PredictionSettings,
    EvaluationSettings,
    DescriptionSettings,
    ValidationSettings,
    SimulationSettings,
    ConsortiumSettings,
    WaitingSettings,
):
    """All groups of settings, with the checks and the consequences that span several groups."""

    # The methods' settings, as study.toml has them. One that is absent takes its method's default.
    method_settings: Mapping[str, Any] = field(default_factory=dict, hash=False)
    provenance: Provenance = field(default=Provenance.GIVEN, compare=False)
    has_test_table: bool = False  # A caller from Python has given one, in the place of a file.
    # What `resolved` has learnt from the method.
    tunes: bool = False  # Some setting has a list to choose from.
    has_own_probabilities: bool = True
    tries_methods: bool = False  # It is `auto`.
    unasked_folds: int = 0  # How many `auto` may hold back of its own accord. Where sites refuse, it tries fewer.

    def __post_init__(self) -> None:
        object.__setattr__(self, "label", self._checked_label(self.site_column))
        check_privacy_settings(self.epsilon, self.delta, self.bounds, of_a_saved_model=bool(self.columns))
        self._check_family()
        self._check_prediction()
        if self.cv == 2 and self.chooses:
            raise InputError("Choosing within each fold needs ⟦cv=3⟧ or more.")
        if self.by and self.analysis != DESCRIBE:
            raise InputError("⟦by⟧ is for describe.")
        self._check_survival()
        self._check_imputation()
        self._check_propensity()
        self._refuse_prediction_under_a_score()
        self._check_validation()
        self._check_simulation()
        if self.label is not None and self.label in (*self.drop, self.site_column):
            raise InputError("The label cannot also be dropped, or name the sites.")
        self._check_consortium()
        self._check_waiting()
        if self.metric is not None:
            object.__setattr__(self, "metric", metric_named(self.metric, self.family))
        if self.threshold is not None:
            threshold_of(self.threshold)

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
        if family.keeps_competing_at_risk and not self.competing:
            raise InputError(f"⟦family={self.family}⟧ needs ⟦competing⟧, for the values that are competing events.")
        if self.time is not None and not family.needs_time and self.analysis != DESCRIBE:
            suitable = settings_of_families(lambda other: other.needs_time)
            raise InputError(f"⟦time⟧ needs {' or '.join(suitable)}.")
        if self.exposure is not None and not family.takes_exposure:
            suitable = settings_of_families(lambda other: other.takes_exposure)
            raise InputError(f"⟦exposure⟧ needs {' or '.join(suitable)}.")
        if self.positive and family.outcome_is_number:
            raise InputError(f"⟦positive⟧ makes classes, and the outcome of ⟦family={self.family}⟧ is a number.")
        if self.positive and family.is_ordered:
            raise InputError(
                f"⟦positive⟧ makes two classes, and ⟦family={self.family}⟧ keeps them all. Leave out one of the two, "
                "or merge classes with ⟦recode⟧."
            )
        if not family.predicts_classes:
            self._refuse_settings_for_classes()

    def _check_survival(self) -> None:
        """Refuse a setting of survival analysis in a study that has no time to an event."""
        if self.baseline not in (None, "site", "shared"):
            raise InputError("⟦baseline⟧ takes site or shared.")
        if self.time is not None or self.analysis == EVALUATE:  # A saved model brings its own time.
            self.times_as_numbers()
            return
        for name in ("entry", "competing", "baseline", "times"):
            if getattr(self, name):
                raise InputError(f"⟦{name}⟧ is for a time to an event, so it needs ⟦time⟧.")

    def _refuse_prediction_under_a_score(self) -> None:
        if self.propensity is None:
            return
        given = [name for name in ("cv", "holdout", "test", "threshold") if getattr(self, name) is not None]
        if self.probability:
            given.append("probability")
        if self.tunes or given:
            setting = "a list of values to choose from" if self.tunes else f"⟦{given[0]}⟧"
            raise InputError(
                f"⟦propensity⟧ cannot be combined with {setting}: a weighted model estimates a treatment's effect, and "
                "is not meant to predict the patients as they were treated."
            )

    def _refuse_settings_for_classes(self) -> None:
        for name in ("class_weight", "probability", "threshold"):
            value = getattr(self, name)
            if value is not None and value is not False:  # A threshold of 0 counts as given.
                raise InputError(f"⟦{name}⟧ is for classes, so it cannot be combined with ⟦family={self.family}⟧.")

    # What kind of study it is.

    @property
    def analysis(self) -> str:
        return self.strategy if self.strategy in (DESCRIBE, EVALUATE) else FIT

    @property
    def strategy_name(self) -> str:
        """The strategy that was named, or else the default for the study's model."""
        if self.strategy is not None:
            return self.strategy
        return catalogue.default_for(vars(self), self.method_settings)

    @property
    def _is_additive(self) -> bool:
        """Whether an outcome without classes gets the additive model, which has a cell for each column's gaps."""
        return self.strategy_name in (catalogue.DEFAULT, catalogue.ADDITIVE)

    @property
    def predicts_classes(self) -> bool:
        return family_named(self.family).predicts_classes

    @property
    def calibrates(self) -> bool:
        """Whether `probability` has any effect. A model may have its own, unless class weights spoil them."""
        return bool(self.probability and (self.class_weight or not self.has_own_probabilities))

    @property
    def seeks_threshold(self) -> bool:
        return self.threshold is not None and isinstance(threshold_of(self.threshold), Target)

    @property
    def holds_trials(self) -> bool:
        """Whether `auto` sets two methods against each other. Within one of two folds, it has no rows to judge by."""
        return self.unasked_folds > 2 and self.cv != 2 and self.predicts_classes

    @property
    def validates_by_default(self) -> bool:
        """Whether `auto` holds back rows for a score, since the study asks for none."""
        is_scored = self.cv is not None or self.holdout is not None or self.test is not None
        return self.unasked_folds > 0 and not (is_scored or self.has_test_table)

    @property
    def chooses(self) -> bool:
        """Whether anything in the model comes from held-back scores."""
        return self.tunes or self.calibrates or self.seeks_threshold or self.holds_trials

    # Other studies that are made from it.

    def having(self, **settings: Any) -> "Study":
        """Return a copy with these settings, which may be a method's. Such a setting is unset by None."""
        of_the_study = {name: value for name, value in settings.items() if name in OF_THE_STUDY}
        given = {name: value for name, value in settings.items() if name not in OF_THE_STUDY}
        of_methods = {**self.method_settings, **given}
        of_methods = {name: value for name, value in of_methods.items() if value not in (None, ())}
        if "strategy" in settings:
            of_the_study["provenance"] = Provenance.GIVEN
        if "strategy" in settings or given:  # What was learnt from the method may no longer hold.
            of_the_study |= {"tunes": False, "has_own_probabilities": True, "tries_methods": False, "unasked_folds": 0}
        return replace(self, **of_the_study, method_settings=of_methods)

    def without(self, *names: str) -> "Study":
        return self.having(**{setting.name: setting.default for setting in all_settings() if setting.name in names})

    def as_measurement(self) -> "Study | None":
        """Return the gaussian study that takes this one's place, or None if some setting asks for classes."""
        if self.family or self.positive or self.class_weight or self.probability or self.metric:
            return None
        if self.threshold is not None or self.provenance is not Provenance.GIVEN:
            return None
        if self._is_additive:  # The family alone would mean a regression.
            return replace(self, family=DEFAULT_FOR_MEASUREMENTS, strategy=self.strategy_name)
        if self.strategy_name != catalogue.DEFAULT_FOR_FORMULAS:
            of_the_classifier = catalogue.entry_named(catalogue.DEFAULT_SVM).settings
            if self.strategy is not None or any(name in of_the_classifier for name in self.method_settings):
                return None
        return replace(self, family=DEFAULT_FOR_MEASUREMENTS)

    def as_repeated_classes(self) -> "Study | None":
        """Return the study with its label declared to be classes, if it repeats a saved run.

        A label of many numbers, such as 0 to 20, is refused as a possible count. A saved study.toml with no family
        shows that its run fitted them as classes all the same, and repeating it must give that model again.
        """
        if self.provenance is not Provenance.REPEATED or self.label is None:
            return None
        return replace(self, categorical=(*self.categorical, self.label))

    def as_description(self) -> "Study":
        """Return the description of the same rows and columns, whatever model the settings were for."""
        of_models = {*names_in("method", "evaluation"), *settings_of_models()}
        if self.analysis != DESCRIBE:
            of_models |= {"impute", "auxiliary"}
        unset = {setting.name: setting.default for setting in all_settings() if setting.name in of_models}
        return self.having(**unset | {"strategy": DESCRIBE})

    # Its method.

    def make_method(self) -> "Method":
        """Return the study's method, made with those of the given settings that it has."""
        entry = catalogue.entry_named(self.strategy_name)
        if self.strategy is None:
            catalogue.require_strategy_for(self.method_settings)
        keywords = {
            name: _for_python(setting, self.method_settings[name])
            for name, setting in entry.settings.items()
            if name in self.method_settings
        }
        for name in required_fields(entry.method_class()):
            if name not in entry.settings:
                raise InputError(
                    f"The field {name} of {entry.name} has no default and can have no flag. Give it a default, or "
                    "run the method from Python."
                )
            if name not in keywords:
                raise InputError(f"{entry.name} needs ⟦{name}⟧, which has no default.")
        return make_method(entry.method_class(), keywords, seed=self.seed)

    def resolved(self, method: "Method") -> "Study":
        """Return the study with that method's settings, defaults included, and with no other method's."""
        method_settings = {}
        for setting, given in settings_with_values(method):
            value = _for_a_file(setting, given)
            if setting.name not in OF_THE_STUDY and value not in (None, ()):
                method_settings[setting.name] = value
        study = replace(
            self,
            strategy=method.strategy_name(),
            method_settings=method_settings,
            provenance=Provenance.GIVEN,
            tunes=any(len(values) > 1 for values in method.tuning_lists().values()),
            has_own_probabilities=method.needs().gives_probabilities,
            tries_methods=method.tries_methods,
            unasked_folds=_FOLDS if method.tries_methods else 0,
        )
        is_scored = study.cv is not None or study.holdout is not None or study.test is not None
        if study.tunes and not is_scored and study.epsilon is None:
            study = replace(study, cv=_FOLDS)  # Otherwise the only scores to be seen would be those that chose.
        method.require_suited(study.column_options())
        return study

    def ignored_by(self, strategy: str) -> dict[str, str]:
        """Return the given settings that this strategy does not have, each with a sentence that says so."""
        entries = catalogue.all_strategies()
        ignored = {}
        for name in names_in("method"):
            takers = [taker for taker, entry in entries.items() if name in entry.settings]
            if name in self.method_settings and strategy not in takers:
                ignored[name] = f"{strategy} has no such setting. It is for ⟦strategy={takers[0]}⟧."
        return ignored

    def without_defaults(self) -> "Study":
        """Drop the settings that only record the strategy's defaults, since another strategy must not inherit them."""
        try:
            default_method = Study(strategy=self.strategy_name).make_method()
        except InputError:  # The strategy is not installed or has a required setting, so its defaults are not known.
            return self
        defaults = self.resolved(default_method).method_settings
        return self.without(*(name for name, value in self.method_settings.items() if value == defaults.get(name)))

    # What follows from it for the sites.

    def column_options(self) -> "ColumnOptions":
        from dsml_flower.tables.options import ColumnOptions

        if isinstance(self.cohort, str):  # A site never opens a folder that a coordinator names.
            raise InputError("⟦cohort⟧ names a folder that has not been read.")
        names = (*names_in("columns"), "site_column", "by", "class_weight", "columns")
        options = {name: getattr(self, name) for name in names}
        if self.cohort is not None:
            options["cohort"] = self.cohort.for_sites()
        if self.epsilon is not None:
            options["delta"] = self.delta or DEFAULT_DELTA
        if self.scaling == "none":
            options["scaling"] = "none"
        if self.baseline == "site":
            options["baseline"] = None
        if self.analysis == DESCRIBE:  # Its sites give the same totals, whatever times are shown.
            options["times"] = ()
        if self.complete_cases is None:  # A mean in place of a gap would make a regression's standard errors too small.
            is_a_regression = bool(self.formula or self.family) and self.analysis != DESCRIBE
            keeps_gaps = self.impute is not None or self._is_additive
            options["complete_cases"] = is_a_regression and not keeps_gaps
        return ColumnOptions(**options, describing=self.analysis == DESCRIBE)

    def split(self) -> "Split":
        from dsml_flower.tables.rows.splitting import Split

        if isinstance(self.cv, int):
            return Split(count=self.cv, seed=self.seed)
        n_parts = _FOLDS if self.chooses else 1
        return Split(
            count=self.unasked_folds if self.validates_by_default else n_parts,
            holdout=self.holdout or 0.0,
            seed=self.seed,
            inner=self.chooses and not self.validates_by_default,
            by_site=self.cv == "sites",
            optional=self.tries_methods,
        )

    def validation_method(self, n_folds_merged: int = 0) -> str:
        """Return how a fit is validated, in words.

        Folds that would hold too few patients are merged, and each merge leaves one fold fewer than `cv`.
        """
        if self.cv == "sites":
            return "leaving out one site at a time"
        if self.holdout:
            return f"a holdout of {100 * self.holdout:g}%"
        cross_validation = f"{int(self.cv or self.unasked_folds) - n_folds_merged}-fold cross-validation"
        return f"nested {cross_validation}" if self.chooses else cross_validation

    def check_recode_sites(self, sites: Collection[str]) -> None:
        """Refuse a recode for a site that the study does not have."""
        from dsml_flower.tables.names import site_among
        from dsml_flower.tables.typing.recodes import sites_in

        if self.analysis == EVALUATE:  # A saved model's recodes are for the sites that it came from.
            return
        for site in sites_in(self.recode):
            if site_among(site, sites) is None:
                raise InputError(f"⟦recode⟧ names {quoted(site)}, which is no site.{nearest(site, sites)}")

    def only_for_simulation(self) -> list[str]:
        """Return the names of the settings that are set, and that only a simulation can use."""
        keys = self.to_settings()
        return [name for name in ("files", *names_in("format", "simulation")) if name.replace("_", "-") in keys]

    def require_deployable(self) -> None:
        local = self.only_for_simulation()
        if local:
            raise InputError(
                f"study.toml sets {quoted(local[0].replace('_', '-'))}, which only a simulation can use. Remove it: "
                "each site's own site.toml names its file, its format and its policy."
            )

    def to_settings(self) -> dict[str, Any]:
        """Return the strategy, the seed, and whatever differs from an empty study, under the keys of study.toml."""
        values = {**self.method_settings, **vars(self), "strategy": self.strategy_name}
        if isinstance(self.cohort, EarlierRows):
            values["cohort"] = self.cohort.to_settings()
        settings = {}
        for setting in all_settings():
            value = values.get(setting.name, setting.default)
            if value != setting.default or setting.name == "seed":
                settings[setting.name.replace("_", "-")] = list(value) if isinstance(value, tuple) else value
        return settings


def settings_of_models() -> list[str]:
    """Return the study's own settings that only a study with a model has a use for."""
    return [
        "family",
        "exposure",
        "against",
        "baseline",
        "effect",
        "cv",
        "holdout",
        "test",
        "engine",
        *names_in("prediction"),
    ]


def _for_python(setting: Setting, value: Any) -> Any:
    """Return a method's setting as its class takes it. In a file, a mapping is a list of KEY=VALUE."""
    takes_one_value = not (setting.tunable or setting.is_mapping or setting.is_list_of_texts)
    if takes_one_value and is_list(value):  # Another method's setting of this name has made the flag take a list.
        raise InputError(f"With this strategy, ⟦{setting.name}⟧ takes one value.")
    if not setting.is_mapping:
        return value
    if not all("=" in entry for entry in value):
        raise InputError(f"⟦{setting.name}⟧ takes {setting.entry_form}.")
    return dict(entry.split("=", 1) for entry in value)


def _for_a_file(setting: Setting, value: Any) -> Any:
    """Return a method's setting as study.toml has it."""
    if setting.is_mapping:
        return tuple(f"{key}={item}" for key, item in (value or {}).items())
    if getattr(value, "ndim", None) == 0:  # One of NumPy's numbers.
        return value.item()
    if not is_list(value):
        return value
    if not setting.tunable:
        return tuple(values_of(value))
    distinct = tuple(dict.fromkeys(values_of(value)))
    return distinct[0] if len(distinct) == 1 else distinct
