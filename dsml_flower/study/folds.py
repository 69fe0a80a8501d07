"""Settling the folds: how many there are, and what model each of them fits.

A *line* is one thing that a model sums over, such as a level or a class. It is *thin* if a held-back part has some
patients behind it, but fewer than min_cell. Each *join* merges two folds into one, so that fewer lines are thin.
"""

from dataclasses import replace
from functools import partial

from dsml_flower.methods.advice import class_rows
from dsml_flower.methods.needs import Needs
from dsml_flower.protocol.messages import kinds_needed
from dsml_flower.protocol.sites import Federation
from dsml_flower.protocol.total_messages import SumWeights
from dsml_flower.study.jobs import in_fold
from dsml_flower.study.rare_lines import Thin, ask_for_thin_lines, for_validation
from dsml_flower.study.state import HeldKey, StudyState, held_of
from dsml_flower.study.weights import PARTLY_COUNTED, balanced, with_given_weights
from dsml_flower.support.notices import Notice
from dsml_flower.tables.class_weights import BALANCED
from dsml_flower.tables.schema import Schema


def find_thin_lines(state: StudyState, needs: Needs) -> Thin:
    """Return the lines that too few patients stand behind in a held-back part. This may take a trip."""
    thin = Thin() if state.pool is None else state.pool.thin
    sites_to_ask = []
    for site, reply in state.participants.active.items():
        is_judged_in_total = state.participants.policy.on_totals and reply.offer is not None and reply.offer.on_totals
        if reply.has_thin_parts and not is_judged_in_total:  # No total shows these lines, so the site names them.
            sites_to_ask.append(site)
    # A site with own rules refuses a thin line when it releases a Hessian, so only such a method needs this trip.
    if sites_to_ask and "hessians" in kinds_needed(needs.replies):
        ask_for_thin_lines(state.sites(), sites_to_ask, thin)
    return thin


def settle_folds(state: StudyState, as_specified: dict[HeldKey, Schema], thin: Thin, joins: int) -> None:
    """Merge folds `joins` times, and give each fold its model, without the lines that are still thin.

    What depends on the folds is then brought up to date: the sums by which leverage is judged, and the class weights.
    `as_specified` has each fit's schema as the user's formula gives it, before any line is dropped.
    """
    if state.leverage is not None and joins != state.header.joins:
        state.leverage.take_folds(joins)
    state.header = replace(state.header, joins=joins)
    state.schemas = dict(as_specified)
    of_all_rows = as_specified[None]
    fold_schemas = {}
    for first_part, *joined_parts in state.header.split.joined(joins):
        # The columns were agreed part by part, so a fold of several parts has the scaling of all rows.
        schema = of_all_rows if joined_parts else as_specified[first_part]
        fold_schemas[first_part] = in_fold(first_part, partial(for_validation, schema, of_all_rows, thin, joins))
        state.schemas[first_part] = fold_schemas[first_part]
        for part in joined_parts:
            del state.schemas[part]
    # Only a masked study has a pool. Its totals pass on to the method what the census found about leverage.
    if state.pool is not None and state.leverage is not None:
        state.leverage.settle(state.sites(), fold_schemas)
        state.pool.totals.leverage = state.leverage.doubts
    if state.header.options.class_weight == BALANCED:
        _balance_classes(state)
    elif state.header.options.class_weight:
        for key, schema in state.schemas.items():
            state.schemas[key] = with_given_weights(schema, of_all_rows=key is None)


def _balance_classes(state: StudyState) -> None:
    """Give each schema class weights that make its classes count equally."""
    sites = state.sites()
    if sum(_class_counts(sites).values()) < sites.rows:
        state.participants.warnings.append(Notice.general(PARTLY_COUNTED))
    class_sizes = _weighted_class_sizes(state) if state.header.options.weights else _counted_class_sizes(state)
    for key, schema in state.schemas.items():
        state.schemas[key] = in_fold(key, partial(balanced, schema, class_sizes[key]))


def _class_counts(sites: Federation) -> dict[str, float]:
    return dict(zip(sites.outcome.names, class_rows(sites).tolist(), strict=True))


def _counted_class_sizes(state: StudyState) -> dict[HeldKey, dict[str, float]]:
    """Return each fit's rows by class. A fold with withheld counts takes those of all rows, whose mix it has."""
    of_all_rows = _class_counts(state.sites())
    sizes = {}
    for key in state.schemas:
        sites = state.sites(held_of(key))
        counts = _class_counts(sites)
        leaves_out_a_site = isinstance(key, str)
        sizes[key] = counts if leaves_out_a_site or sum(counts.values()) == sites.rows else of_all_rows
    return sizes


def _weighted_class_sizes(state: StudyState) -> dict[HeldKey, dict[str, float]]:
    """Return each fit's summed weights by class, in one trip. A fold takes those of all rows, whose mix it has."""
    sites = state.sites()
    total, replies = sites.total_and_own(SumWeights())
    sizes = {}
    for key in state.schemas:
        weights = total.weights - replies[key].weights if isinstance(key, str) else total.weights
        sizes[key] = dict(zip(sites.outcome.names, weights.tolist(), strict=True))
    return sizes
