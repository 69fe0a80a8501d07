"""The strategies on one split into sites, against each site alone, Flower's FedAvg and pooled training."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from dsml_flower.analyses.validate.external_validation import Held as TestTables
from dsml_flower.analyses.validate.external_validation import tallies_of
from dsml_flower.disclosure.policy import UNRESTRICTED, Policy
from dsml_flower.engines.grid.running import StudyLink
from dsml_flower.engines.local.embedded import embedded
from dsml_flower.engines.local.local_sites import simulated_sites
from dsml_flower.evaluation.measures import measures
from dsml_flower.flower_adapters.fedavg import ROUNDS, fedavg
from dsml_flower.methods.catalogue import entry_named, variants
from dsml_flower.methods.regression.logistic import for_every_class
from dsml_flower.methods.regression.messages import LogisticSettings, require_narrow
from dsml_flower.methods.regression.own_fit import fit_penalised
from dsml_flower.methods.svm.dsvm.messages import SVMSettings
from dsml_flower.methods.svm.predictors import Pairwise
from dsml_flower.models.matrix import Matrix
from dsml_flower.models.model import Model
from dsml_flower.models.predictors import Logistic
from dsml_flower.models.tally import Tally
from dsml_flower.protocol.messages import Header
from dsml_flower.protocol.score_messages import Evaluate
from dsml_flower.report.contents import Contender, Costs, Failed, Kind
from dsml_flower.site.answers.own_model import train_alone
from dsml_flower.site.answers.scoring import evaluate
from dsml_flower.site.site import Rows
from dsml_flower.study.course import as_one_error
from dsml_flower.study.jobs import FitJob, Held
from dsml_flower.study.prediction_settings import merit
from dsml_flower.study.replies import opening
from dsml_flower.study.scoring import Models, stacked
from dsml_flower.study.session import Session
from dsml_flower.study.settings import Study
from dsml_flower.support.errors import InputError, RunError
from dsml_flower.support.log import log
from dsml_flower.support.text import listed, quoted
from dsml_flower.tables.rows.splitting import Split
from dsml_flower.tables.table import Table
from dsml_flower.trainers.ovo import fit_pairwise

Tables = Mapping[str, Table]
_SEARCH_HOLDOUT = 0.25


@dataclass(frozen=True, kw_only=True)
class Choices:
    """What `compare` varies. None is a setting's default, or the even split."""

    strategies: Sequence[str]
    lists: Mapping[str, Sequence[Any]]  # by setting
    skews: Sequence[float | None]
    seeds: Sequence[int]


@dataclass
class Departures:
    """The strategies that the policy's rule on rare values kept from being validated as the baselines are."""

    joined: set[str] = field(default_factory=set)
    simpler: set[str] = field(default_factory=set)

    def notes(self) -> list[str]:
        if not self.joined:
            return []
        return [
            f"For {listed(sorted(self.joined))}, folds were joined so that each holds back enough patients "
            "(min-group-rows) of a rare value. Those fits have fewer rows than the others."
        ]

    def warnings(self) -> list[str]:
        if not self.simpler:
            return []
        return [
            f"The scores of {listed(sorted(self.simpler))} are of a simpler model than the others', since a held-back "
            "part has too few patients (min-group-rows) of a rare value. Compare without ⟦policy⟧ for the same model."
        ]


class _Entrant(NamedTuple):
    name: str
    kind: Kind
    study: Study
    policy: Policy = UNRESTRICTED
    fit_here: Callable[[dict[str, Rows], Any], tuple[Model, Costs]] | None = None  # for one that is no strategy
    site: str | None = None  # whose rows alone it may see


def contest(
    study: Study,
    tables: Tables,
    test: TestTables,
    choices: Choices,
    policy: Policy,
    metric: str,
    counts: dict[str, int],
    departures: Departures,
) -> list[Contender | Failed]:
    """`counts` are the rows of each class. The `departures` are added to."""
    _require_rows(tables, study.split())
    entrants = _entrants(study, tables, choices, policy, counts)
    return [_judge(entrant, tables, test, choices, metric, departures) for entrant in entrants]


def mean_costs(costs: Sequence[Costs]) -> Costs:
    return Costs._make(None if None in values else float(np.mean(values)) for values in zip(*costs, strict=True))


def _require_rows(tables: Tables, split: Split) -> None:
    for fold in split.folds:
        held = {site: np.mean(split.parts(table) == fold) for site, table in tables.items()}
        if max(held.values()) in (0, 1):
            smallest = min(tables, key=lambda site: tables[site].rows)
            raise InputError(
                f"Site {quoted(smallest)} has too few rows for this split. Use fewer folds or another share."
            )


def _entrants(study: Study, tables: Tables, choices: Choices, policy: Policy, counts: dict[str, int]) -> list[_Entrant]:
    plain, ours = study.without("recode", "site_column"), {}  # the tables have been recoded and split
    for name in choices.strategies:
        for title, settings in variants(name):  # the user may have asked for the variant already
            ours[plain.having(strategy=name, **settings)] = title
    families = {"SVM": plain.having(strategy="ensemble-svm"), "logistic": plain.having(strategy="newton")}
    return [
        *(_Entrant(title, "strategy", one, policy) for one, title in ours.items()),
        _Entrant("Flower's FedAvg", "baseline", plain.having(strategy="one-shot-sgd"), fit_here=_fedavg),
        *(_Entrant(f"pooled {family}", "baseline", one, fit_here=_pooled) for family, one in families.items()),
        *(
            _Entrant(f"{site} alone, {family}", "alone", one, fit_here=partial(_alone, site), site=site)
            for (family, one), site in product(families.items(), sorted(tables))
        ),
        _Entrant("commonest class", "guess", families["logistic"], fit_here=partial(_guess, counts)),
    ]


def _judge(
    entrant: _Entrant, tables: Tables, test: TestTables, choices: Choices, metric: str, departures: Departures
) -> Contender | Failed:
    """Scores are over all folds' held-back rows, and costs are those of one fit."""
    log.info("Comparing: %s", entrant.name)
    study, split = entrant.study, entrant.study.split()
    if entrant.kind == "strategy":  # so that loading or compiling code is not in the time of whichever comes first
        few = {site: one.take(np.arange(0, one.rows, one.rows // 60 + 1)) for site, one in list(tables.items())[:2]}
        with suppress(InputError, RunError):
            _fit_and_score(entrant, few, Split(), [study.having(rounds=1)])
    candidates = _candidates(entrant, choices, sum(table.rows for table in tables.values()))
    try:
        chosen = [_search(entrant, tables, fold, list(candidates), metric) for fold in split.folds or [None]]
        tallies, costs = _fit_and_score(entrant, tables, split, chosen, test, departures)
    except (InputError, RunError) as error:
        return Failed(entrant.name, entrant.kind, error.text, isinstance(error, InputError))
    scores, settings = measures([one for _, one in tallies]), candidates[max(chosen, key=chosen.count)]
    return Contender(entrant.name, entrant.kind, [scores], mean_costs(costs), settings)


def _candidates(entrant: _Entrant, choices: Choices, rows: int) -> dict[Study, dict[str, Any]]:
    """Each with its settings as they are reported."""
    if entrant.kind == "guess":
        return {entrant.study: {}}
    candidates, lists = {}, choices.lists
    for values in product(*lists.values()):
        own = dict(zip(lists, values, strict=True))
        # Logistic fits get scikit-learn's default penalty, as the SVMs do: without one, many tables have no estimate.
        own["C"] = own["C"] or 1.0
        if by_c := own["l2"] is None and len(lists["C"]) > 1:  # the same penalties, as SGD states them
            own["l2"] = 1 / (own["C"] * rows)
        study = (study := entrant.study.having(**own)).resolved(study.make_method())
        used = {
            name: study.method_settings.get(name) for name in lists if name in ("C", "gamma") or len(lists[name]) > 1
        }
        used |= {"C": own["C"], "l2": own["l2"]} if by_c and "l2" in entry_named(study.strategy_name).settings else {}
        candidates[study] = {name: value for name, value in used.items() if value is not None}
    return candidates


def _search(entrant: _Entrant, tables: Tables, fold: int | None, candidates: list[Study], metric: str) -> Study:
    """The best settings on rows held back from the training rows, so the rows that are scored choose nothing."""
    if len(candidates) == 1:
        return candidates[0]
    training = {
        site: one.take(np.flatnonzero(entrant.study.split().parts(one) != fold)) for site, one in tables.items()
    }
    _require_rows(training, split := Split(holdout=_SEARCH_HOLDOUT, seed=entrant.study.seed))

    def tried(study: Study) -> tuple[float, float]:
        try:
            tallies = _fit_and_score(entrant, training, split, [study])[0]
        except RunError:
            return -np.inf, -np.inf
        own = [one for site, one in tallies if site == entrant.site]
        return merit(measures(own or [one for _, one in tallies]), metric)

    return max(candidates, key=tried)


def _fit_and_score(
    entrant: _Entrant,
    tables: Tables,
    split: Split,
    studies: list[Study],
    test: TestTables | None = None,
    departures: Departures | None = None,
) -> tuple[list[tuple[str | None, Tally]], list[Costs]]:
    """A job for each fold, with that fold's settings. They take turns, so that each is timed."""
    sites = [replace(site, lends_held_back=True) for site in simulated_sites(tables, entrant.policy)]
    header, models, costs = Header(options=entrant.study.column_options(), split=split), [], []
    with embedded(sites) as (grid, names), as_one_error():
        link = StudyLink(grid, entrant.study.without("min_sites", "timeout"), names)
        method = studies[0].make_method()
        describe = opening(method.needs(), entrant.study.masked and not entrant.fit_here)
        session = Session(link, header, link.introduce(describe, header), method.needs())
        if departures is not None and session.header.joins:
            departures.joined.add(entrant.name)
        if departures is not None and session.validates_a_simpler_model:
            departures.simpler.add(entrant.name)
        held_with = {part: Held(joined[:1]) for joined in session.folds for part in joined}
        besides = link.totals() * [1, 1 / len(session.agreements), 0] + [1, 0, 0]  # with the delivery
        for fold, study in zip(split.folds or [None], studies, strict=True):
            held = Held() if fold is None else held_with[fold]
            strategy, before, began = study.make_method(), link.totals(), time.monotonic()
            if entrant.fit_here is None:
                model = session.run([FitJob(strategy, held)])[0].model
                cost = Costs._make([*link.totals() - before + besides, 0])
            else:
                agreed = session.sites(held).header
                rows = {site.name: Rows(site, 0, agreed, tables[site.name]) for site in sites}
                model, cost = entrant.fit_here(dict(sorted(rows.items())), strategy.own_model())
            models.append(model)
            costs.append(cost._replace(seconds=time.monotonic() - began))
        agreed = session.sites().header
        if not split.folds:
            return [(None, one) for one in tallies_of(model, test or [], session.sites().outcome.names)], costs
        scored = list(zip(models, split.folds, strict=True))
        return _held_back_tallies([Rows(site, 0, agreed, tables[site.name]) for site in sites], scored), costs


def _held_back_tallies(sites: Sequence[Rows], models: Models) -> list[tuple[str | None, Tally]]:
    """The owner has all the rows, so no message is sent, and neither a policy nor a mask blurs a method's scores."""
    request = Evaluate(**stacked(models), own=None)
    parts = [part for _, part in models]
    holding = [rows for rows in sites if np.isin(rows.parts, np.array(parts)).any()]
    return [(rows.site.name, evaluate(request, rows).tally()) for rows in holding]


def _alone(site: str, sites: dict[str, Rows], settings: Any) -> tuple[Model, Costs]:
    if isinstance(settings, LogisticSettings):
        require_narrow(sites[site].schema)
    return Model(*train_alone(asdict(settings), sites[site])), Costs(0, 0, 0, 0)


def _guess(counts: dict[str, int], sites: dict[str, Rows], settings: Any) -> tuple[Model, Costs]:
    """The classes' shares of all rows, which are the same in every fold and so rank nothing."""
    schema = next(iter(sites.values())).schema
    odds = np.log([max(counts.get(name, 0), 1e-9) for name in schema.outcome.names])
    intercepts = np.diff(odds) if len(odds) == 2 else odds
    coef = np.column_stack([np.zeros((len(intercepts), schema.design.width)), intercepts])
    return Model(schema, Logistic(coef)), Costs(0, 0, 0, 0)


def _pooled(sites: dict[str, Rows], settings: Any) -> tuple[Model, Costs]:
    """Every row is sent to one place."""
    X, y = np.vstack([rows.X for rows in sites.values()]), np.concatenate([rows.y for rows in sites.values()])
    weights = np.concatenate([rows.weights for rows in sites.values()])
    schema, costs = next(iter(sites.values())).schema, Costs(None, None, len(y), 0)
    if isinstance(settings, SVMSettings):
        machine = fit_pairwise(X, y, settings.kernel_for(schema.design), C=settings.C, weights=weights)
        return Model(schema, Pairwise(machine, schema.outcome.count)), costs
    require_narrow(schema)
    return Model(
        schema,
        Logistic(for_every_class(fit_penalised(Matrix.of_array(X), y, schema.outcome.count, settings.C, weights))),
    ), costs


def _fedavg(sites: dict[str, Rows], settings: Any) -> tuple[Model, Costs]:
    """It too would need a trip to agree the columns and one to deliver the model."""
    predictor, sent = fedavg(sites, settings)
    return Model(next(iter(sites.values())).schema, predictor), Costs(ROUNDS + 2, sent, 0, 0)
