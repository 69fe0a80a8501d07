"""All that a site may send in a fit."""

from dsml_flower.analyses.fit.delivery import tries_the_model
from dsml_flower.methods.needs import Needs
from dsml_flower.protocol.messages import Reply, kinds_needed
from dsml_flower.protocol.quantile_messages import Bins
from dsml_flower.protocol.study_messages import Delivered, Tried
from dsml_flower.protocol.total_messages import ClassWeights, TermTotals, ThinLines, WeightedMoments
from dsml_flower.protocol.turn_messages import Rest, Turn
from dsml_flower.study.replies import replies_for_agreeing, replies_for_scoring
from dsml_flower.study.settings import Study
from dsml_flower.study.weights import scaling_needs_weights
from dsml_flower.tables.class_weights import BALANCED


def replies_of_a_fit(study: Study, needs: Needs, masked: bool) -> list[type[Reply]]:
    """Return every type of reply that the study may ask for, in the order of its steps."""
    replies = replies_for_agreeing(study, masked, judges_leverage=True)
    replies += _for_the_terms(study, needs, masked)
    replies += _for_training(study, needs, masked)
    split = study.split()
    if split.by_site or split.folds:
        replies += replies_for_scoring(study, masked, whole_sites=split.by_site)
    if split.by_site and masked:
        replies += [Turn, Rest]
    replies.append(Delivered)
    if tries_the_model(study, needs, masked):
        replies.append(Tried)
    return list(dict.fromkeys(replies))


def _for_the_terms(study: Study, needs: Needs, masked: bool) -> list[type[Reply]]:
    """Return the replies that place a spline's knots, and count the patients behind each term."""
    formulas = study.column_options().formulas()
    terms = [term for formula in (formulas.model, formulas.against) if formula for term in formula.terms]
    splines = [factor for term in terms for factor in term if factor.df]
    has_interaction = any(len(term) > 1 for term in terms)
    replies: list[type[Reply]] = []
    if any(not spline.knots for spline in splines):
        replies.append(Bins)
    if masked and (splines or has_interaction):
        replies.append(TermTotals)
    if study.split().folds and "hessians" in kinds_needed(needs.replies):
        replies.append(ThinLines)
    return replies


def _for_training(study: Study, needs: Needs, masked: bool) -> list[type[Reply]]:
    """Return the method's own replies, and those that weights on the rows or the classes need."""
    replies = list(needs.replies)
    if study.weights is not None:
        replies += needs.replies_if_weighted
    if masked:
        replies += needs.replies_if_masked
    if needs.replies_by_options is not None:
        replies += needs.replies_by_options(study.column_options())
    if scaling_needs_weights(needs, study.column_options()):
        replies.append(WeightedMoments)
    if study.class_weight == BALANCED and study.weights:
        replies.append(ClassWeights)
    return replies
