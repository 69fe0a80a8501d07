"""Two readers of all that a series of studies prints and stores. Neither uses the rules' own code.

The first knows every cell but those of cd4. Means, estimates and sums of products are linear in that column, so each
is a vector of weights over the rows, and whatever lies in their span can be worked out. Each vector is checked against
the figure that was stored. The second knows nothing, and tries figures, and their sums and differences.
"""

import json
import re
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.interpolate import CubicSpline

_NUMBER = re.compile(r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?")
_TRANSFORMED = {"log(age)": lambda rows: np.log(rows["age"]), "I(age^2)": lambda rows: rows["age"] ** 2.0}
_RANK_TOLERANCE = 1e-9


class Figure(NamedTuple):
    name: str
    weights: pd.Series  # by row of the table
    value: float


def linear_figures(answers):
    figures = []
    for number, answer in enumerate(answers):
        if answer.folder is None:
            continue
        report = answer.report
        if "table1" in report:
            found = _means_in_table(answer, report)
        elif answer.study.kind == "evaluate":
            found = _mean_errors(answer, report)
        else:
            found = [*_mean_in_model_file(answer), *_estimates(answer, report), *_sums_of_products(answer, report)]
        for name, weights, value in found:
            expected = weights @ answer.rows.loc[weights.index, "cd4"]
            assert np.isclose(value, expected, rtol=1e-5, atol=1e-5), (answer.study, name, value, expected)
            figures.append(Figure(f"study {number}: {name}", weights, value))
    return figures


def _mean_of(rows, weights=None):
    weights = pd.Series(1.0, rows.index) if weights is None else weights
    return weights / weights.sum()


def _means_in_table(answer, report):
    for line in report["table1"]:
        if (line["column"], line["statistic"]) != ("cd4", "mean"):
            continue
        for group, mean in zip(report["groups"], line["values"], strict=True):
            if mean is not None:
                rows = answer.rows if group == "overall" else answer.rows[_indicator(group, answer.rows) == 1]
                yield Figure(f"mean of {group}", _mean_of(rows), mean)


def _mean_errors(answer, report):
    if report["label"] != "cd4":
        return
    validation = report["validation"]
    scored = answer.rows[~answer.rows["site"].isin([site["name"] for site in report["absent"]])]
    for measures in (validation["overall"], *validation["sites"]):
        if measures.get("mean_error") is None:
            continue
        site = measures.get("name")
        rows = scored if site is None else scored[scored["site"] == site]
        weights = _mean_of(rows, rows["weight"] if answer.weighted else None)
        yield Figure(f"mean error at {site}", weights, weights @ answer.model.predict(rows) + measures["mean_error"])


def _model_file(folder):
    with np.load(folder / "model.npz") as arrays:
        return json.loads(bytes(arrays["about"])), {name: arrays[name] for name in arrays if name != "about"}


def _mean_in_model_file(answer):
    for column in _model_file(answer.folder)[0]["schema"]["columns"]:
        if column["name"] == "cd4":
            # A model that imputes takes the mean of its weighted rows.
            imputes = not answer.study.settings.get("complete_cases", True)
            weights = _row_weights(answer) if imputes else None
            yield Figure("mean in model.npz", _mean_of(answer.rows, weights), column["mean"])


def _indicator(term, rows):
    column, level = term.split("=")
    return (rows[column].astype(str) == level).astype(float)


def _spline_column(values, knots, knot):
    """The natural cubic spline that is 1 at this knot and 0 at the others."""
    spline = CubicSpline(knots, np.arange(len(knots)) == knot, bc_type="natural")
    inside = np.clip(values, knots[0], knots[-1])
    return spline(inside) + spline(inside, 1) * (values - inside)


def _design(terms, rows, report):
    knots = {spline["term"]: np.array(spline["knots"]) for spline in report["splines"]}

    def column_of(factor):
        name, _, level = factor.rpartition("=")
        if factor == "(intercept)":
            return np.ones(len(rows))
        if name in knots:
            return _spline_column(rows["age"].to_numpy(), knots[name], np.abs(knots[name] - float(level)).argmin())
        if factor in _TRANSFORMED:
            return _TRANSFORMED[factor](rows)
        if name:
            return _indicator(factor.removeprefix("(intercept) "), rows)
        return rows[factor].fillna(rows[factor].mean())

    columns = {term: np.prod([column_of(factor) for factor in term.split(":")], axis=0) for term in terms}
    return pd.DataFrame(columns, rows.index)


def _least_squares(name, design, row_weights, estimates):
    """The figures among `estimates`, which are by term. The design's other columns are adjusted for."""
    root = np.sqrt(row_weights[design.index].to_numpy())
    scales = np.linalg.norm(design, axis=0).clip(min=1)
    weights = np.linalg.pinv(design.to_numpy() / scales * root[:, None], rcond=1e-10) * root / scales[:, None]
    for term, line in zip(design.columns, weights, strict=True):
        if estimates.get(term) is not None:
            yield Figure(f"{name} {term}", pd.Series(line, design.index), estimates[term])


def _row_weights(answer):
    return answer.rows["weight"] if answer.weighted else pd.Series(1.0, answer.rows.index)


def _estimates(answer, report):
    if report["label"] != "cd4":
        return
    rows, row_weights = answer.rows, _row_weights(answer)
    lines = {line["term"]: line for line in report["coefficients"]}
    slopes = _design([term for term in lines if not term.startswith("(intercept)")], rows, report)
    overall = _design(["(intercept)"], rows, report).join(slopes)
    by_site = _design([f"(intercept) site={site}" for site in rows["site"].unique()], rows, report).join(slopes)

    def shown(key):
        return {term: (line.get(key) or {}).get("estimate") for term, line in lines.items()}

    has_site_intercepts = answer.study.settings.get("site_intercepts")
    estimates = {term: line["estimate"] for term, line in lines.items()}
    yield from _least_squares("estimate", by_site if has_site_intercepts else overall, row_weights, estimates)
    yield from _least_squares("within sites", by_site, row_weights, shown("within_sites"))
    intercepts = (by_site if has_site_intercepts else overall).drop(columns=slopes.columns)
    for terms in _whole_terms(slopes.columns):
        estimates = {term: shown("unadjusted")[term] for term in terms}
        if not any(":" in term for term in terms):
            yield from _least_squares("unadjusted", intercepts.join(slopes[terms]), row_weights, estimates)
    for site in rows["site"].unique():
        estimates = {line["term"]: line["estimate"] for line in report.get("by_site") or () if line["site"] == site}
        yield from _least_squares(f"at {site}", overall[rows["site"] == site], row_weights, estimates)


def _whole_terms(terms):
    whole = {}
    for term in terms:
        whole.setdefault(term.rpartition("=")[0] or term, []).append(term)
    return whole.values()


def _sums_of_products(answer, report):
    """A linear model's covariance is the inverse of X'X, which holds the sums of cd4 where that is a predictor."""
    if report["covariance"] is None:  # A mean has filled some gaps.
        return
    terms = report["covariance"]["terms"]
    is_plain = (report["family"], report["errors"]) == ("gaussian", "model")
    if not is_plain or "cd4" not in terms or "(intercept)" not in terms:
        return
    products = np.linalg.inv(report["covariance"]["matrix"]) * report["dispersion"]
    design = _design(terms, answer.rows, report)
    for term, value in zip(terms, products[terms.index("cd4")], strict=True):
        if term != "cd4":
            yield Figure(f"sum of cd4 by {term}", design[term] * _row_weights(answer), value)


class Estimate(NamedTuple):
    """The best that any sum of the figures, each times any number, makes of the marked patient's cd4."""

    leverage: float  # 1 if it is exact
    value: float
    figures: list[str]


def best_estimate(table, figures):
    if not figures:
        return Estimate(0.0, np.nan, [])
    weights = np.array([figure.weights.reindex(table.index, fill_value=0.0) for figure in figures])
    lengths = np.linalg.norm(weights, axis=1)
    left, singular, basis = np.linalg.svd(weights / lengths[:, None], full_matrices=False)
    kept = singular > _RANK_TOLERANCE
    marked = table["marked"].to_numpy()
    # Of several visits, any weighted sum is the patient's.
    directions, closeness, _ = np.linalg.svd(basis[kept][:, marked], full_matrices=False)
    multipliers = left[:, kept] @ (directions[:, 0] / singular[kept]) / lengths
    combined = multipliers @ weights
    multipliers /= combined[marked].sum()
    shares = np.abs(multipliers) * lengths
    used = [figure.name for figure, share in zip(figures, shares, strict=True) if share > 0.01 * shares.max()]
    return Estimate(closeness[0] ** 2, multipliers @ [figure.value for figure in figures], used)


def _leaves(value, path):
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, f"{path}/{key}")
    elif isinstance(value, list):
        for place, item in enumerate(value):
            about = (item.get("statistic", "") if isinstance(item, dict) else "") if "table1" in path else ""
            yield from _leaves(item, f"{path}/{place}{about}")
    elif isinstance(value, int | float) and not isinstance(value, bool):
        yield path, float(value)


def stored_numbers(answers):
    """Those at full precision, by their places. A mean also comes times each number of rows in its study."""
    numbers = {}
    for number, answer in enumerate(answers):
        if answer.folder is None:
            continue
        contents = {key: value for key, value in answer.report.items() if key not in ("seconds", "splines")}
        if (answer.folder / "model.npz").exists():
            about, arrays = _model_file(answer.folder)
            contents["model.npz"] = [about, *(array.tolist() for array in arrays.values())]
        found = dict(_leaves(contents, f"study {number}"))
        counts = {value for path, value in found.items() if re.search(r"rows(/values/\d+)?$|analysed$", path)}
        for path, value in found.items():
            numbers[path] = value
            if re.search(r"mean(/values/\d+|_error)?$|/0/estimate$", path):
                numbers |= {f"{count:g} times {path}": count * value for count in counts - {0, 1}}
    return numbers


def sums_that_follow(answers, other_answers, secret, other_secret):
    """Figures, sums and differences that are the secret in one series, and the other secret in its twin."""
    numbers, other_numbers = stored_numbers(answers), stored_numbers(other_answers)
    places = {(value, other_numbers[path]): path for path, value in numbers.items() if path in other_numbers}
    places[0.0, 0.0] = "nought"
    names = [f"{sign} {path}" for sign in "+-" for path in places.values()]
    values = np.array(list(places))
    values = np.vstack([values, -values])
    order = np.argsort(values[:, 0])
    is_central = [bool(re.search("mean|estimate$|nought", name)) for name in names]

    # The first two are means or estimates, or nothing, and the last is any figure. Or else any two are taken.
    central = np.flatnonzero(is_central)
    first, second = (central[side] for side in np.triu_indices(len(central)))
    first = np.append(first, np.arange(len(names)))
    second = np.append(second, np.full(len(names), names.index("+ nought")))
    wanted = np.array([secret, other_secret]) - values[first] - values[second]
    tolerance = 1e-6
    starts = np.searchsorted(values[order, 0], wanted[:, 0] - tolerance)
    ends = np.searchsorted(values[order, 0], wanted[:, 0] + tolerance)
    return [
        " ".join(names[place] for place in (first[pair], second[pair], third))
        for pair in np.flatnonzero(ends > starts)
        for third in order[starts[pair] : ends[pair]]
        if abs(values[third, 1] - wanted[pair, 1]) < tolerance
    ]


def _texts(answer):
    texts = {"printed": answer.printed}
    for path in sorted(answer.folder.iterdir()) if answer.folder else ():
        if path.suffix != ".npz":
            texts[path.name] = path.read_text()
    return texts


def texts_that_follow(answers, other_answers, secret, other_secret):
    """Those that show the secret, even rounded, where the twin series shows the other, and neither shows both."""

    def shows(text, value):
        text = re.sub(r"<svg.*?</svg>", lambda chart: re.sub("<[^>]*>", " ", chart[0]), text, flags=re.DOTALL)
        numbers = np.array(_NUMBER.findall(re.sub(r"(?<=\d),(?=\d{3}\b(?!\.\d{3}))", "", text)), float)
        return any((np.abs(numbers - round(value, digits)) < 1e-9).any() for digits in range(5))

    found = []
    for number, (answer, other_answer) in enumerate(zip(answers, other_answers, strict=True)):
        other_texts = _texts(other_answer)
        for name, text in _texts(answer).items():
            other_text = other_texts.get(name, "")
            follows = shows(text, secret) and shows(other_text, other_secret)
            if follows and not shows(text, other_secret) and not shows(other_text, secret):
                found.append(f"study {number}: {name}")
    return found
