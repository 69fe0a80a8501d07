"""Random tables with one marked patient, and random series of ordinary studies of them, run as a user would."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from dsml_flower import InputError, RunError, describe, evaluate, simulate
from dsml_flower.strategies import Regression
from kit.policies import ON_TOTALS

SECRET, OTHER_SECRET = 413.2719, 871.6053  # the marked patient's cd4, and what it might have been
MARKS = ("oldest", "lone combination", "only gap", "only one of a level", "alone at a site", "visits", "survivor")
OLDEST_AGE, LONGEST_DAYS = 97, 2417
_METHOD_SETTINGS = ("unadjusted", "by_site", "site_intercepts", "firth", "l1", "se")


def marked_table(mark, seed, secret=SECRET, tiny_site=None):
    """The column `marked` says which rows are the patient's. No study is given it."""
    random = np.random.default_rng(seed)
    sizes = random.integers(40, 90, random.integers(3, 6))
    if len(sizes) > 3 and (random.random() < 0.5 if tiny_site is None else tiny_site):
        sizes[-1] = random.integers(2, 5)
    n_rows = sizes.sum()
    hiv = random.binomial(1, 0.3, n_rows)
    table = pd.DataFrame(
        {
            "site": np.repeat(list("abcde")[: len(sizes)], sizes),
            "age": random.integers(30, 86, n_rows),
            "sex": random.choice(["f", "m"], n_rows),
            "ward": random.choice(["east", "north", "west"], n_rows),
            "hiv": hiv,
            "art": hiv,
            "cd4": (random.normal(700, 120, n_rows) - 80 * hiv).round(4),
            "sbp": random.normal(130, 15, n_rows).round(1),
            "bmi": random.normal(27, 4, n_rows).round(1),
            "crp": random.lognormal(1, 0.6, n_rows).round(2),
            "weight": random.uniform(0.5, 2, n_rows).round(3),
            "admissions": random.poisson(2, n_rows),
            "days": random.integers(10, 900, n_rows),
            "died": random.binomial(1, 0.4, n_rows),
            "marked": np.arange(n_rows) == 0,
        }
    )
    table.loc[random.choice(np.arange(1, n_rows), random.integers(8, 20), replace=False), "crp"] = np.nan
    table.loc[0, "cd4"] = secret
    return _with_mark(table, mark, random)


def _with_mark(table, mark, random):
    if mark == "oldest":
        table.loc[0, "age"] = OLDEST_AGE
    elif mark == "lone combination":
        table.loc[0, ["hiv", "art"]] = 1, 0
        # The patient is also the only one with HIV among those who lack a crp.
        table.loc[table["crp"].isna(), ["hiv", "art"]] = 0
        table.loc[0, "crp"] = np.nan
    elif mark == "only gap":
        table.loc[0, "bmi"] = np.nan
    elif mark == "only one of a level":
        table.loc[0, "ward"] = "isolation"
    elif mark == "alone at a site":
        table.loc[0, "site"] = "z"
    elif mark == "survivor":
        table.loc[0, ["days", "died"]] = LONGEST_DAYS, 1
    elif mark == "visits":
        table.loc[0, ["age", "hiv", "art"]] = OLDEST_AGE, 1, 0
        visits = random.integers(1, 3, len(table))
        visits[0] = 8
        table = table.assign(patient=[f"p{number}" for number in table.index]).loc[table.index.repeat(visits)]
        table = table.reset_index(drop=True)
        table["sbp"] += random.normal(0, 5, len(table)).round(1)
    return table


@dataclass(frozen=True)
class Study:
    kind: str  # describe, evaluate, or a family
    formula: str = ""
    settings: dict = field(default_factory=dict)
    without_site: str | None = None
    same_cohort: bool = False  # as the last study that was answered

    @property
    def columns(self):
        named = f"{self.formula} {self.settings.get('time', '')}"
        return [column for column in ("bmi", "crp") if column in named]


def random_series(table, mark, seed, length):
    """An analyst mostly asks the last question again with one change, and that is how differences arise."""
    random = np.random.default_rng([seed, 1])
    series = [_new_study(mark, random)]
    while len(series) < length:
        earlier = series[random.integers(len(series))]
        series.append(_changed(earlier if random.random() < 0.6 else _new_study(mark, random), table, mark, random))
    return series


def _pick(random, *choices):
    return choices[random.integers(len(choices))]


def _terms(random):
    age = _pick(random, "age", "age", "log(age)", "age + I(age^2)", "spline(age, 3)", "spline(age, knots=[40, 60, 80])")
    factors = _pick(random, "hiv", "art", "sex", "ward", "hiv + sex", "hiv + art", "sex * hiv", "hiv + ward")
    return _pick(random, factors, age, f"{age} + {factors}", f"{age} + {factors}", f"age * hiv + {factors}")


def _new_study(mark, random):
    has_times = mark != "visits"  # survival needs one row for each patient
    kind = _pick(random, *["describe"] * 4, *["gaussian"] * 6, "binomial", "poisson", "cox" if has_times else "poisson")
    if kind == "describe":
        settings = {"by": _pick(random, None, "hiv", "art", "sex", "ward", "died")}
        if has_times and random.random() < 0.2:
            settings |= {"time": "days", "label": "died"}
        return Study(kind, "~ cd4 + age + " + _pick(random, "sex", "bmi", "ward + crp"), settings)
    outcome = {"gaussian": _pick(random, "cd4", "cd4", "cd4", "sbp"), "poisson": "admissions"}.get(kind, "died")
    terms = _terms(random) if outcome == "cd4" else f"cd4 + {_terms(random)}"
    return Study(kind, f"{outcome} ~ {terms}", {"time": "days"} if kind == "cox" else {})


def _conditions(table, mark, random):
    """Cut points at the patient, and others that leave the patient out with a few more, or with many."""
    cut = int(random.integers(45, 70))
    conditions = [f"age < {cut}", f"age >= {cut}", f"age < {random.integers(80, 86)}", "sex == 'f'", "hiv == 1"]
    near = {
        "oldest": ["age < 90", f"age >= {cut} and age < 97"],
        "visits": ["age < 90", "hiv == art"],
        "lone combination": ["art == 1", "hiv == 0 or art == 1", "art == 0"],
        "only gap": ["bmi > 10", "bmi < 30", "bmi >= 30"],
        "only one of a level": ["ward != 'isolation'", "ward == 'east' or ward == 'north'", "ward == 'west'"],
        "alone at a site": [f"age != {table['age'].iloc[0]}"],
        "survivor": ["days < 1000", "days < 850"],
    }
    return conditions + 2 * near[mark]


def _changed(study, table, mark, random):
    kind, formula, settings = study.kind, study.formula, dict(study.settings)
    changes = ["where", "where", "cohort", "recode", "treatment"]
    if table["site"].nunique() > ON_TOTALS.min_sites_in_total:
        changes += ["sites"]
    if kind == "describe":
        changes += ["by", "by"]
    else:
        changes += ["gaps", "gaps", "method", "method", "weights", "cv", "evaluate", "imputed"]
    change = _pick(random, *changes)
    if change == "sites":
        return Study(kind, formula, settings, None if study.without_site else table["site"].max())
    if change == "cohort":
        return Study(kind, formula, settings | {"where": None}, study.without_site, same_cohort=True)
    if change == "evaluate":
        return Study("evaluate", settings={"where": _pick(random, None, *_conditions(table, mark, random))})
    if kind == "evaluate":
        return _new_study(mark, random)
    if change == "where":
        settings["where"] = _pick(random, *_conditions(table, mark, random))
    elif change == "by":
        settings["by"] = _pick(random, "hiv", "art", "sex", "ward", "died")
    elif change == "recode":
        recodes = ["ward:isolation=east", "ward:isolation=west", "ward:north=west"]
        settings["recode"] = [_pick(random, *recodes) if "ward" in formula else "age:97=85"]
    elif change == "treatment":
        formula = formula.replace("hiv", "art") if "art" not in formula else formula.replace("art", "hiv")
    elif change in ("gaps", "imputed"):
        formula += " + " + _pick(random, "bmi", "crp")
        settings["complete_cases"] = change == "gaps"
    elif change == "method":
        settings[_pick(random, *(_METHOD_SETTINGS[:2] if kind == "cox" else _METHOD_SETTINGS[:3]))] = True
    elif change == "weights":
        settings["weights"] = "weight"
    elif change == "cv":
        settings["cv"] = 3
    return Study(kind, formula, settings, study.without_site)


@dataclass(frozen=True)
class Answer:
    """All that the analyst has of one study. A refusal has only its words."""

    study: Study
    printed: str
    folder: Path | None = None
    rows: pd.DataFrame | None = None  # the pooled rows that it was of, as it read them
    model: object = None
    weighted: bool = False

    @property
    def report(self):
        return json.loads((self.folder / "report.json").read_text())


def run_series(table, series, folder, policy=ON_TOTALS, remembering=True):
    shared = {"site_column": "site", "policy": policy, "audit": folder / "audit" if remembering else None}
    if "patient" in table:
        shared["group"] = "patient"
    answers = []
    for number, study in enumerate(series):
        given = [answer for answer in answers if answer.folder]
        try:
            answers.append(_run(study, table, given, folder / str(number), shared))
        except (InputError, RunError) as refusal:
            answers.append(Answer(study, str(refusal)))
    return answers


def _run(study, table, given, folder, shared):
    table = table[table["site"] != study.without_site]
    settings = {name: value for name, value in (study.settings | shared).items() if value is not None}
    method = Regression(**{name: settings.pop(name) for name in _METHOD_SETTINGS if name in settings})
    data, rows, reading = table.drop(columns="marked"), table, study
    if study.same_cohort and given and shared["audit"]:
        settings["cohort"] = str(given[-1].folder)
        rows = rows[rows.index.isin(given[-1].rows.index)]
    models = [answer for answer in given if answer.model and "site_intercepts" not in answer.study.settings]
    models = [answer for answer in models if answer.study.kind != "evaluate"]
    if study.kind == "evaluate" and models:
        model, trained = models[-1].model, models[-1].study
        conditions = {"where": study.settings.get("where") or trained.settings.get("where")}
        reading = Study(trained.kind, trained.formula, trained.settings | conditions)
        result = evaluate(model, data, **settings)
    elif study.kind in ("describe", "evaluate"):
        model, result = None, describe(data, formula=study.formula or "~ cd4", **settings)
    else:
        result = simulate(method, data, formula=study.formula, family=study.kind, **settings)
        model = result.model
    result.save(folder)
    return Answer(study, str(result), folder, _as_read(rows, reading), model, "weights" in reading.settings)


def _as_read(rows, study):
    for recode in study.settings.get("recode", ()):
        column, change = recode.split(":")
        old, new = (int(value) if value.isdigit() else value for value in change.split("="))
        rows = rows.replace({column: {old: new}})
    if study.settings.get("where"):
        rows = rows.query(study.settings["where"])
    if study.kind != "describe" and study.settings.get("complete_cases", True):
        rows = rows.dropna(subset=study.columns)
    return rows
