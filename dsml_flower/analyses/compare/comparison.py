"""The methods side by side, at each skew and over several seeds."""

import logging
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from dsml_flower.analyses.compare.contest import Choices, Departures, contest, mean_costs
from dsml_flower.analyses.compare.settings import NOT_COMPARED, varied_settings
from dsml_flower.analyses.validate.external_validation import TestRows, is_a_site, matched_in_test, read_test_rows
from dsml_flower.disclosure.policy import Policy
from dsml_flower.engines.local.local_cohort import require_cohort
from dsml_flower.engines.local.local_sites import (
    TEST,
    agreement_of,
    class_totals,
    named_sources,
    read_sites,
    split_sites,
)
from dsml_flower.engines.local.owner_warnings import owner_warnings
from dsml_flower.engines.local.simulate import policy_of
from dsml_flower.evaluation.measures import RARE
from dsml_flower.families import family_named
from dsml_flower.methods.base import require_few_candidates
from dsml_flower.methods.catalogue import all_strategies
from dsml_flower.report.contents import Compared, Comparison, Contender, Failed, Holding
from dsml_flower.report.spreadsheets import comparison_rows
from dsml_flower.report.words import measure_name
from dsml_flower.study.keywords import study_with
from dsml_flower.study.prediction_settings import OF_PROBABILITIES
from dsml_flower.study.reporting import left_out_notes
from dsml_flower.study.setting_list import names_in, tunable_names
from dsml_flower.study.settings import Study
from dsml_flower.support import cores
from dsml_flower.support.declared_settings import values_of
from dsml_flower.support.errors import InputError, LabelIsMeasurement, RunError
from dsml_flower.support.log import flower_lines, log
from dsml_flower.support.text import nearest, quoted
from dsml_flower.tables.formula.specification import specified
from dsml_flower.tables.typing.measurements import LabelInDoubt, refuse_doubtful_label
from dsml_flower.trainers.devices import require_device

_DEFAULT_HOLDOUT = 0.2
MOST_SEEDS = 100


def compare(
    data: Any, /, *, label: str | None = None, seeds: int = 1, verbose: bool = False, **settings: Any
) -> pd.DataFrame:
    """Set the strategies against each site alone, Flower's FedAvg, pooled training and always guessing one class.

    `data` and `settings` are as for `simulate`, with the strategies' own settings. `strategy`, `skew`, `C`, `gamma`,
    `learning_rate`, `l2` and `landmarks` take lists. The result is comparison.csv, by method or by skew and method.
    """
    allowed = set(names_in("columns", "format", "method", "prediction", "validation", "simulation")) - set(NOT_COMPARED)
    for name in sorted(set(settings) - allowed):
        raise InputError(f"compare does not take {name}.{nearest(name, allowed)}")
    varied = {name: values_of(settings.pop(name)) for name in varied_settings() if settings.get(name) is not None}
    apart = {
        name: settings.pop(name)
        for name in ("test", "policy")
        if not isinstance(settings.get(name), str | PathLike | None)
    }
    if not isinstance(apart.get("policy"), Policy | None):
        raise InputError("policy takes a dsml_flower.clients.Policy, or the path of a site.toml.")
    study = study_with(settings | {"label": label})
    with flower_lines(logging.INFO if verbose else logging.ERROR):
        report, in_full = compare_study(study, named_sources(data), choices_of(study, varied, seeds), **apart)
    for warning in in_full:
        log.warning("%s", warning)
    header, *rows = comparison_rows(report)
    table = pd.DataFrame([[np.nan if cell is None else cell for cell in row] for row in rows], columns=header)
    if len(report.splits) == 1:
        return table.drop(columns="skew").set_index("method")
    return table.assign(skew=[row[0] or "even" for row in rows]).set_index(["skew", "method"])


def choices_of(study: Study, given: Mapping[str, Sequence[Any]], seeds: int) -> Choices:
    """A bad value is refused before any work. What is not `given` is the study's own."""
    if not (isinstance(seeds, Integral) and 1 <= seeds <= MOST_SEEDS):
        raise InputError(f"⟦seeds⟧ takes a whole number from 1 to {MOST_SEEDS}.")
    plain, lists = study.without(*tunable_names()), {}
    for name in tunable_names():
        lists[name] = list(dict.fromkeys(given.get(name) or values_of(study.method_settings.get(name))))
        taker = next(strategy for strategy, entry in all_strategies().items() if name in entry.settings)
        for value in lists[name]:
            plain.having(strategy=taker, **{name: value}).make_method()
    require_few_candidates(lists.values())
    skews = list(dict.fromkeys(None if one == "even" else one for one in given.get("skew") or [study.skew_used]))
    for skew in skews:
        if not isinstance(skew, Real | None):
            raise InputError(f"⟦skew⟧ takes numbers, or the word even, not {skew!r}.")
        plain.having(skew=skew)
    names = list(dict.fromkeys(given.get("strategy") or all_strategies()))
    for name in (one for one in names if one not in list(all_strategies())):
        raise InputError(
            f"⟦strategy⟧ takes names among: {', '.join(all_strategies())}.{nearest(str(name), all_strategies())}"
        )
    for name in names:
        plain.having(strategy=name).make_method()
    return Choices(strategies=names, lists=lists, skews=skews, seeds=list(range(study.seed, study.seed + seeds)))


def compare_study(
    study: Study, sources: Mapping[str, Any], choices: Choices, test: Any = None, policy: Policy | None = None
) -> tuple[Comparison, list[str]]:
    """The report, and its warnings as the files' owner sees them."""
    try:
        return _compare_classes(study, sources, choices, test, policy)
    except (LabelIsMeasurement, LabelInDoubt):
        if classes := study.as_repeated_classes():
            return _compare_classes(classes, sources, choices, test, policy)
        raise InputError(
            f"compare is for classes, and {quoted(study.label or '')} looks like a measurement or a count. Use fit, "
            "which has linear and Poisson regression. If its values are classes, name it in ⟦categorical⟧."
        ) from None


def _compare_classes(
    study: Study, sources: Mapping[str, Any], choices: Choices, test: Any, policy: Policy | None
) -> tuple[Comparison, list[str]]:
    test, idle = study.test if test is None else test, study.probability or study.threshold is not None
    study = _comparable(study.without(*tunable_names(), "probability", "threshold"), sources, test)
    policy = policy or policy_of(study)
    whole, splits = read_sites(sources, study, policy), []
    departures = Departures()
    with cores.using(study.jobs or cores.available_cores(), study.device), cores.single_threaded_blas():
        for skew in choices.skews:
            by_seed, sites = [], list[Holding]()
            for seed in choices.seeds:
                own = study.having(skew=skew, skew_by=skew and study.skew_by, seed=seed)
                tables = split_sites(whole, own)
                require_cohort(study, whole, tables, policy)
                study.check_recode_sites([*whole, *tables, TEST])
                doubts, tested = owner_warnings(whole, tables, study.column_options()), TestRows([], [], {})
                if test is not None:
                    schema = specified(agreement_of(tables, study).settled())
                    tested = read_test_rows(test, schema, study, list(tables), whole, sources)
                    tables = matched_in_test(tables, tested)
                agreement = agreement_of(tables, study)
                outcome, warnings = agreement.settled().outcome, doubts.before(agreement.warnings)
                counts, totals = agreement.class_counts, class_totals(agreement)
                refuse_doubtful_label(outcome.column, totals, study.column_options())
                study.refuse_if_strict(in_full := [*doubts.for_owner(warnings), *tested.warnings.values()])
                rare = max(totals.values()) >= RARE * sum(totals.values())
                metric = study.metric or _default_metric(study, choices, rare)
                by_seed.append(contest(own, tables, tested.held, choices, policy, metric, totals, departures))
                sites = sites or [Holding(name=s, rows=tables[s].rows, class_counts=counts[s]) for s in sorted(tables)]
            splits.append(Compared(skew, sites, list(map(_over_seeds, zip(*by_seed, strict=True)))))
    ran = any(one.kind == "strategy" for split in splits for one in split.done)
    if not ran and isinstance(first := splits[0].results[0], Failed):
        raise (InputError if first.bad_input else RunError)(f"No strategy could be run. {first.failure}")
    notes = {
        "⟦probability=True⟧ and ⟦threshold⟧ had no effect: they are for fit.": idle,
        f"An SVM has no {measure_name(metric)}, so the AUC chose its settings.": metric in OF_PROBABILITIES,
        "The scores count each row once, whatever its ⟦weights⟧.": study.weights,
    }
    left_out = left_out_notes({site: table.origin for site, table in whole.items()}, "Table")
    return Comparison(
        label=outcome.column,
        classes=list(outcome.names),
        method=study.validation_method() if test is None else "the test file",
        metric=metric,
        seeds=list(choices.seeds),
        skew_by=study.skew_by or "label",
        searched={name: list(values) for name, values in choices.lists.items() if len(values) > 1},
        splits=splits,
        notes=[
            *agreement.notes,
            *tested.notes,
            *departures.notes(),
            *left_out,
            *(note for note, applies in notes.items() if applies),
        ],
        warnings=[*warnings, *tested.warnings, *departures.warnings()],
    ), [*in_full, *departures.warnings()]


def _default_metric(study: Study, choices: Choices, rare: bool) -> str:
    """Models with probabilities, and any unweighted model of a rare outcome, are judged at no threshold."""
    if rare:
        return "balanced_accuracy" if study.class_weight else "auc"
    has_kernel = any("kernel" in all_strategies()[name].settings for name in choices.strategies)
    return "accuracy" if has_kernel else "auc"


def _comparable(study: Study, sources: Mapping[str, Any], test: Any) -> Study:
    require_device(study.device)
    if study.cv == "sites":
        raise InputError("compare scores each site alone too, so it cannot take ⟦cv=sites⟧. Use fit.")
    if test is not None and (study.split().folds or is_a_site(test, sources)):
        raise InputError(
            "compare scores on ⟦test⟧, which must not be a site's file, or on ⟦holdout⟧ or ⟦cv⟧; not both."
        )
    if not family_named(study.family).suits_classifiers or study.against:
        raise InputError("compare scores classes, so it cannot take ⟦family⟧ or ⟦against⟧. Use fit.")
    return study.having(holdout=_DEFAULT_HOLDOUT) if test is None and not study.split().folds else study


def _over_seeds(results: Sequence[Contender | Failed]) -> Contender | Failed:
    """A mean over only the seeds that went well would flatter a method, so one failure is its result."""
    done = [one for one in results if isinstance(one, Contender)]
    if len(done) < len(results):
        return next(one for one in results if isinstance(one, Failed))
    settings = [one.settings for one in done]
    return done[0]._replace(
        by_seed=[one.scores for one in done],
        costs=mean_costs([one.costs for one in done]),
        settings=max(settings, key=settings.count),
    )
