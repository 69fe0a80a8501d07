"""Scoring a model on a table that took no part in its training.

The table's owner scores it, so no policy blurs the scores, and no message is sent.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from dsml_flower.evaluation.errors import error_measures, error_sums, is_centred
from dsml_flower.evaluation.measures import measures
from dsml_flower.models.model import Model
from dsml_flower.models.predictors import cut_of
from dsml_flower.models.scoring import score
from dsml_flower.models.tally import Tally, tally
from dsml_flower.report.scores import Measured
from dsml_flower.tables.table import Table


class SiteTable(NamedTuple):
    """Rows to score, with the site whose baseline applies to them."""

    site: str | None
    table: Table


def measured_on(model: Model, by_site: Sequence[SiteTable], event: int) -> Measured:
    """Return the measures of the model's family over all these rows. Of two classes, `event` is the measured one."""
    outcome = model._schema.outcome
    if outcome.kind != "classes":
        return _errors_on(model, by_site)
    scores = measures(tallies_of(model, by_site, outcome.names), cut_of(model._predictor), event)
    if model._schema.family.is_ordered:
        scores = replace(scores, figures={**scores.figures, **_errors_on(model, by_site).figures})
    # Of one site, the AUC within sites would only repeat the AUC.
    return scores if len(by_site) > 1 else replace(scores, auc_within_sites=None)


def tallies_of(model: Model, by_site: Sequence[SiteTable], classes: tuple[str, ...]) -> list[Tally]:
    """Return a tally of a classifier's answers for each site's rows."""
    predictor = model._predictor
    tallies = []
    for site, table in by_site:
        scored = score(predictor.at_site(site), model._schema, table, classes)
        tallies.append(tally(*scored, probabilities=predictor.gives_probabilities))
    return tallies


def _errors_on(model: Model, by_site: Sequence[SiteTable]) -> Measured:
    """Return the measures of an outcome without classes, or the concordance of ordered ones."""
    schema = model._schema
    with_linear_predictors = []
    for site, table in by_site:
        X = model._predictor.matrix_of(schema.design, table)
        with_linear_predictors.append((table, model._predictor.at_site(site).decision(X)))
    n_rows = sum(table.n_rows for _, table in by_site)
    centre = float(schema.encode_outcome(by_site[0].table).mean()) if is_centred(schema.family) else 0.0
    unit = (centre, 1.0)  # the centre and the scale in which the errors are summed
    sums = error_sums(schema, with_linear_predictors, unit)
    return error_measures(schema.family, sums, n_rows, unit, grouped=False)
