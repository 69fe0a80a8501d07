"""A site's part in a masked study that leaves sites out in turn (⟦cv=sites⟧).

In its *turn* a site adds zeros, so the total with it less the total without it is its own sums. It therefore takes a
turn only if it *stands alone*: its rows meet every rule without the other sites'. *The rest* are the sites that take
none. The whole total less every turn's site is their joint sums, so together they must meet every rule too.

A *line* is a group of rows that one of a model's sums can single out: a level, a class, a cell of an interaction, or
the rows off a number's commonest value. The patients *behind* it are those in that group, and it is *thin* if they are
few.
"""

from dataclasses import replace

import numpy as np

from dsml_flower.disclosure.fellows import NO_SITE_BY_DIFFERENCE
from dsml_flower.disclosure.leverage import LOW_LEVERAGE, NO_DOMINANT_VALUE
from dsml_flower.disclosure.rare_values import NO_RARE_VALUES, Support
from dsml_flower.disclosure.sizes import ENOUGH_PATIENTS, NARROW_HESSIAN, Census, Hessian
from dsml_flower.disclosure.within_sites import NO_THIN_LINES
from dsml_flower.protocol.declarations import kinds_of, summed_fields
from dsml_flower.protocol.messages import Reply, Request, SumsRequest
from dsml_flower.protocol.turn_messages import CountTheRest, OfferTurn, Rest, Turn
from dsml_flower.site.answers.leverage import model_rows
from dsml_flower.site.cohorts.guard import may_give_own_figures
from dsml_flower.site.handlers import handles
from dsml_flower.site.site import Rows
from dsml_flower.support.errors import RunError


def require_may_be_left_out(request: Request, rows: Rows) -> None:
    """Check, for the gate, a request to which the site is to add zeros."""
    if not (rows.split.by_site and rows.header.peers and isinstance(request, SumsRequest)):
        raise RunError("it was left out of a total, in a study that leaves no site out.")
    has_hessians = "hessians" in kinds_of(request.answer)
    NO_SITE_BY_DIFFERENCE.require(_meets_its_own_rules(rows, has_hessians), rows.site.policy)


def as_zeros(reply: Reply) -> Reply:
    """Return the reply with every sum 0. Each keeps its type of number, on which its mask's width depends."""
    return replace(reply, **{name: 0 * getattr(reply, name) for name in summed_fields(type(reply))})


def _meets_its_own_rules(rows: Rows, has_hessians: bool) -> bool:
    """Return whether the site's sums may be known by themselves, as leaving it out makes them.

    A site whose rules are not for the total holds each of its replies to them anyway.
    """
    if not rows.on_totals:
        return True
    alone = replace(rows, header=replace(rows.header, own_rules=True, fold=None, also=None, left_out=()))
    meets_them = alone.keep(("stands alone", has_hessians), lambda: _stands_alone(alone, has_hessians))
    return meets_them and may_give_own_figures(rows)


def _stands_alone(rows: Rows, has_hessians: bool) -> bool:
    """Return whether the site's rows meet every rule on a model without the other sites'."""
    policy = rows.site.policy
    schema = rows.schema
    if not len(rows.y) or not ENOUGH_PATIENTS.allows(rows.sizes, policy):
        return False
    if NO_SITE_BY_DIFFERENCE.has_rare_lines(_support(rows), has_hessians, policy):
        return False
    if NO_DOMINANT_VALUE.in_own_outcome(rows.training, schema, policy):
        return False
    if not has_hessians:
        return True
    n_columns = int(np.count_nonzero(model_rows(rows).X.varies())) + 1  # with the intercept
    n_linear_predictors = max(schema.outcome.count - 1, 1)  # one for each class but the reference
    n_parameters = n_columns * n_linear_predictors
    if not NARROW_HESSIAN.allows(Hessian(n_parameters, rows.sizes), policy):
        return False
    fits = [replace(rows, header=replace(rows.header, fold=fold)) for fold in (None, *rows.split.folds)]
    return not any(LOW_LEVERAGE.in_own_rows(model_rows(fit), schema, policy) for fit in fits)


def _support(rows: Rows) -> Support:
    """Count the patients behind each line. Two fits differ by a held-back part, so each part is counted too."""
    parts = [rows.parts == fold for fold in rows.split.folds]
    return NO_RARE_VALUES.measure_in(rows.table, rows.schema, rows.site.policy.min_group_rows, parts)


@handles(OfferTurn)
def offer_turn(request: OfferTurn, rows: Rows) -> Turn:
    """Agree to be left out by sending the number of rows in each part, or decline with None."""
    if not rows.table.n_rows or not _meets_its_own_rules(rows, request.has_hessians):
        return Turn(rows=None)
    return Turn(rows=Census.of(rows.table, rows.parts, rows.split).rows)


@handles(CountTheRest)
def count_the_rest(request: CountTheRest, rows: Rows) -> Rest:
    """Send this site's counts for the total of the rest, by which the coordinator judges whether they hide together.

    `behind` counts the patients behind each line, for the rule on rare values. `at_tiny_sites` counts the site's
    patients if they are fewer than the policy's limit, since a number that is constant within each site would set those
    few apart.
    """
    census = Census.of(rows.table, rows.parts, rows.split)
    at_tiny_site = NO_SITE_BY_DIFFERENCE.patients_if_tiny(rows.table.patients(), rows.site.policy)
    return Rest(
        rows=rows.table.n_rows,
        part_rows=np.array(census.rows),
        part_patients=np.array(census.patients),
        behind=NO_THIN_LINES.without_few(_support(rows).patients, rows.min_cell),
        at_tiny_sites=np.array([at_tiny_site]),
    )
