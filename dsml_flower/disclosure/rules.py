"""Every rule, in the order in which a study meets them."""

from dsml_flower.disclosure.blurred_means import BLURRED_MEANS
from dsml_flower.disclosure.budget import NOISE_REQUIRED, WITHIN_BUDGET
from dsml_flower.disclosure.cell_shares import NO_DOMINANT_SHARE
from dsml_flower.disclosure.cohorts import NO_NEAR_STUDIES
from dsml_flower.disclosure.common_values import COMMON_VALUES_ONLY
from dsml_flower.disclosure.consent import ALLOWED_COLUMNS, NO_WHOLE_ROWS
from dsml_flower.disclosure.crossings import NO_CROSSING_BY_MARGINS
from dsml_flower.disclosure.curve_steps import WHOLE_STEPS
from dsml_flower.disclosure.dominance import NO_DOMINANT_PATIENT
from dsml_flower.disclosure.event_steps import ENOUGH_EVENTS
from dsml_flower.disclosure.fellows import ENOUGH_SITES, KNOWN_KEYS, NO_SITE_BY_DIFFERENCE
from dsml_flower.disclosure.file_faults import FAULTS_OF_THE_FILE
from dsml_flower.disclosure.flow_of_rows import NO_SMALL_STEPS
from dsml_flower.disclosure.gradient_shares import NO_DOMINANT_ROW
from dsml_flower.disclosure.group_sizes import HIDDEN_PATTERNS, HIDDEN_SIZES
from dsml_flower.disclosure.hidden_gaps import ENOUGH_OBSERVED, ENOUGH_TO_HIDE_AMONG, HIDDEN_GAPS
from dsml_flower.disclosure.imputed_steps import ONE_SUM_FOR_EACH_STEP
from dsml_flower.disclosure.level_counts import ROUNDED_LEVELS
from dsml_flower.disclosure.leverage import LOW_LEVERAGE, NO_DOMINANT_VALUE
from dsml_flower.disclosure.log_rank import ENOUGH_MEET
from dsml_flower.disclosure.lone_groups import NO_LONE_GROUPS
from dsml_flower.disclosure.lumps import LUMPED_VALUES
from dsml_flower.disclosure.model_cells import ENOUGH_IN_CELLS
from dsml_flower.disclosure.near_copies import NO_NEAR_COPIES
from dsml_flower.disclosure.observed_risks import ROUNDED_RISKS
from dsml_flower.disclosure.one_apart import NOT_ONE_APART
from dsml_flower.disclosure.own_results import OWN_ESTIMATES, OWN_INTERCEPT
from dsml_flower.disclosure.patients import CLASSES_OF_ENOUGH_PATIENTS, MEANS_OF_PATIENTS, PATIENT_IS_KNOWN
from dsml_flower.disclosure.period_sums import ENOUGH_EVENTS_IN_CELLS
from dsml_flower.disclosure.propensity_weights import (
    ENOUGH_AT_EACH_SCORE,
    ENOUGH_OUTCOMES_IN_GROUPS,
    NO_OUTLYING_WEIGHT,
    ROUNDED_OVERLAP,
)
from dsml_flower.disclosure.random_effects import ENOUGH_WITHIN_GROUPS, HIDDEN_GROUPS, HIDDEN_SITE_EFFECTS, OWN_EFFECTS
from dsml_flower.disclosure.rare_values import NO_RARE_VALUES
from dsml_flower.disclosure.related_columns import NO_FEW_BY_RELATED_COLUMNS
from dsml_flower.disclosure.rough_summary import NO_FEW_GAPS
from dsml_flower.disclosure.rule import Rule
from dsml_flower.disclosure.scores import MERGED_SCORES
from dsml_flower.disclosure.site_figures import SITE_FIGURES
from dsml_flower.disclosure.sizes import ENOUGH_PATIENTS, NARROW_HESSIAN
from dsml_flower.disclosure.small_counts import NO_SMALL_COUNTS
from dsml_flower.disclosure.small_sites import FEW_LOOK_LIKE_NONE
from dsml_flower.disclosure.table_cells import NO_SMALL_CELLS
from dsml_flower.disclosure.table_numbers import ENOUGH_BEHIND_A_MEAN, NO_DOMINATED_MEAN, NO_QUARTILE_OF_ONE_PATIENT
from dsml_flower.disclosure.thin_parts import NO_THIN_PARTS
from dsml_flower.disclosure.weighted_cells import NO_DOMINATED_WEIGHTED_SUM, NO_WEIGHT_OF_A_FEW
from dsml_flower.disclosure.weighted_steps import WEIGHTED_STEPS
from dsml_flower.disclosure.whole_cohort import WHOLE_COHORT
from dsml_flower.disclosure.within_sites import HIDDEN_MEANS, NO_THIN_LINES

RULES: tuple[Rule, ...] = (
    NOISE_REQUIRED,
    WITHIN_BUDGET,
    ALLOWED_COLUMNS,
    NO_WHOLE_ROWS,
    PATIENT_IS_KNOWN,
    ENOUGH_SITES,
    KNOWN_KEYS,
    NO_SITE_BY_DIFFERENCE,
    ENOUGH_PATIENTS,
    NO_NEAR_STUDIES,
    WHOLE_COHORT,
    FAULTS_OF_THE_FILE,
    FEW_LOOK_LIKE_NONE,
    NO_FEW_GAPS,
    NO_SMALL_STEPS,
    NO_SMALL_COUNTS,
    NO_SMALL_CELLS,
    ROUNDED_LEVELS,
    NOT_ONE_APART,
    ENOUGH_BEHIND_A_MEAN,
    NO_DOMINATED_MEAN,
    NO_FEW_BY_RELATED_COLUMNS,
    NO_QUARTILE_OF_ONE_PATIENT,
    NO_WEIGHT_OF_A_FEW,
    NO_DOMINATED_WEIGHTED_SUM,
    WHOLE_STEPS,
    WEIGHTED_STEPS,
    ENOUGH_EVENTS,
    ENOUGH_EVENTS_IN_CELLS,
    ENOUGH_MEET,
    CLASSES_OF_ENOUGH_PATIENTS,
    MEANS_OF_PATIENTS,
    BLURRED_MEANS,
    NO_RARE_VALUES,
    NO_THIN_PARTS,
    ENOUGH_OBSERVED,
    ENOUGH_TO_HIDE_AMONG,
    HIDDEN_GAPS,
    ONE_SUM_FOR_EACH_STEP,
    COMMON_VALUES_ONLY,
    ENOUGH_IN_CELLS,
    NO_NEAR_COPIES,
    NO_CROSSING_BY_MARGINS,
    LUMPED_VALUES,
    NARROW_HESSIAN,
    NO_DOMINANT_ROW,
    NO_DOMINANT_SHARE,
    NO_DOMINANT_PATIENT,
    MERGED_SCORES,
    SITE_FIGURES,
    ROUNDED_RISKS,
    NO_DOMINANT_VALUE,
    LOW_LEVERAGE,
    NO_OUTLYING_WEIGHT,
    ENOUGH_OUTCOMES_IN_GROUPS,
    ENOUGH_AT_EACH_SCORE,
    ROUNDED_OVERLAP,
    NO_THIN_LINES,
    HIDDEN_MEANS,
    HIDDEN_SITE_EFFECTS,
    HIDDEN_GROUPS,
    HIDDEN_SIZES,
    HIDDEN_PATTERNS,
    NO_LONE_GROUPS,
    ENOUGH_WITHIN_GROUPS,
    OWN_ESTIMATES,
    OWN_INTERCEPT,
    OWN_EFFECTS,
)
