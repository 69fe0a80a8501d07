"""A survival model's risks at chosen times, and why it may have none."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dsml_flower.models.applying import Prepared
from dsml_flower.models.baseline_hazard import BaselineHazard
from dsml_flower.models.predictors import Predictor
from dsml_flower.support.errors import InputError
from dsml_flower.support.text import counted, listed
from dsml_flower.tables.formula.strata import NO_STRATUM, stratum_names
from dsml_flower.tables.schema import Schema

CAUSE_SPECIFIC = (
    "⟦times⟧ needs a model of risk. With ⟦competing⟧, Cox's model is of the cause-specific hazard, and one minus its "
    "survival overstates the risk. Fit ⟦family=fine-gray⟧."
)

_MAX_RISE = 0.05  # In a step. Interpolation then errs by up to about a point.


class Risks(NamedTuple):
    columns: dict[str, np.ndarray]  # `risk_T` for each time, with NaN where a row has none.
    warnings: list[str]
    notes: list[str]


def in_full(time: float) -> str:
    return f"{time:,.10g}"


def times_as_texts(times: Sequence[float] | float) -> list[str]:
    """Return the times of a call from Python as the command line would have them."""
    refusal = InputError("⟦times⟧ takes one or more numbers of 0 or more.")
    try:
        numbers = np.atleast_1d(np.asarray(times, float))
    except (TypeError, ValueError):
        raise refusal from None
    if numbers.ndim != 1 or not len(numbers) or not np.all((numbers >= 0) & np.isfinite(numbers)):
        raise refusal
    return [f"{number:.15g}" for number in numbers]


def hazard_of(schema: Schema, predictor: Predictor, times: Sequence[float]) -> BaselineHazard:
    """Return the model's baseline hazard. Refuse times at which it has a risk for no patient."""
    if schema.outcome.kind != "survival":
        raise InputError("⟦times⟧ is for a model of a time to an event, such as one of ⟦family=cox⟧.")
    if schema.options.has_cause_specific_hazards:
        raise InputError(CAUSE_SPECIFIC)
    if schema.options.formulas().matched_sets is not None:
        raise InputError("A model of matched sets has no baseline hazard, so it gives no risk at ⟦times⟧.")
    hazard = predictor.plain.hazard
    if hazard is None:
        raise InputError(
            "The model has no baseline hazard, so it gives no risk at ⟦times⟧. If its report does not say why, such as "
            "too few events, it is from an earlier release: fit it again."
        )
    require_followed(hazard, times)
    return hazard


def require_followed(hazard: BaselineHazard, times: Sequence[float]) -> None:
    """Refuse a time that no stratum reaches."""
    late = [in_full(time) for time in times if not hazard.reaches(np.array([time])).any()]
    if late:
        raise InputError(
            f"There is no risk at {', '.join(late)}, since the model's follow-up ends at "
            f"{in_full(hazard.horizons.max())}. Give ⟦times⟧ up to that, in the unit of the study's ⟦time⟧."
        )


def risks_at(schema: Schema, rows: Prepared, asked: Sequence[str]) -> Risks:
    """Return the rows' risks at the times that were asked for, or else at those that the model was fitted with."""
    texts = list(asked or schema.options.times)
    if not texts:
        return Risks({}, [], [])
    warnings: list[str] = []
    if not asked:  # A default must not keep the model from giving its hazard ratios.
        texts, warnings = _usable_defaults(rows.predictor, texts)
        if not texts:
            return Risks({}, warnings, [])
    times = np.array([float(text) for text in texts])
    hazard = hazard_of(schema, rows.predictor, times.tolist())
    log_hazard_ratios = rows.predictor.decision(rows.X)
    risks = hazard.risks(log_hazard_ratios, rows.strata, times)
    columns = {f"risk_{text.strip()}": column for text, column in zip(texts, risks.T, strict=True)}
    warnings += _on_empty_cells(schema, hazard, rows.strata, times)
    return Risks(columns, warnings, _on_long_steps(hazard, log_hazard_ratios, rows.strata, times))


def _usable_defaults(predictor: Predictor, texts: list[str]) -> tuple[list[str], list[str]]:
    """Return those of the model's own times that it reaches, and a warning of any others."""
    hazard = predictor.plain.hazard
    if hazard is None:
        return [], ["There is no risk at the ⟦times⟧ of the fit, since the model has no baseline hazard."]
    usable = [text for text in texts if hazard.reaches(np.array([float(text)])).any()]
    late = [text for text in texts if text not in usable]
    if not late:
        return usable, []
    end = in_full(hazard.horizons.max())
    return usable, [f"There is no risk at {', '.join(late)}, since the model's follow-up ends at {end}."]


def _on_empty_cells(schema: Schema, hazard: BaselineHazard, strata: np.ndarray, times: np.ndarray) -> list[str]:
    """Say why some rows have no risk."""
    warnings = []
    n_unknown = int(np.sum(strata == NO_STRATUM))
    if n_unknown:
        warnings.append(f"{counted(n_unknown, 'row')} got no risk: the stratum is missing, or is none of the model's.")
    names = stratum_names(schema)
    present = np.intersect1d(strata, np.flatnonzero(~hazard.reaches(times).all(axis=1)))  # Those that fall short.
    without_baseline = [names[stratum] for stratum in present if hazard.horizons[stratum] < 0]
    if without_baseline:
        warnings.append(f"There is no risk in {listed(without_baseline)}, which had too few events for a baseline.")
    for stratum in present:
        if hazard.horizons[stratum] >= 0:
            end = in_full(hazard.horizons[stratum])
            warnings.append(f"There is no risk in {listed([names[stratum]])} after {end}, where its follow-up ends.")
    return warnings


def _on_long_steps(
    hazard: BaselineHazard, log_hazard_ratios: np.ndarray, strata: np.ndarray, times: np.ndarray
) -> list[str]:
    """Name the times that lie within a step in which these rows' risks rise by much."""
    rises = np.zeros((len(strata), len(times)))
    for stratum, _, steps in hazard.steps.by_stratum():
        is_member = strata == stratum
        step, share = steps.locate(times)
        before = hazard.risks(log_hazard_ratios[is_member], strata[is_member], steps.starts[step])
        after = hazard.risks(log_hazard_ratios[is_member], strata[is_member], steps.ends[step])
        rises[is_member] = (after - before) * ((share > 0) & (share < 1))
    rough = times[rises.sum(axis=0) > _MAX_RISE * len(strata)]
    if not len(rough):
        return []
    return [
        f"The risks at {', '.join(map(in_full, rough))} are interpolated within a step of the baseline hazard in which "
        f"they rise by over {100 * _MAX_RISE:g} points on average, so they can be off by a point or more."
    ]
