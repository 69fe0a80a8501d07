"""report.json and comparison.json, whose keys are released and do not follow the code's names."""

import math
from collections.abc import Mapping
from dataclasses import is_dataclass
from importlib.metadata import version
from typing import Any

from dsml_flower.report.comparison import Comparison, Contender, Failed
from dsml_flower.report.contents import Report
from dsml_flower.report.participation import Absentee, RowsFlow
from dsml_flower.report.scores import Candidate, Measured, Validated, Validation, Verdict
from dsml_flower.support.setting_names import spelled

Keys = dict[str, Any]

_WITHOUT_INTERVAL = ("balanced_accuracy", "average_precision", "log_loss", "r_squared")
_NOT_IN_A_COMPARISON = (
    "calibration",
    "partly_withheld",
    "merged",
    "auc_within_sites",
    "calibration_curve",
    "decision_curve",
)
# The fields of a report that are no keys of their own. `learnt` says in full what `sent` does.
_NOT_KEYS = (
    "sections",
    "figures",
    "reference_class",
    "row_free_setting",
    "sent",
    "rows_flow",
    "trained_on_test",
    "is_evaluation",
    "gives_probabilities",
    "keeps_gaps",
    "complete_cases",
    "sigmoids",
    "levels",
)


def as_json(report: Report | Comparison) -> Keys:
    """Return the contents of report.json or comparison.json."""
    keys = _of_report(report) if isinstance(report, Report) else _fields_of(report)
    keys["notes"] = [spelled(note.text) for note in report.notes]
    keys["warnings"] = [spelled(warning.text) for warning in report.warnings]
    return {"version": version("dsml-flower")} | keys


def plain(value: Any) -> Any:
    """Return a part of a report as the lists and dictionaries that JSON holds."""
    if isinstance(value, Measured):
        return _of_measures(value)
    if type(value) in _SPECIAL_FORMS:
        return _SPECIAL_FORMS[type(value)](value)
    if _is_record(value):
        return _fields_of(value)
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value


def _is_record(value: Any) -> bool:
    return is_dataclass(value) or hasattr(value, "_asdict")


def _attributes(record: Any) -> Keys:
    return record._asdict() if isinstance(record, tuple) else vars(record)  # type: ignore[attr-defined]


def _fields_of(record: Any, but_for: tuple[str, ...] = ()) -> Keys:
    """Return the fields of a named tuple or a dataclass, each made plain."""
    return {name: plain(value) for name, value in _attributes(record).items() if name not in but_for}


def _of_report(report: Report) -> Keys:
    """Return the flow of rows, the method's figures, the study's keys, and last those of most sections."""
    flow = plain(report.rows_flow)
    if flow and report.absent:
        flow["sites_left_out"] = [site.name for site in report.absent]
    study_keys = _fields_of(report, but_for=_NOT_KEYS)
    if report.privacy is not None:  # The time would tell of the number of rows.
        del study_keys["seconds"]
    if report.test:
        study_keys["test"]["trained_on"] = report.trained_on_test

    first_keys = {"rows_flow": flow} | report.figures
    last_keys: Keys = {}
    for section in report.sections:  # A section overwrites only the keys that it says it replaces.
        for name, value in _plain_data(section.json()).items():
            if name in section.replaces_keys:
                study_keys[name] = value
            elif name not in study_keys and name not in first_keys and name != "version":
                keys = first_keys if section.keys_come_first else last_keys
                keys.setdefault(name, value)
    return first_keys | {name: value for name, value in study_keys.items() if value is not None} | last_keys


def _plain_data(value: Any) -> Any:
    """Return a section's value as JSON holds it. A number that is not finite becomes None."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, Mapping):
        return {str(name): _plain_data(item) for name, item in value.items()}
    if _is_record(value):
        return _plain_data(_attributes(value))
    if hasattr(value, "tolist"):  # It is one of NumPy's arrays or numbers.
        return _plain_data(value.tolist())
    return [_plain_data(item) for item in value]


def _of_measures(measures: Measured) -> Keys:
    """Give each figure and the ends of its interval as keys of their own, such as `auc` and `auc_low`."""
    keys = _fields_of(measures, but_for=("figures",))
    for name, estimate in measures.figures.items():
        keys |= estimate.as_stored(name)
        if name in _WITHOUT_INTERVAL:
            del keys[f"{name}_low"], keys[f"{name}_high"]
    return keys


def _of_flow(flow: RowsFlow) -> Keys:
    """Leave out the optional fields that have their usual value."""
    keys = _fields_of(flow)
    for name, usual in RowsFlow._field_defaults.items():
        if keys[name] == usual:
            del keys[name]
    return keys


def _of_validated_site(site: Validated) -> Keys:
    """Give a site's name, its scores and its verdict in one flat dictionary."""
    keys: Keys = {"name": site.name}
    if site.verdict is None:
        keys["verdict"] = None
    return keys | (plain(site.scores) or {}) | (plain(site.verdict) or {})


def _of_validation(validation: Validation) -> Keys:
    """Give every site the keys that the overall scores have."""
    keys = _fields_of(validation, but_for=("scores", "verdict", "two_stage"))
    overall = plain(validation.scores)
    for site in keys["sites"]:
        for name in overall:
            site.setdefault(name, None)
        site.pop("auc_within_sites", None)
    keys["overall"] = overall | (plain(validation.verdict) or {"verdict": None})
    if validation.two_stage:
        keys["two_stage"] = {measure: summary.as_stored() for measure, summary in validation.two_stage.items()}
    return keys


def _of_verdict(verdict: Verdict) -> Keys:
    """Give each measure of the site's own model, and the shared model's gain on it.

    The gains' keys are `difference` for the accuracy, `balanced_difference` and `brier_difference`.
    """
    keys: Keys = {"measure": verdict.measure, "verdict": verdict.words}
    for measure, gain in verdict.gains.items():
        stem = "brier_difference" if measure == "brier" else measure.replace("accuracy", "difference")
        names = (f"own_{measure}", stem, f"{stem}_low", f"{stem}_high")
        keys |= dict.fromkeys(names) if gain is None else dict(zip(names, gain, strict=True))
    return keys


def _of_candidate(candidate: Candidate) -> Keys:
    """Give a score that is only a bound its own key, so that nobody takes it for an estimate."""
    if candidate.bound:
        return {"settings": candidate.settings, "score": None, f"score_{candidate.bound}": candidate.score}
    return {"settings": candidate.settings, "score": candidate.score}


def _of_contender(contender: Contender) -> Keys:
    """Give the first seed's scores. With several seeds, each measure is their mean, and has their spread."""
    scores = plain(contender.scores)
    for name in _NOT_IN_A_COMPARISON:
        scores.pop(name, None)
    if len(contender.by_seed) > 1:
        for name in contender.scores.figures:
            # An interval is of one seed, and does not belong to the mean.
            scores |= {end: None for end in (f"{name}_low", f"{name}_high") if end in scores}
            scores |= {name: contender.mean(name), f"{name}_sd": contender.spread(name)}
            scores.setdefault("by_seed", {})[name] = [seed.estimate_of(name) for seed in contender.by_seed]
    return _fields_of(contender, but_for=("by_seed", "costs")) | scores | plain(contender.costs)


def _of_absentee(site: Absentee) -> Keys:
    return _fields_of(site) | {"cause": spelled(site.cause)}


def _of_failed(method: Failed) -> Keys:
    return _fields_of(method) | {"failure": spelled(method.failure)}


_SPECIAL_FORMS: dict[type, Any] = {
    RowsFlow: _of_flow,
    Validated: _of_validated_site,
    Validation: _of_validation,
    Verdict: _of_verdict,
    Candidate: _of_candidate,
    Contender: _of_contender,
    Absentee: _of_absentee,
    Failed: _of_failed,
}
