"""The methods side by side, at each skew and over several seeds.

The *skew* says how unlike the sites are when one table is dealt out to them at random. A *deal* is one such split, and
a *contest* trains and scores every method on it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dsml_flower.analyses.compare.baselines import REGRESSION, SGD, SVM, Baseline
from dsml_flower.analyses.compare.choices import Choices, choices_of
from dsml_flower.analyses.compare.results import Departures, over_seeds
from dsml_flower.analyses.compare.suitability import all_suit, require_comparable
from dsml_flower.disclosure.policy import Policy
from dsml_flower.engines.local.contest import Contest
from dsml_flower.engines.local.external_table import ExternalRows, is_a_site, matched_in_test, read_test_rows
from dsml_flower.engines.local.local_cohort import require_cohort
from dsml_flower.engines.local.local_sites import TEST, agreement_of, class_totals, read_sites, split_sites
from dsml_flower.engines.local.owner_warnings import owner_warnings
from dsml_flower.engines.local.simulate import policy_of
from dsml_flower.evaluation.measures import RARE
from dsml_flower.families import family_named
from dsml_flower.methods.base import Method
from dsml_flower.methods.catalogue import entry_named
from dsml_flower.report.comparison import Compared, Comparison, Contender, Failed
from dsml_flower.report.formats import measure_name
from dsml_flower.report.participation import Holding
from dsml_flower.study.prediction_settings import OF_PROBABILITIES
from dsml_flower.study.reporting import left_out_notes
from dsml_flower.study.setting_list import tunable_names
from dsml_flower.study.settings import Study
from dsml_flower.support import cores
from dsml_flower.support.errors import InputError, LabelIsMeasurement, RunError
from dsml_flower.support.notices import Notice, for_owner
from dsml_flower.support.text import quoted
from dsml_flower.tables.agreement.result import Agreement
from dsml_flower.tables.formula.specification import specified
from dsml_flower.tables.table import Table
from dsml_flower.tables.typing.measurements import LabelInDoubt, refuse_doubtful_label
from dsml_flower.trainers.devices import require_device

_DEFAULT_HOLDOUT = 0.2


class _Deal(NamedTuple):
    """One split into sites, and what was found in its tables before any training."""

    study: Study  # It has the deal's skew and seed, and the metric that ranks the methods.
    tables: Mapping[str, Table]
    test: ExternalRows
    agreement: Agreement
    warnings: list[Notice]

    def holdings(self) -> list[Holding]:
        counts = self.agreement.class_counts
        tables = self.tables
        return [Holding(name=site, rows=tables[site].n_rows, class_counts=counts[site]) for site in sorted(tables)]


def compare_study(
    study: Study,
    sources: Mapping[str, Any],
    varied: Mapping[str, Sequence[Any]],
    seeds: int,
    fedavg: type[Baseline],
    test: Any = None,
    policy: Policy | None = None,
) -> Comparison:
    """Run a comparison, which reads the label as `fit` would.

    varied: the values of each setting that takes a list.
    test, policy: a table and a policy from Python, which take the place of the study's files.
    """

    if study.epsilon is not None:
        raise InputError(
            "⟦epsilon⟧ cannot be combined with compare: its baselines and scores are exact. To see what the noise "
            "costs, run fit with ⟦test⟧, with and without ⟦epsilon⟧."
        )

    def compare(chosen: Study) -> Comparison:
        require_comparable(chosen)
        return _compare(chosen, sources, choices_of(chosen, varied, seeds), fedavg, test, policy)

    try:
        return compare(study)
    except (LabelIsMeasurement, LabelInDoubt) as refusal:
        of_classes = study.as_repeated_classes()
        if of_classes is not None:  # The run that saved this study took the label for classes.
            return compare(of_classes)
        of_a_measurement = study.as_measurement() if isinstance(refusal, LabelIsMeasurement) else None
        if of_a_measurement is None or not all_suit(varied.get("strategy", []), of_a_measurement):
            raise
    report = compare(of_a_measurement)
    taken_for_a_measurement = Notice.general(
        f"{quoted(report.label)} was taken for a measurement, as with ⟦family={report.family}⟧. For a count use "
        "⟦family=poisson⟧; if its values are classes, name it in ⟦categorical⟧."
    )
    report.warnings.insert(0, taken_for_a_measurement)
    return report


def _compare(
    study: Study, sources: Mapping[str, Any], choices: Choices, fedavg: type[Baseline], test: Any, policy: Policy | None
) -> Comparison:
    """Read the tables, and compare the methods on them."""
    if test is None:
        test = study.test
    comparable = _comparable(study.without(*tunable_names(), "probability", "threshold", "times"), sources, test)
    policy = policy or policy_of(comparable)
    comparer = _Comparer(
        study=comparable,
        choices=choices,
        fedavg=fedavg,
        sources=sources,
        given=read_sites(sources, comparable, policy),
        test=test,
        policy=policy,
        has_idle_settings=_has_idle_settings(study, choices),
    )
    with cores.using(study.jobs or cores.available_cores(), study.device), cores.single_threaded_blas():
        return comparer.run()


def _comparable(study: Study, sources: Mapping[str, Any], test: Any) -> Study:
    """Refuse what a comparison cannot do, and return the study with a holdout if it has nothing to score on."""
    require_device(study.device)
    holds_rows_back = bool(study.split().folds)
    if test is not None and (holds_rows_back or is_a_site(test, sources)):
        raise InputError(
            "compare scores on ⟦test⟧, which must not be a site's file, or on ⟦holdout⟧ or ⟦cv⟧; not both."
        )
    # The tables are read once, so every method has the same incomplete rows, whatever its own default.
    # Boosting and the additive model learn from gaps, so a family alone is no reason to leave those rows out.
    like_its_fit = study if study.strategy or study.formula else Study(complete_cases=study.complete_cases)
    study = study.having(complete_cases=like_its_fit.column_options().complete_cases)
    if test is None and not holds_rows_back:
        return study.having(holdout=_DEFAULT_HOLDOUT)
    return study


def _has_idle_settings(study: Study, choices: Choices) -> bool:
    """Return whether the study, or a strategy that was given as an object, asks for sigmoids or a threshold."""
    askers = [vars(study), *(method.settings_for_the_study() for method in choices.objects)]
    return any(settings.get("probability") or settings.get("threshold") is not None for settings in askers)


@dataclass(frozen=True, kw_only=True)
class _Comparer:
    """Deals the tables out to sites for each skew and seed, and holds a contest on each deal."""

    study: Study
    choices: Choices
    fedavg: type[Baseline]
    sources: Mapping[str, Any]
    given: dict[str, Table]  # The tables as they were read, before any split.
    test: Any
    policy: Policy
    has_idle_settings: bool
    departures: Departures = field(default_factory=Departures)

    def run(self) -> Comparison:
        splits = []
        for skew in self.choices.skews:
            results_by_seed = []
            first_holdings: list[Holding] = []
            for seed in self.choices.seeds:
                deal = self._deal(skew, seed)
                first_holdings = first_holdings or deal.holdings()
                results_by_seed.append(self._contest(deal))
            results = [over_seeds(of_one_method) for of_one_method in zip(*results_by_seed, strict=True)]
            splits.append(Compared(skew, first_holdings, results))
        _require_a_strategy_ran(splits)
        return self._results(splits, last_deal=deal)

    def _deal(self, skew: float | None, seed: int) -> _Deal:
        """Split the tables into sites, check them as `fit` would, and read the test file."""
        study = self.study
        dealt_study = study.having(skew=skew, skew_by=study.skew_by if skew else None, seed=seed)
        tables = split_sites(self.given, dealt_study)
        require_cohort(study, self.given, tables, self.policy)
        study.check_recode_sites([*self.given, *tables, TEST])
        doubts = owner_warnings(self.given, tables, study.column_options())
        test = ExternalRows([], [], [])
        if self.test is not None:
            schema = specified(agreement_of(tables, study).settled())
            test = read_test_rows(self.test, schema, study, list(tables), self.given, self.sources)
            tables = matched_in_test(tables, test)

        agreement = agreement_of(tables, study)
        label = agreement.settled().outcome.column
        rows_by_class = class_totals(agreement)
        refuse_doubtful_label(label, rows_by_class, study.column_options())
        warnings = [*doubts.before(agreement.warnings), *test.warnings]
        study.refuse_if_strict(for_owner(warnings))
        metric = study.metric or self._default_metric(rows_by_class)
        return _Deal(dealt_study.having(metric=metric), tables, test, agreement, warnings)

    def _default_metric(self, rows_by_class: Mapping[str, int]) -> str:
        """Return the measure that ranks the methods if the user names none.

        Accuracy says little of a rare outcome, which gets the AUC, or balanced accuracy under class weights. Any other
        outcome gets the AUC if every strategy gives probabilities, and otherwise accuracy.
        """
        if not self.study.predicts_classes:
            return family_named(self.study.family).metrics[0]
        is_rare = max(rows_by_class.values()) >= RARE * sum(rows_by_class.values())
        if is_rare:
            return "balanced_accuracy" if self.study.class_weight else "auc"
        return "auc" if all(map(self._gives_probabilities, self.choices.strategies)) else "accuracy"

    def _gives_probabilities(self, strategy: str | Method) -> bool:
        if isinstance(strategy, str):
            first_values = {name: values[0] for name, values in self.choices.lists.items()}
            strategy = self.study.having(strategy=strategy, **first_values).make_method()
        return strategy.needs().gives_probabilities

    def _contest(self, deal: _Deal) -> list[Contender | Failed]:
        contest = Contest(
            study=deal.study,
            choices=self.choices,
            tables=deal.tables,
            test=deal.test.by_site,
            policy=self.policy,
            departures=self.departures,
        )
        return contest.run(self.fedavg, class_totals(deal.agreement))

    def _results(self, splits: list[Compared], last_deal: _Deal) -> Comparison:
        """Return the report, whose notes and warnings about the tables are those of the last deal."""
        outcome = last_deal.agreement.settled().outcome
        family = family_named(self.study.family)
        metric = last_deal.study.metric
        assert metric is not None
        return Comparison(
            label=outcome.column,
            family=family.name,
            classes=list(outcome.names) if family.predicts_classes else [],
            method=self.study.validation_method() if self.test is None else "the test file",
            metric=metric,
            seeds=list(self.choices.seeds),
            skew_by=self._skewed_by(),
            searched=self.choices.searched(),
            splits=splits,
            notes=[*last_deal.agreement.notes, *last_deal.test.notes, *self._notes(metric)],
            warnings=[*last_deal.warnings, *self.departures.warnings()],
        )

    def _skewed_by(self) -> str:
        """A number has no classes to share out, so by default its skew is that of the sites' sizes."""
        skew_by = self.study.skew_by or "label"
        return "quantity" if skew_by == "label" and family_named(self.study.family).outcome_is_number else skew_by

    def _unused_settings(self) -> list[str]:
        """Return the methods' settings that were given, and that no compared strategy or baseline has."""
        names = [strategy for strategy in self.choices.strategies if isinstance(strategy, str)]
        names += [SVM, SGD, REGRESSION] if self.study.predicts_classes else [REGRESSION]
        used = {setting for name in names for setting in entry_named(name).settings}
        given = [name for name, values in self.choices.lists.items() if list(values) != [None]]
        return [name for name in (*self.study.method_settings, *given) if name not in used]

    def _notes(self, metric: str) -> list[Notice]:
        notes = self.departures.notes()
        notes += left_out_notes({site: table.origin for site, table in self.given.items()}, "Table")
        if self.has_idle_settings:
            notes.append(Notice.general("⟦probability=True⟧ and ⟦threshold⟧ had no effect: they are for fit."))
        for name in self._unused_settings():
            notes.append(Notice.general(f"⟦{name}⟧ had no effect: no strategy that was named has such a setting."))
        if metric in OF_PROBABILITIES:
            notes.append(Notice.general(f"An SVM has no {measure_name(metric)}, so the AUC chose its settings."))
        if self.study.weights:
            notes.append(Notice.general("The scores count each row once, whatever its ⟦weights⟧."))
        return notes


def _require_a_strategy_ran(splits: list[Compared]) -> None:
    """Raise the error of the first strategy, if every strategy failed at every skew."""
    if any(result.kind == "strategy" for split in splits for result in split.done):
        return
    first = splits[0].results[0]
    if isinstance(first, Failed):
        error_class = InputError if first.bad_input else RunError
        raise error_class(f"No strategy could be run. {first.failure}")
