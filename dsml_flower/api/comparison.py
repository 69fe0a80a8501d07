"""`compare`: the strategies and their baselines side by side, from Python."""

import logging
from typing import Any

import numpy as np
import pandas as pd

from dsml_flower.analyses.compare.baselines import Baseline, BaselineFit
from dsml_flower.analyses.compare.settings import NOT_COMPARED, varied_settings
from dsml_flower.analyses.compare.suitability import family_among
from dsml_flower.api.arguments import is_strategy_object, strategy_and_data
from dsml_flower.api.studies import without_objects
from dsml_flower.engines.local.comparison import compare_study
from dsml_flower.engines.local.local_sites import named_sources
from dsml_flower.flower_adapters.fedavg import ROUNDS, fedavg
from dsml_flower.flower_adapters.in_a_study import as_method
from dsml_flower.methods.base import Fit
from dsml_flower.protocol.sites import Federation
from dsml_flower.report.comparison import Comparison, Costs
from dsml_flower.report.spreadsheets import comparison_rows
from dsml_flower.study.keywords import study_with
from dsml_flower.study.setting_list import names_in
from dsml_flower.support.declared_settings import values_of
from dsml_flower.support.errors import InputError
from dsml_flower.support.log import flower_lines, log
from dsml_flower.support.notices import for_owner
from dsml_flower.support.text import nearest

# The groups of study.toml's settings that may be given as keywords.
_GROUPS = ("columns", "format", "method", "prediction", "validation", "simulation")


class FlowersFedAvg(Baseline):
    """Flower's own FedAvg, on our SGD."""

    def train(self, sites: Federation) -> Fit:
        predictor, bytes_sent = fedavg(self.at_hand.rows(sites), self.own_model())
        n_trips = ROUNDS + 2  # It too would need a trip to agree the columns and one to deliver the model.
        return BaselineFit(predictor, Costs(trips=n_trips, bytes_sent=bytes_sent, rows_disclosed=0, seconds=0))


def compare(
    *arguments: Any,
    strategy: Any = None,
    data: Any = None,
    label: str | None = None,
    seeds: int = 1,
    verbose: bool = False,
    **settings: Any,
) -> pd.DataFrame:
    """Set strategies against each site alone, pooled training and a guess: `compare(data)`, `compare(strategy, data)`.

    `data` and `settings` are as for `simulate`, with the strategies' own settings. `strategy`, `skew` and every setting
    that can be tuned, such as `C`, take lists. A strategy is a name, or an object with its own settings and lists.
    The result is comparison.csv, by method or by skew and method.
    """
    settings["strategy"], data = strategy_and_data("compare", arguments, strategy, data)
    allowed = set(names_in(*_GROUPS)) - set(NOT_COMPARED)
    for name in sorted(settings):
        if name not in allowed:
            raise InputError(f"compare does not take {name}.{nearest(name, allowed)}")
    varied = {name: values_of(settings.pop(name)) for name in varied_settings() if settings.get(name) is not None}
    varied["strategy"] = [
        as_method(given) if is_strategy_object(given) else given for given in varied.get("strategy", [])
    ]
    settings["family"] = family_among(varied["strategy"], settings.get("family"))
    of_the_study = without_objects(settings)
    objects = {name: value for name, value in settings.items() if name not in of_the_study}
    study = study_with(of_the_study | {"label": label})

    with flower_lines(logging.INFO if verbose else logging.ERROR):
        sources = named_sources(data)
        report = compare_study(study, sources, varied, seeds, FlowersFedAvg, **objects)
    for warning in for_owner(report.warnings):
        log.warning("%s", warning.text)
    return _as_frame(report)


def _as_frame(report: Comparison) -> pd.DataFrame:
    """Return the rows of comparison.csv, indexed by method and, if there are several skews, by skew first."""
    header, *rows = comparison_rows(report)
    table = pd.DataFrame([[np.nan if cell is None else cell for cell in row] for row in rows], columns=header)
    if len(report.splits) == 1:
        return table.drop(columns="skew").set_index("method")
    return table.assign(skew=[skew or "even" for skew, *_ in rows]).set_index(["skew", "method"])
