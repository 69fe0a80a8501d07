"""The methods that a comparison scores: the strategies that were asked for, and the baselines."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import MISSING, dataclass, replace
from functools import partial
from typing import Any

from dsml_flower.analyses.compare import baselines, boosting
from dsml_flower.analyses.compare.baselines import Baseline, EquivalentSetting, LoneSiteChooser, TablesAtHand
from dsml_flower.analyses.compare.choices import Choices
from dsml_flower.analyses.compare.regressions import LoneRegressionChooser, NoPredictors, PooledRegression
from dsml_flower.analyses.compare.settings import NOT_COMPARED
from dsml_flower.analyses.fit.choosing import Chooser
from dsml_flower.analyses.fit.trials.choosing import chooser_for
from dsml_flower.families import Family, family_named
from dsml_flower.methods.base import Candidate, Method
from dsml_flower.methods.catalogue import entry_named, variants
from dsml_flower.report.comparison import Kind
from dsml_flower.study.prediction_settings import OF_PROBABILITIES
from dsml_flower.study.session import Session
from dsml_flower.study.setting_list import tunable_names
from dsml_flower.study.settings import Study
from dsml_flower.tables.class_weights import as_one_text


@dataclass(frozen=True, eq=False)
class Entrant:
    """One method of a comparison, which gets one row of its table."""

    name: str
    kind: Kind
    study: Study  # The defaults that depend on the method are filled in.
    method: Method  # It has all its lists of settings.
    # One of those lists, if it was converted from another setting's, as SGD's penalties are from the values of C.
    equivalent: EquivalentSetting | None = None
    make_chooser: Callable[[Session, Method, Study], Chooser] = chooser_for
    is_boosting: bool = False  # Its method only has the columns agreed, and `boosting.boost` trains it.

    @property
    def is_federated(self) -> bool:
        """Whether it trains through messages, and so under the policy and any masking."""
        return self.kind == "strategy"

    def reported_settings(self, candidate: Candidate, choices: Choices) -> dict[str, Any]:
        """Return the candidate's values of the settings that were searched, or that the pooled baselines can tune."""
        shown = {*choices.searched(), *_tunable_in(baselines.SVM), *_tunable_in(baselines.REGRESSION)}
        values = candidate.method.settings() | candidate.settings
        if self.equivalent is not None:
            position = self.equivalent.values.index(values[self.equivalent.name])
            values[self.equivalent.source] = self.equivalent.source_values[position]
            shown.add(self.equivalent.name)
        in_order = dict.fromkeys([*tunable_names(), *values])
        return {name: values[name] for name in in_order if name in shown and values.get(name) is not None}


def _tunable_in(strategy: str) -> list[str]:
    return [name for name, setting in entry_named(strategy).settings.items() if setting.tunable]


@dataclass(frozen=True)
class Lineup:
    """Makes the entrants for one split into sites."""

    study: Study  # Its `metric` is the one that ranks the methods.
    choices: Choices
    at_hand: TablesAtHand  # The sites' rows themselves, which only the baselines may read.

    def entrants(self, fedavg: type[Baseline], rows_by_class: Mapping[str, int]) -> list[Entrant]:
        """Return the strategies, and then the baselines. `fedavg` is handed in, since Flower's own loop trains it."""
        strategies = _with_distinct_names(list(self._strategies()))
        family = family_named(self.study.family)
        if family.predicts_classes:
            return strategies + self._baselines_for_classes(fedavg, rows_by_class)
        return strategies + self._baselines_for(family)

    def _baselines_for_classes(self, fedavg: type[Baseline], rows_by_class: Mapping[str, int]) -> list[Entrant]:
        return [
            self._baseline("Flower's FedAvg", baselines.SGD, fedavg),
            self._baseline("pooled SVM", baselines.SVM, baselines.PooledSVM),
            self._baseline("pooled logistic", baselines.REGRESSION, baselines.PooledLogistic),
            self._boosting(),
            *self._each_site_alone("SVM", baselines.SVM, LoneSiteChooser),
            *self._each_site_alone("logistic", baselines.REGRESSION, LoneSiteChooser),
            self._untuned("commonest class", "guess", partial(baselines.CommonestClass, rows_by_class=rows_by_class)),
        ]

    def _baselines_for(self, family: Family) -> list[Entrant]:
        """Return the baselines for an outcome without classes."""
        entrants = [self._baseline(f"pooled {family.short_name}", baselines.REGRESSION, PooledRegression)]
        if boosting.suits(family):
            entrants.append(self._boosting())
        entrants += self._each_site_alone(family.short_name, baselines.REGRESSION, LoneRegressionChooser)
        entrants.append(self._untuned(f"overall {family.modelled}", "guess", NoPredictors))
        return entrants

    def _strategies(self) -> Iterator[Entrant]:
        """Yield an entrant for each strategy object, and one for each variant of a strategy that was given by name."""
        for strategy in self.choices.strategies:
            if isinstance(strategy, Method):
                yield self._given_as_an_object(strategy)
                continue
            titles = {}  # By study, since the user may have asked for the variant already.
            for title, settings in variants(strategy):
                titles[self.study.having(strategy=strategy, **settings)] = title
            for study, title in titles.items():
                yield self._given_by_name(title, "strategy", study)

    def _given_as_an_object(self, method: Method) -> Entrant:
        """Return an entrant that keeps the settings of the object, but has the seed of the comparison."""
        settings = {name: value for name, value in method.settings_for_the_study().items() if name not in NOT_COMPARED}
        if isinstance(settings.get("class_weight"), Mapping):
            settings["class_weight"] = as_one_text(settings["class_weight"])
        study = self.study.having(**settings).having(seed=self.study.seed)
        return Entrant(method.strategy_name(), "strategy", _resolved(study, method), method.with_seed(study.seed))

    def _given_by_name(self, title: str, kind: Kind, study: Study) -> Entrant:
        """Return an entrant for the study's strategy, with the comparison's lists of settings."""
        lists = self._lists_for(study.strategy_name)
        equivalent = None
        if study.strategy_name == baselines.SGD:
            n_rows = sum(table.n_rows for table in self.at_hand.tables.values())
            equivalent = baselines.sgd_penalties(self.choices.lists, n_rows)
        if equivalent is not None:
            lists[equivalent.name] = equivalent.values
        settings = {name: values[0] if len(values) == 1 else tuple(values) for name, values in lists.items()}
        method = study.having(**settings).make_method()
        return Entrant(title, kind, _resolved(study, method), method, equivalent)

    def _lists_for(self, strategy: str) -> dict[str, list[Any]]:
        """Return the values to try for each of the strategy's tunable settings, with its default in place of None."""
        lists = {}
        for name, setting in entry_named(strategy).settings.items():
            if name not in self.choices.lists:
                continue
            default = setting.default
            if default is None or default is MISSING:
                default = baselines.BASELINE_DEFAULTS.get(name)
            lists[name] = [default if value is None else value for value in self.choices.lists[name]]
        return lists

    def _baseline(self, title: str, strategy: str, baseline_class: type[Baseline]) -> Entrant:
        """Return an entrant that has a strategy's settings, but is trained by `baseline_class`."""
        entrant = self._given_by_name(title, "baseline", self.study.having(strategy=strategy))
        return replace(entrant, method=baseline_class(inner=entrant.method, at_hand=self.at_hand))

    def _each_site_alone(self, model_name: str, strategy: str, chooser: type[LoneSiteChooser]) -> Iterator[Entrant]:
        """Yield an entrant for each site, which trains and tunes the strategy on that site's rows only."""
        for site in sorted(self.at_hand.tables):
            entrant = self._given_by_name(f"{site} alone, {model_name}", "alone", self.study.having(strategy=strategy))
            yield replace(entrant, make_chooser=partial(chooser, site=site, at_hand=self.at_hand))

    def _boosting(self) -> Entrant:
        return replace(self._untuned("pooled boosting", "baseline", Baseline), is_boosting=True)

    def _untuned(self, title: str, kind: Kind, make_baseline: Callable[..., Baseline]) -> Entrant:
        """Return an entrant that has no settings. Its columns are agreed as a regression's are."""
        study = self.study.having(strategy=baselines.REGRESSION)
        regression = study.make_method()
        method = make_baseline(inner=regression, at_hand=self.at_hand)
        return Entrant(title, kind, _resolved(study, regression), method)


def _resolved(study: Study, method: Method) -> Study:
    """Return the study in which `fit` would choose the method's settings, and score it on the comparison's rows."""
    resolved = study.resolved(method)
    if study.cv is None:  # Tuning takes a `cv` only for want of other validation, and a comparison always has some.
        resolved = replace(resolved.without("cv"), has_test_table=study.holdout is None)
    if study.metric in OF_PROBABILITIES and not resolved.has_own_probabilities:
        resolved = resolved.having(metric="auc")
    return resolved


def _with_distinct_names(entrants: list[Entrant]) -> list[Entrant]:
    """Number the second and later entrants of one name, as when one class is given with different settings."""
    names = [entrant.name for entrant in entrants]
    renamed = []
    for index, entrant in enumerate(entrants):
        n_earlier = names[:index].count(entrant.name)
        renamed.append(replace(entrant, name=f"{entrant.name} ({n_earlier + 1})") if n_earlier else entrant)
    return renamed
