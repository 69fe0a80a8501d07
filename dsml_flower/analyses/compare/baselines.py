"""What the strategies are set against. These are trained where all tables are at hand, and send no message."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dsml_flower.analyses.fit.choosing import Chooser
from dsml_flower.methods.base import Fit, Method
from dsml_flower.methods.regression.logistic import for_every_class
from dsml_flower.methods.regression.messages import LogisticSettings, require_narrow
from dsml_flower.methods.regression.own_fit import fit_penalised
from dsml_flower.methods.svm.predictors import Pairwise
from dsml_flower.methods.wrapper import Wrapper
from dsml_flower.models.linear import Logistic
from dsml_flower.models.matrix import Matrix
from dsml_flower.models.model import Model
from dsml_flower.protocol.sites import Federation
from dsml_flower.report.comparison import Costs
from dsml_flower.site.answers.own_model import train_alone
from dsml_flower.site.site import Rows, Site
from dsml_flower.study.jobs import Fitted, Held, Job, SitesJob
from dsml_flower.study.score_requests import Models
from dsml_flower.study.scoring import Scorer
from dsml_flower.study.session import Session
from dsml_flower.study.settings import Study
from dsml_flower.support.errors import RunError
from dsml_flower.tables.table import Table
from dsml_flower.trainers.ovo import fit_pairwise

# The strategies whose settings the baselines take.
SVM = "ensemble-svm"
REGRESSION = "newton"
SGD = "one-shot-sgd"

# Regressions get scikit-learn's default penalty, as the SVMs do: without one, many tables have no estimate.
# A named strategy that would leave the setting unset gets it too, so that it fits the same model as the baselines.
BASELINE_DEFAULTS = {"C": 1.0}

NO_COSTS = Costs(trips=0, bytes_sent=0, rows_disclosed=0, seconds=0)
_ALMOST_NO_ROWS = 1e-9  # It keeps the logarithm of an absent class's count finite.
_PARTS_HELD_BY_AN_INNER_FIT = 2


class EquivalentSetting(NamedTuple):
    """A list of values for `name`, each of which stands for the value of `source` in the same place."""

    name: str
    values: list[Any]
    source: str
    source_values: list[Any]


def sgd_penalties(lists: Mapping[str, Sequence[Any]], n_rows: int) -> EquivalentSetting | None:
    """Return the pooled baselines' list of penalties as SGD states them, unless SGD was given its own."""
    if len(lists["C"]) == 1 or list(lists["l2"]) != [None]:
        return None
    inverse_penalties = [C or BASELINE_DEFAULTS["C"] for C in lists["C"]]
    return EquivalentSetting("l2", [1 / (C * n_rows) for C in inverse_penalties], "C", inverse_penalties)


@dataclass(frozen=True)
class TablesAtHand:
    """The simulated sites, as the owner of their tables sees them."""

    sites: Sequence[Site]
    tables: Mapping[str, Table]

    def rows(self, federation: Federation) -> dict[str, Rows]:
        """Return each site's rows for one job, in the order of the sites' names."""
        by_name = sorted(self.sites, key=lambda site: site.name)
        return {site.name: Rows(site, 0, federation.header, self.tables[site.name]) for site in by_name}

    def __deepcopy__(self, memo: dict[int, Any]) -> "TablesAtHand":
        """A study copies a method for each fold. The tables never change, so the copies share them."""
        return self


@dataclass
class BaselineFit(Fit):
    """A fit that sent no message through the study, with what it would have cost between institutions."""

    costs: Costs


@dataclass(kw_only=True, eq=False)
class Baseline(Wrapper):
    """A method that reads the tables itself. `inner` is never trained: it lends its settings and their lists."""

    at_hand: TablesAtHand

    def settings(self) -> dict[str, Any]:
        return self.inner.settings()


class PooledSVM(Baseline):
    """Sends every row to one place, and trains an SVM there."""

    def train(self, sites: Federation) -> Fit:
        X, y, weights = _pooled(self.at_hand.rows(sites))
        settings = self.own_model()
        machine = fit_pairwise(X, y, settings.kernel_for(sites.design), C=settings.C, weights=weights)
        return BaselineFit(Pairwise(machine, sites.outcome.count), costs_of_pooling(len(y)))


class PooledLogistic(Baseline):
    """Sends every row to one place, and fits a logistic regression there."""

    def train(self, sites: Federation) -> Fit:
        require_narrow(sites.schema)
        X, y, weights = _pooled(self.at_hand.rows(sites))
        coef = fit_penalised(Matrix.of_array(X), y, sites.outcome.count, self.own_model().C, weights)
        return BaselineFit(Logistic(for_every_class(coef)), costs_of_pooling(len(y)))


def _pooled(rows_by_site: Mapping[str, Rows]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the design matrix, the classes and the weights of all sites' training rows."""
    X = np.vstack([rows.X for rows in rows_by_site.values()])
    y = np.concatenate([rows.y for rows in rows_by_site.values()])
    weights = np.concatenate([rows.weights for rows in rows_by_site.values()])
    return X, y, weights


def costs_of_pooling(n_rows: int) -> Costs:
    return Costs(trips=None, bytes_sent=None, rows_disclosed=n_rows, seconds=0)


@dataclass(kw_only=True, eq=False)
class CommonestClass(Baseline):
    """Gives every row the classes' shares of all rows, which are the same in every fold and so rank nothing."""

    rows_by_class: Mapping[str, int]

    def settings(self) -> dict[str, Any]:
        return {}

    def train(self, sites: Federation) -> Fit:
        log_counts = np.log([max(self.rows_by_class.get(name, 0), _ALMOST_NO_ROWS) for name in sites.outcome.names])
        intercepts = np.diff(log_counts) if len(log_counts) == 2 else log_counts
        slopes = np.zeros((len(intercepts), sites.design.width))
        return BaselineFit(Logistic(np.column_stack([slopes, intercepts])), NO_COSTS)


class LoneSiteChooser(Chooser):
    """Chooses for one site alone: each candidate is trained on that site's rows, and scored on that site's rows.

    A site alone is no `Method`. It standardises and imputes with its own figures, so its model has a schema of its
    own, and a method's predictor always goes with the study's.
    """

    def __init__(self, session: Session, method: Method, study: Study, site: str, at_hand: TablesAtHand) -> None:
        super().__init__(session, method, study)
        self._site = site
        self._at_hand = at_hand

    def best_candidates(self) -> dict[Held, int]:
        """Return the first candidate for a site so small that an inner fit would hold back all its rows."""
        parts = self.session.header.split.parts(self._at_hand.tables[self._site])
        if len(np.unique(parts)) <= _PARTS_HELD_BY_AN_INNER_FIT:
            return dict.fromkeys(self.outer_fits, 0)
        return super().best_candidates()

    def fit_job(self, method: Method, held: Held, on_trial: bool = False) -> Job:
        return SitesJob(partial(self._train, method, on_trial), held)

    def scorer(self, sites: Federation, models: Models) -> Scorer:
        return Scorer(sites, {self._site: models})

    def model_of(self, method: Method, rows: Rows) -> Model:
        """Return the model that the site trains on its own rows, with the method's settings."""
        settings = method.own_model()
        if isinstance(settings, LogisticSettings):
            require_narrow(rows.schema)
        return Model(*train_alone(asdict(settings), rows))

    def _train(self, method: Method, on_trial: bool, sites: Federation) -> Fitted | RunError:
        try:
            model = self.model_of(method, self._at_hand.rows(sites)[self._site])
        except RunError as error:
            if on_trial:
                return error
            raise
        return Fitted(model, BaselineFit(model._predictor, NO_COSTS))
