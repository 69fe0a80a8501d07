"""Fine and Gray's (1999) regression of an event's cumulative incidence among competing events, stratified by site."""

from dsml_flower.families.cox import Cox


class FineGray(Cox):
    name = "fine-gray"
    keeps_competing_at_risk = True

    robust_by_default = True
    robust_note = (
        "The standard errors are robust (sandwich), since rows stay at risk with a weight after a competing event."
    )

    short_name = "Fine-Gray"
    modelled = "subdistribution hazard"
    ratio_name = "subdistribution hazard ratio"
    fitted_by = "maximum weighted partial likelihood"
    likelihood_name = "Log pseudo-likelihood"
    methods_sentences = (
        "After a competing event, a patient stayed at risk with a weight from the product-limit estimate of remaining "
        "under observation, within the site and any stratum.",
    )

    def model_name(self, n_classes: int) -> str:
        return "Fine-Gray subdistribution hazards regression"

    def too_few_rows_for_robust_errors(self) -> str:
        return "They take no account of the weights after a competing event."
