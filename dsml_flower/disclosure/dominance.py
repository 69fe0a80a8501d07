"""No model is scored whose score picks a patient out, since every sum would then be nearly that patient's.

For each quantity, such as the score, a patient's *share* is their part of its sum of squares. A site tells only a
histogram of the shares' *magnitudes*, which are powers of two. Histograms can be added over the sites, and are enough
to see whether the largest shares make nearly all of the sum.
"""

from typing import NamedTuple

import numpy as np

from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.rule import Limit, Refusal
from dsml_flower.support.errors import RunError
from dsml_flower.support.text import listed
from dsml_flower.tables.feature import Feature
from dsml_flower.tables.schema import Schema

# A patient's share of a sum is told only by the power of two that it lies below.
_MIN_POWER = -100
_MAX_POWER = 40
MAGNITUDES = _MAX_POWER - _MIN_POWER + 1
_MAX_SHARE_OF_FEW = 0.999  # of a sum of squares, for the min-group-rows - 1 largest shares together
_MIN_EFFECTIVE_PATIENTS = 1.25  # one patient with nine tenths of a sum leaves fewer
_FEWEST_FOR_A_MEDIAN = 3
_ERROR = "error"


class Spread(NamedTuple):
    """How much each patient adds to one quantity's sum of squares, as a histogram over one site or several."""

    name: str
    magnitudes: np.ndarray  # the patients at each
    is_bounded: bool = False  # as a risk is. One patient at high risk of a rare event is then nothing unusual


class NoDominantPatient(Limit[list[Spread]]):
    setting = "min-group-rows"
    promise = "No measure of a model is given that is nearly one patient's, or a few patients'."

    def applies(self, policy: Policy) -> bool:
        return policy.min_group_rows > 1

    def judge(self, evidence: list[Spread], policy: Policy) -> Refusal | None:
        names = [spread.name for spread in evidence if self.is_dominated(spread, policy)]
        if not names:
            return None
        return self.refusal(
            policy,
            f"in the model's {listed(names)}, fewer patients than that stand so far from all others that its "
            "measures would be theirs. Leave out extreme values (⟦where⟧, ⟦missing⟧), add sites, or score a "
            "model without such a term.",
        )

    def require_of_model(self, total: list[Spread], policy: Policy) -> None:
        """Refuse a model at the coordinator, before any sum is asked for. An outlying outcome is not its fault."""
        refusal = self.judge([spread for spread in total if spread.name != _ERROR], policy)
        if refusal is not None:
            raise RunError(f"The sites' policy refuses this ({refusal.rule}): {refusal.why}")

    def is_dominated(self, spread: Spread, policy: Policy) -> bool:
        """Return whether fewer than min_cell patients make nearly all of the sum, or one makes too much of it."""
        counts = np.rint(spread.magnitudes)
        if not self.applies(policy) or not counts.any():
            return False
        if counts[-1]:
            return True  # beyond the scale
        sizes = 2.0 ** np.arange(MAGNITUDES)
        patients_above = counts[::-1].cumsum()[::-1] - counts

        def share_of_largest(patients: int) -> float:
            """Return the part of the sum that so many patients with the largest shares make."""
            taken_at_each_magnitude = np.clip(patients - patients_above, 0, counts)
            return float(taken_at_each_magnitude @ sizes / (counts @ sizes))

        if share_of_largest(policy.min_group_rows - 1) > _MAX_SHARE_OF_FEW:
            return True
        return not spread.is_bounded and share_of_largest(1) > policy.max_leverage

    def rests_on_one(self, total: float, squares_by_patient: float) -> bool:
        """Return whether a sum of non-negative terms is nearly one patient's, by Kish's effective sample size.

        That size is the square of the `total` over the sum of the squares of each patient's part in it.
        """
        return total**2 < _MIN_EFFECTIVE_PATIENTS * squares_by_patient


NO_DOMINANT_PATIENT = NoDominantPatient()


def computed_terms(schema: Schema) -> list[Feature]:
    """Return the terms whose arithmetic could pick a row out. However small a coefficient, exact sums show it.

    Mild arithmetic, such as a plain logarithm, root or cubic, cannot, and is passed over.
    """
    computed = [feature for feature in schema.design.predictors if feature.source and feature.levels is None]
    return [feature for feature in computed if feature.source and not feature.source.is_mild]


def quantities_of(schema: Schema) -> list[str]:
    """Name the quantities in which a patient could stand out. The second is a class's risk, or else the error."""
    return [
        "score",
        "risk" if schema.outcome.kind == "classes" else _ERROR,
        *(feature.name for feature in computed_terms(schema)),
    ]


def spreads_of(schema: Schema, magnitudes: np.ndarray) -> list[Spread]:
    """Return a spread for each of `quantities_of`, from its line of `magnitudes`."""
    spreads = [Spread(name, counts) for name, counts in zip(quantities_of(schema), magnitudes, strict=True)]
    spreads[1] = spreads[1]._replace(is_bounded=schema.outcome.kind == "classes")
    return spreads


def magnitudes_of(squares: np.ndarray, patient_numbers: np.ndarray | None) -> np.ndarray:
    """Count the patients whose summed `squares` have each magnitude. These counts can be added over sites."""
    shares = squares if patient_numbers is None else np.bincount(patient_numbers, squares)
    shares = np.nan_to_num(shares, nan=np.inf)
    powers = np.frexp(shares[shares > 2.0**_MIN_POWER])[1]
    return np.bincount(np.minimum(powers, _MAX_POWER) - _MIN_POWER, minlength=MAGNITUDES)


def square_at_rank(magnitudes: np.ndarray, rank: int) -> float:
    """Return the power of two above the square of the patient with this rank from the top, or 0 if there is none."""
    patients_from_here_up = np.rint(magnitudes)[::-1].cumsum()[::-1]
    reached = np.flatnonzero(patients_from_here_up >= rank)
    return 2.0 ** (int(reached[-1]) + _MIN_POWER) if len(reached) else 0.0


def squared_distances(values: np.ndarray, usual: np.ndarray | float = 0.0) -> np.ndarray:
    """Return each row's squared distance from the site's median, summed over any columns.

    The median of a row or two is the rows' own, so those are measured from the `usual` value.
    """
    values = values.reshape(len(values), -1)
    centre = np.median(values, axis=0) if len(values) >= _FEWEST_FOR_A_MEDIAN else usual
    with np.errstate(over="ignore", invalid="ignore"):
        return np.square(values - centre).sum(axis=1)
