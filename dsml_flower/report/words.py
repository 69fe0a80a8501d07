"""Figures and sentences that the terminal and the page share."""

import math
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from dsml_flower.text import counted, quoted

Report = dict[str, Any]
UNDEFINED = "undefined"
NOT_ANONYMITY = "Sending no rows is not anonymity: sums and means can still reveal facts about a person."


class Grid(NamedTuple):
    """A table of finished text. The first column names the row."""

    header: list[str]
    rows: list[list[str]]


def percent(value: float | None, digits: int = 1) -> str:
    return UNDEFINED if value is None else f"{100 * value:.{digits}f}%"


def fixed(value: float | None) -> str:
    return UNDEFINED if value is None else f"{value:.3f}"


def significant(value: float | None) -> str:
    return "too large" if value is None else f"{value:#.4g}".rstrip(".")


def ratio(value: float | None) -> str:
    """Near 1, as for one unit of a large quantity, the digits that matter come after the leading 1.00."""
    if value is None or not 0 < abs(value - 1) < 0.01:
        return significant(value)
    return f"{value:.{min(12, 1 - math.floor(math.log10(abs(value - 1))))}f}"


def size(count: float) -> str:
    for unit in ("B", "kB", "MB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} GB"


def headline(report: Report) -> list[str]:
    sites = report["sites"]
    rows = counted(sum(site["rows"] for site in sites), "row")
    lines = [
        f"{report['strategy']} learnt {quoted(report['label'])} from {rows} at {counted(len(sites), 'site')}, in "
        f"{counted(report['trips'], 'trip')}."
    ]
    if "winner" in report:
        votes = report["votes"].count(report["winner"])
        lines.append(f"The winner is the model of site {quoted(report['winner'])}, with {votes} of {len(sites)} votes.")
    if test := report.get("test"):
        kind = "Training accuracy (the test file is a site's own)" if test["trained_on"] else "Test accuracy"
        lines.append(f"{kind}: {percent(test['accuracy'], 2)} on {counted(test['rows'], 'row')}.")
    if validation := report.get("validation"):
        overall, verdicts = validation["overall"], Counter(site["verdict"] for site in validation["sites"])
        lines.append(
            f"Accuracy on {counted(overall['rows'], 'held-back row')}: {percent(overall['accuracy'], 2)}, by "
            f"{validation['method']}."
        )
        found = (f"{verdict} at {counted(verdicts[verdict], 'site')}" for verdict in sorted(verdicts, key=len))
        lines.append(f"The shared model against each site's own: {', '.join(found)}.")
    if not test and not validation:
        lines.append("The model was not scored on unseen rows: use --holdout, --cv or a test file.")
    return lines


def disclosure(report: Report) -> str:
    if not report["rows_disclosed"]:
        return f"No row left any site. {NOT_ANONYMITY}"
    remedy = "--strategy landmark-svm" if report["strategy"] == "cascade-svm" else "--row-free"
    return (
        f"{counted(report['rows_disclosed'], 'training row')} left the sites, as support vectors; the model holds "
        f"such rows too. {remedy} would send none."
    )


def traffic(report: Report) -> Grid:
    present = {site["name"] for site in report["sites"]}
    lost = [site | {"name": f"{site['name']} (absent)"} for site in report["absent"] if site["name"] not in present]
    rows = [
        [
            site["name"],
            f"{site['rows']:,}" if "rows" in site else "",
            size(site["bytes_sent"]),
            size(site["bytes_received"]),
            f"{site['rows_disclosed']:,}",
        ]
        for site in [*report["sites"], *lost]
    ]
    return Grid(["site", "rows", "bytes sent", "received", "rows disclosed"], rows)


def scores(report: Report) -> Grid:
    validation = report.get("validation", {})
    scored = [*validation.get("sites", []), *([validation["overall"] | {"name": "all sites"}] if validation else [])]
    if test := report.get("test"):
        scored.append(test | {"name": "training file" if test["trained_on"] else "test file"})
    columns: dict[str, Callable[[Report], str]] = {
        "rows": lambda one: f"{one['rows']:,}",
        "accuracy": lambda one: percent(one["accuracy"]),
        "balanced": lambda one: _or_withheld(one, "balanced_accuracy", percent),
        "AUC": lambda one: _or_withheld(one, "auc", fixed),
    }
    if any(one["log_loss"] is not None for one in scored):
        columns["log loss"] = lambda one: fixed(one["log_loss"])
    return Grid(["scored on", *columns], [[one["name"], *(cell(one) for cell in columns.values())] for one in scored])


def _or_withheld(one: Report, measure: str, show: Callable[[float | None], str]) -> str:
    if not one["partly_withheld"]:
        return show(one[measure])
    return "withheld" if one[measure] is None else f"{show(one[measure])}*"


def scores_footnote(report: Report) -> str:
    partial = report.get("validation", {}).get("overall", {}).get("partly_withheld")
    return "* Without the classes of which a site held back too few rows for its policy." if partial else ""


def verdicts(report: Report) -> Grid:
    rows = [
        [
            site["name"],
            percent(site["own_accuracy"]),
            percent(site["accuracy"]),
            "{:+.1f} ({:+.1f} to {:+.1f})".format(*(100 * site[f"difference{end}"] for end in ("", "_low", "_high"))),
            site["verdict"],
        ]
        for site in report["validation"]["sites"]
    ]
    return Grid(["site", "own", "shared", "points gained (95% CI)", "shared model is"], rows)


def coefficient_groups(report: Report) -> dict[str, list[Report]]:
    """The terms under the title of each class."""
    groups: dict[str, list[Report]] = {}
    for term in report["coefficients"]:
        title = (
            f"Odds of {quoted(term['class'])} against {quoted(report['reference_class'])} in {quoted(report['label'])}"
        )
        groups.setdefault(title, []).append(term)
    return groups


def coefficients(terms: list[Report]) -> Grid:
    rows = []
    for term in terms:
        name = term["term"] + ("" if term["reference"] is None else f" (vs {term['reference']})")
        if term["estimate"] is None:
            rows.append([name, "not estimable", "", "", "", ""])
            continue
        figures = [significant(term["estimate"]), significant(term["std_error"]), ratio(term["odds_ratio"])]
        interval = f"{ratio(term['ci_low'])} to {ratio(term['ci_high'])}"
        rows.append([name, *figures, interval, "<0.001" if term["p_value"] < 0.001 else f"{term['p_value']:.3f}"])
    return Grid(["term", "estimate", "std error", "odds ratio", "95% CI", "p"], rows)


def remarks(report: Report) -> list[tuple[str, str]]:
    absent = [("Absent", f"site {quoted(site['name'])}: {site['cause']}") for site in report.get("absent", [])]
    return [
        *(("Warning", text) for text in report.get("warnings", [])),
        *absent,
        *(("Note", t) for t in report["notes"]),
    ]


def skew_name(skew: float | None) -> str:
    return "even" if skew is None else f"{skew:g}"


def comparison_headline(report: Report) -> list[str]:
    lines = [f"Each method learnt {quoted(report['label'])} from the same rows, and was scored by {report['method']}."]
    for split in report["splits"]:
        done = [result for result in split["results"] if "failure" not in result]
        strategies = [result for result in done if result["kind"] == "strategy"]
        ranked = {
            "The best strategy is {name} ({score}).": strategies,
            "The best that sends no row is {name} ({score}).": [one for one in strategies if not one["rows_disclosed"]],
            "Pooling the rows gives {score}.": [
                one for one in done if one["kind"] == "baseline" and one["trips"] is None
            ],
            "The best site alone gets {score}.": [one for one in done if one["kind"] == "alone"],
        }
        if strategies and not _best(strategies)["rows_disclosed"]:
            del ranked["The best that sends no row is {name} ({score})."]
        said = [
            sentence.format(name=_best(results)["name"], score=percent(_best(results)["accuracy"]))
            for sentence, results in ranked.items()
            if results
        ]
        lines.append(" ".join([f"Skew {skew_name(split['skew'])}:"] * (len(report["splits"]) > 1) + said))
    if report["searched"]:
        lines.append(
            f"{' and '.join(report['searched'])}: chosen on a quarter of the training rows. Costs omit that search."
        )
    return lines


def _best(results: list[Report]) -> Report:
    return max(results, key=lambda one: (one["accuracy"], -one["rows_disclosed"]))


def comparison(report: Report, split: Report) -> Grid:
    rows = []
    for result in split["results"]:
        if "failure" in result:
            rows.append([result["name"], "failed", *[""] * (5 + len(report["searched"]))])
            continue
        chosen = [result["settings"].get(name, "") for name in report["searched"]]
        rows.append(
            [
                result["name"],
                percent(result["accuracy"]),
                fixed(result["auc"]),
                "" if result["trips"] is None else f"{result['trips']:.0f}",
                "" if result["bytes_sent"] is None else size(result["bytes_sent"]),
                f"{result['rows_disclosed']:,.0f}",
                f"{result['seconds']:.2f} s",
                *(f"{value:g}" if isinstance(value, float) else str(value) for value in chosen),
            ]
        )
    return Grid(["method", "accuracy", "AUC", "trips", "bytes", "rows disclosed", "time", *report["searched"]], rows)


def accuracy_by_skew(report: Report) -> Grid:
    rows: dict[str, list[str]] = {}
    for split in report["splits"]:
        for result in split["results"]:
            rows.setdefault(result["name"], []).append("failed" if "failure" in result else percent(result["accuracy"]))
    header = ["accuracy at skew", *(skew_name(split["skew"]) for split in report["splits"])]
    return Grid(header, [[name, *cells] for name, cells in rows.items()])


def comparison_remarks(report: Report) -> list[tuple[str, str]]:
    failed = [result for split in report["splits"] for result in split["results"] if "failure" in result]
    return [*dict.fromkeys(("Failed", f"{one['name']}: {one['failure']}") for one in failed), *remarks(report)]
