"""How a description says that its figures are weighted, and by what."""

from dsml_flower.analyses.describe.report.contents import Weighting

_ESTIMANDS = {
    "ate": "inverse-probability weights, which stand for all patients (ATE)",
    "att": "weights that stand for the treated patients (ATT)",
    "ato": "overlap weights (ATO)",
}


def title(weighting: Weighting) -> str:
    """Return a phrase such as "weighted by the frequencies in n"."""
    if weighting.kind == "frequency":
        return f"weighted by the frequencies in {weighting.column}"
    if weighting.kind == "sampling":
        return f"weighted by the sampling weights in {weighting.column}"
    return f"weighted by the propensity score, with {_ESTIMANDS[weighting.estimand or 'ate']}"


def footnote(weighting: Weighting) -> str:
    """Return the sentences that stand with the table."""
    if weighting.kind == "frequency":
        return f"The figures are {title(weighting)}: the weights are whole numbers, so each row counts that many times."
    sentences = (
        f"The figures are {title(weighting)}. The rows and the missing values are actual numbers. The effective number "
        "is that of unweighted patients who would give a mean as precise."
    )
    if weighting.imputations:
        sentences += f" The weighted figures are means over {weighting.imputations} imputations of the missing values."
    return sentences


def of_curves(weighting: Weighting) -> str:
    """Return the sentences that stand with the curves."""
    at_risk = "count the weights" if weighting.at_risk == "weights" else "and of events are actual, and not weighted"
    intervals = "" if weighting.kind == "frequency" else ", and any intervals are robust"
    return f"The curves are weighted{intervals}. The numbers at risk {at_risk}."


def methods_sentences(weighting: Weighting, has_curves: bool, has_a_test: bool) -> list[str]:
    """Return what a paper's methods must say of the weights."""
    if weighting.kind == "frequency":
        return [f"Each record was counted as many times as its value of {weighting.column}."]
    sentences = [
        f"Counts, percentages, means, standard deviations, quartiles and standardised differences were "
        f"{title(weighting)}.",
        "The effective number of patients was the squared sum of the weights over the sum of their squares (Kish, "
        "1965).",
    ]
    if has_curves:
        sentences.append(
            "The curves were weighted likewise, with robust (infinitesimal jackknife) confidence intervals that take "
            "the weights as known. Numbers at risk were not weighted."
        )
    if has_a_test:
        sentences.append("The groups were compared by a weighted log-rank test with a robust (sandwich) variance.")
    if weighting.imputations:
        sentences.append(
            f"The weights were estimated within each of {weighting.imputations} imputations, and the figures averaged."
        )
    if weighting.has_mean_curves and has_curves:
        sentences.append(
            "The curves used each patient's mean weight over the imputations, and their variances were increased by "
            "the share that the imputations added to the variance of any log-rank test."
        )
    elif weighting.imputations and has_curves:
        sentences.append("The curves were pooled by Rubin's rules on the complementary log-log scale.")
    return sentences
