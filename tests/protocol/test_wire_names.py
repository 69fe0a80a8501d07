"""The names of messages stand in sites' audit logs. A name may be added here, and never changed."""

import pkgutil
from collections import Counter
from importlib import import_module

import dsml_flower
from dsml_flower.protocol.messages import Body, Reply
from dsml_flower.site.approvals.reply_names import name_of

NAMES = """
study.Description study.Describe study.Evaluation study.Evaluate study.Delivered study.Tried study.Deliver
svm.LocalSVM svm.FitSVM svm.Accuracies svm.ScoreSVMs
sgd.RunSGD sgd.RunSGDWithCurvature
newton.FitLocally newton.Differentiate newton.SumPatients newton.FitIntercept newton.SiteIntercept
newton.DifferentiateMarginal newton.SumMarginalProducts
newton.CountSizes newton.SumBandProducts newton.JudgeBands
newton.CountGroups newton.AskAboutEffects newton.EffectTerms newton.PredictEffects newton.SiteEffects
landmark.Means landmark.Cluster landmark.HingeGradient
cascade.TrainingRows cascade.SendSupport cascade.SendViolators
study.Introduction totals.SumColumns totals.Compare totals.SumScores
study.Propose study.Standing study.Close study.Closed study.Stop study.StopAtMeasurement
newton.SumColumns
newton.SumLeverages newton.FitAlone newton.SiteEstimates totals.CountTerms
totals.NameThinLines totals.ThinLines newton.CountCompeting
describe.CountCells describe.SumMoments describe.CountBins describe.CountTimes describe.FindOutliers
describe.FindInputs describe.CountPartlyMeasured
weighted.FindFractions weighted.CrossColumns weighted.SumWeightedCells weighted.FindDominantWeights weighted.WeighBins
weighted.WeighStretches weighted.SumWeightedLogRank
curves.ExamineEpisodes curves.CountMeetings curves.SumLogRank trends.CountPeriods trends.SumTrends
scores.SumSigmoids scores.SumErrors scores.OwnFigures scores.Judge totals.SumWeights totals.SumWeightedMoments
sgd.RunWeightedSGD newton.SumGradients scores.CountSmallSites
newton.ExamineWeights newton.CountWithinSites newton.AskAboutIntercept newton.InterceptTerms newton.SumForIntercept
levels.CompareHazards levels.CountLevels effects.Standardise effect_risks.SumHazardSlopes effect_risks.StandardiseRisks
chains.FindStructure chains.SumSweep
cohorts.CountOverlaps cohorts.Overlaps cohorts.Remember cohorts.Remembered
leverage.FindDoubts leverage.SumProducts leverage.JudgeTerms leverage.JudgeColumns
newton.SumByThreshold newton.DifferentiateWithTheta
calibration.CountRisks calibration.CountFollowUp calibration.JudgeRisks calibration.OwnRisks
gaps.FindGaps gaps.SitesWithGaps incomplete.CountGaps
hazards.TallyTimes hazards.SumRisks hazards.SumExpected hazards.SumResiduals
hazards.SumFlow hazards.SumSurvivors hazards.JudgeStratified effect_risks.StandardiseAtSites
propensity.CountScoreLines propensity.CountGroups propensity.SpreadScores propensity.JudgeWeights propensity.SumBalance
stacking.StackGradients stacking.StackMeans stacking.StackRisks stacking.StackResiduals stacking.StackSharedRisks
cell_sums.CountShares cell_sums.SumCells
cells.CellCounts cells.CheckCells cells.CountCrossings cells.CountValues cells.CrossingCounts cells.ValueCounts
private_curves.CountNoisily private_curves.SumBands private_regression.CountCells private_regression.SumScores
private_table.CountLevels private_table.CountBins private_table.SumMoments
census.CountPatients census.Headcount
turns.Turn turns.OfferTurn turns.Rest turns.CountTheRest
private.Open private.Opening private.Deliver private.ModelKept
messages.Sums messages.Reply messages.NoisySums
"""


def below(kind):
    return [kind, *(one for child in kind.__subclasses__() for one in below(child))]


def test_no_message_changes_its_name():
    for module in pkgutil.walk_packages(dsml_flower.__path__, "dsml_flower."):
        if "messages" in module.name:
            import_module(module.name)
    ours = [
        kind for kind in set(below(Body)) if kind.__module__.startswith("dsml_flower.") and "wire_name" in vars(kind)
    ]
    assert sorted(kind.wire_name for kind in ours) == sorted(NAMES.split())


def test_no_two_replies_are_approved_under_one_name():
    for module in pkgutil.walk_packages(dsml_flower.__path__, "dsml_flower."):
        if "messages" in module.name:
            import_module(module.name)
    names = Counter(name_of(kind) for kind in set(below(Reply)) if kind.__module__.startswith("dsml_flower."))
    assert [name for name, n_kinds in names.items() if n_kinds > 1] == []
