"""The replies that the steps of a study ask for, as far as its settings say. An analysis lists those of its steps."""

from dsml_flower.families import family_named
from dsml_flower.methods.needs import Needs
from dsml_flower.protocol.calibration_messages import FollowUpSums, OwnRisks, RiskBins
from dsml_flower.protocol.census_messages import Headcount
from dsml_flower.protocol.cohort_messages import Overlaps
from dsml_flower.protocol.gap_messages import SitesWithGaps
from dsml_flower.protocol.leverage_messages import Doubts, Objections, Products
from dsml_flower.protocol.messages import Reply, kinds_needed
from dsml_flower.protocol.score_messages import ErrorSums, Evaluation, OwnFigures, ScoreTotals, SigmoidSums, SmallSites
from dsml_flower.protocol.study_messages import Describe, Description, Introduction
from dsml_flower.protocol.total_messages import ColumnTotals, Unlikeness
from dsml_flower.study.settings import Study


def opening(needs: Needs, masked: bool) -> Describe:
    """Return the request of the first trip, which warns the sites of what will be asked later."""
    kinds = kinds_needed(needs.replies)
    return Describe(
        rows_wanted="rows" in kinds,
        results_wanted="results" in kinds or "rows" in kinds or needs.shows_site_models,
        masked=masked,
    )


def replies_for_agreeing(study: Study, masked: bool, *, judges_leverage: bool = False) -> list[type[Reply]]:
    """Return the replies from the first trip until the columns are agreed."""
    if not masked:
        return [Description]
    replies: list[type[Reply]] = [Introduction, Headcount, Overlaps, ColumnTotals, Unlikeness]
    if judges_leverage:
        replies += [Doubts, Products, Objections]
    if study.cohort is not None:
        replies.append(SitesWithGaps)
    return replies


def replies_for_scoring(study: Study, masked: bool, *, whole_sites: bool) -> list[type[Reply]]:
    """Return the replies that score a model on held-back parts or, with `whole_sites`, on all rows of a site."""
    replies: list[type[Reply]] = []
    if not study.predicts_classes:
        replies.append(ErrorSums)
    else:
        replies.append(ScoreTotals if masked else Evaluation)
        if family_named(study.family).is_ordered:
            replies.append(ErrorSums)  # for the concordance
        if whole_sites or study.calibrates or study.holds_trials:
            replies.append(SigmoidSums)
    if whole_sites:
        replies.append(OwnFigures)
    if whole_sites and masked:
        replies.append(SmallSites)
    if study.times:
        replies += replies_for_calibrating(masked, whole_sites=whole_sites)
    return replies


def replies_for_calibrating(masked: bool, *, whole_sites: bool) -> list[type[Reply]]:
    """Return the replies that judge a survival model's risks at some times."""
    replies: list[type[Reply]] = [RiskBins, FollowUpSums]
    if whole_sites and masked:
        replies.append(OwnRisks)
    return replies
