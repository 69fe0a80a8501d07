"""report.json and comparison.json, whose keys are released and do not follow the code's names."""

from dataclasses import is_dataclass
from importlib.metadata import version
from typing import Any

from dsml_flower.families import family_named
from dsml_flower.report.contents import (
    Candidate,
    Coefficient,
    Comparison,
    Contender,
    Curve,
    Estimates,
    Heterogeneity,
    Measured,
    Report,
    RowsFlow,
    SiteCoefficient,
    Validation,
    Verdict,
)
from dsml_flower.support.setting_names import spelled

_NO_INTERVAL = ("balanced_accuracy", "average_precision", "log_loss", "r_squared")
_IF_ASKED = ("likelihood_ratio", "by_site", "heterogeneity")


def as_json(report: Report | Comparison) -> dict[str, Any]:
    return {"version": version("dsml-flower"), **plain(report)}


def plain(value: Any) -> Any:
    if isinstance(value, Measured):
        own = {name: plain(part) for name, part in vars(value).items() if name != "figures"}
        for name, estimate in value.figures.items():
            own |= estimate.as_stored(name)
            if name in _NO_INTERVAL:
                del own[f"{name}_low"], own[f"{name}_high"]
        return own
    if isinstance(value, list) or type(value) is tuple:
        return list(map(plain, value))
    if not (is_dataclass(value) or isinstance(value, tuple)):
        return value
    keys = {name: plain(part) for name, part in (value._asdict() if isinstance(value, tuple) else vars(value)).items()}  # type: ignore[attr-defined]
    for name in {"notes", "warnings"} & set(keys):
        keys[name] = list(map(spelled, keys[name]))
    for name in {"cause", "failure"} & set(keys):
        keys[name] = spelled(keys[name])
    match value:
        case Report():
            del keys["sent"]  # `learnt` says it in full
            trained_on = keys.pop("trained_on_test")
            keys["test"] = keys["test"] and keys["test"] | {"trained_on": trained_on}
            keys |= keys.pop("table1") or {}
            flow = {"rows_flow": keys.pop("rows_flow")}
            if flow["rows_flow"] and value.absent:
                flow["rows_flow"]["sites_left_out"] = [site.name for site in value.absent]
            keys = flow | keys.pop("figures") | {name: part for name, part in keys.items() if part is not None}
        case RowsFlow():
            for name, usual in RowsFlow._field_defaults.items():
                if keys[name] == usual:
                    del keys[name]
        case Validation():
            overall = keys.pop("scores")
            for site in keys["sites"]:
                site.pop("scores", None)
                site.update({name: site.get(name) for name in overall})
                site.pop("auc_within_sites", None)
            keys["overall"] = overall | (keys.pop("verdict") or {"verdict": None})
        case Candidate():
            if bound := keys.pop("bound"):
                keys |= {"score": None, f"score_{bound}": value.score}
        case Verdict():
            keys = {"measure": value.measure, "verdict": value.words}
            for measure, gain in value.gains.items():
                stem = "brier_difference" if measure == "brier" else measure.replace("accuracy", "difference")
                keys |= zip((f"own_{measure}", stem, f"{stem}_low", f"{stem}_high"), gain or [None] * 4, strict=True)
        case Coefficient() | SiteCoefficient() | Heterogeneity() | Curve():
            keys |= keys.pop("figures", {})
            keys.pop("units", None)  # here every figure is for one unit
            keys = {"class" if name == "outcome" else name: part for name, part in keys.items()}
            if keys.get("unadjusted", True) is None:
                del keys["unadjusted"]
            if isinstance(value, Coefficient) and not value.withheld:
                del keys["withheld"]
        case Estimates():
            del keys["sampling_weights"], keys["conditional_sites"]  # the notes and the methods say it
            rows = [*keys["coefficients"], *(keys["by_site"] or ())]
            beside = [row[fit] for row in rows for fit in ("unadjusted", "within_sites") if row.get(fit)]
            ratio_name = family_named(value.family).ratio_name
            for row in [*rows, *beside]:
                for name in list(row):  # in their order
                    figure = row.pop(name)
                    if name != "ratio":
                        row[name] = figure
                    elif ratio_name is not None:
                        row[ratio_name.replace(" ", "_")] = figure
            keys = {name: part for name, part in keys.items() if part is not None or name not in _IF_ASKED}
        case Contender():
            keys["scores"] = first = keys.pop("by_seed")[0]
            for name in (
                "calibration",
                "partly_withheld",
                "merged",
                "auc_within_sites",
                "calibration_curve",
                "decision_curve",
            ):
                del first[name]
            for name in value.scores.figures if len(value.by_seed) > 1 else ():  # an interval is of one seed
                first |= {end: None for end in (f"{name}_low", f"{name}_high") if end in first}
                first |= {name: value.mean(name), f"{name}_sd": value.spread(name)}
                first.setdefault("by_seed", {})[name] = [one.estimate_of(name) for one in value.by_seed]
    for name in ("vote", "estimates", "scores", "costs", "verdict"):  # these have no level of their own
        if isinstance(keys.get(name), dict):
            keys |= keys.pop(name)
    return keys
