"""What a study will ask of the sites, as far as its settings say."""

from dsml_flower.analyses.describe.messages import Bins
from dsml_flower.methods.base import Method
from dsml_flower.methods.regression.messages import SummedDerivatives, WeightKind, WithinSiteCounts
from dsml_flower.methods.svm.dsvm.messages import SVMOverMeans
from dsml_flower.protocol.census_messages import Headcount
from dsml_flower.protocol.cohort_messages import Overlaps
from dsml_flower.protocol.gap_messages import SitesWithGaps
from dsml_flower.protocol.leverage_messages import Doubts, Objections, Products
from dsml_flower.protocol.messages import Reply, kinds_needed
from dsml_flower.protocol.score_messages import ErrorSums, Evaluation, OwnFigures, ScoreTotals, SigmoidSums, SmallSites
from dsml_flower.protocol.study_messages import Delivered, Describe, Description, Introduction, Tried
from dsml_flower.protocol.total_messages import (
    ClassWeights,
    ColumnTotals,
    TermTotals,
    ThinLines,
    Unlikeness,
    WeightedMoments,
)
from dsml_flower.protocol.turn_messages import Rest, Turn
from dsml_flower.study.settings import Study
from dsml_flower.study.weights import scaling_needs_weights


def opening(method: Method, masked: bool) -> Describe:
    kinds = kinds_needed(method.replies())
    wants_own_svms = SVMOverMeans in method.replies()  # declared as means, but no total hides a site's own model
    results_wanted = "results" in kinds or "rows" in kinds or wants_own_svms
    return Describe(rows_wanted="rows" in kinds, results_wanted=results_wanted, masked=masked)


def tries_the_model(method: Method, study: Study, masked: bool) -> bool:
    """Whether each site is asked if the model gives one class to nearly all its rows.

    Validation shows that anyway. For a regression it is no fault, and not worth a result of one site beside the totals.
    """
    if not study.predicts_classes or study.cv or study.holdout:
        return False
    is_judged_by_its_estimates = SummedDerivatives in method.replies() and study.threshold is None
    return not (masked and is_judged_by_its_estimates)


def replies_of(method: Method, study: Study, masked: bool) -> list[type[Reply]]:
    """All that a site may send in the study."""
    formulas, fits = study.column_options().formulas(), not (study.describing or study.evaluating)
    split, classes = study.split(), study.predicts_classes
    whole_sites, scores = study.evaluating or split.by_site, study.evaluating or split.by_site or bool(split.folds)
    terms = [term for one in filter(None, (formulas.model, formulas.against)) for term in one.terms if fits]
    is_regression = SummedDerivatives in method.replies()
    asked: dict[type[Reply], bool] = {
        Description: not masked,
        **dict.fromkeys((Introduction, Headcount, Overlaps, ColumnTotals, Unlikeness), masked),
        **dict.fromkeys((Doubts, Products, Objections), masked and fits),
        SitesWithGaps: masked and study.cohort is not None,
        Bins: any(one.df and not one.knots for term in terms for one in term),
        TermTotals: masked and any(len(term) > 1 or term[0].df for term in terms),
        ThinLines: bool(split.folds) and "hessians" in kinds_needed(method.replies()),
        **dict.fromkeys(method.replies(), True),
        WeightKind: is_regression and study.weights is not None,
        WithinSiteCounts: is_regression and masked,
        WeightedMoments: scaling_needs_weights(method, study.column_options()),
        ClassWeights: bool(study.class_weight and study.weights),
        (ScoreTotals if masked else Evaluation) if classes else ErrorSums: scores,
        SigmoidSums: classes and (whole_sites or study.calibrates),
        OwnFigures: whole_sites,
        SmallSites: whole_sites and masked,
        **dict.fromkeys((Turn, Rest), split.by_site and masked),
        Delivered: fits,
        Tried: fits and tries_the_model(method, study, masked),
    }
    return [reply for reply, wanted in asked.items() if wanted]
