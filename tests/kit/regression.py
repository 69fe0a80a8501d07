"""A cohort with an outcome of each family, and statsmodels' fits of its pooled rows."""

import re
from functools import cache

import numpy as np
import pandas as pd
import patsy
import statsmodels.api as sm
from statsmodels.duration.hazard_regression import PHRegResults

from dsml_flower import simulate
from dsml_flower.strategies import Regression

OUTCOMES = {"binomial": "died", "gaussian": "weight", "poisson": "falls", "cox": "event"}
ROLES = {"poisson": {"exposure": "years"}, "cox": {"time": "days"}}
_METHOD = ("C", "l1", "site_intercepts", "reference", "se", "unadjusted", "firth", "by_site")


@cache
def _cohort(sizes, seed):
    random, rows = np.random.default_rng(seed), sum(sizes)
    site = np.repeat(["bern", "leeds", "oslo", "pisa"][: len(sizes)], sizes)
    age, crp, bmi = random.normal(60, 10, rows).round(), random.lognormal(1, 1, rows), random.normal(27, 4, rows)
    sex, arm = random.choice(["F", "M"], rows), random.choice(["A", "B", "C"], rows)
    years = random.uniform(0.5, 4, rows)
    risk = (age - 60) / 25 + 0.4 * (sex == "M") - 0.5 * (arm == "B") + np.log(crp) / 4 + ((bmi - 27) / 8) ** 2
    risk += 0.3 * (site == "leeds") - 0.7
    lived, followed = random.exponential(40 * np.exp(-risk)), random.uniform(5, 120, rows)
    columns = {"site": site, "age": age, "crp": crp, "bmi": bmi.round(1), "sex": sex, "arm": arm, "years": years}
    return pd.DataFrame(columns).assign(
        died=1 * (risk + random.logistic(size=rows) > 0),
        weight=3000 + 300 * risk + random.normal(0, 400, rows),
        falls=random.poisson(years * np.exp(risk)),
        days=np.ceil(np.minimum(lived, followed)),  # with many ties
        event=1 * (lived <= followed),
        copies=random.integers(1, 4, rows),
        patient=np.arange(rows) // 2,
        seen=pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(rows), "D"),
    )


def cohort(sizes=(260, 90, 150), seed=0):
    return _cohort(sizes, seed).copy()


def cohort_without_ids(sizes=(260, 90, 150)):
    return cohort(sizes).drop(columns="patient")


def sites_of(frame):
    return {site: rows.drop(columns="site") for site, rows in frame.groupby("site")}


def fit(frame, terms, family="binomial", **settings):
    strategy = Regression(family=family, **{name: settings.pop(name) for name in _METHOD if name in settings})
    formula = terms if "~" in terms else f"{OUTCOMES[family]} ~ {terms}"
    if "policy" in settings and "group" not in settings:  # a policy refuses an identifier that repeats unexplained
        frame = frame.drop(columns="patient", errors="ignore")
    return simulate(strategy, sites_of(frame), formula=formula, **ROLES.get(family, {}), **settings)


def pooled(frame, terms, family="binomial", errors=None, **how):
    errors = errors or ("robust" if family == "poisson" else "model")
    X, y = patsy.dmatrix(terms.replace("log(", "np.log("), frame, return_type="dataframe"), frame[OUTCOMES[family]]
    X.columns = [
        re.sub(r"\[(?:T\.)?([^]]+)\]", r"=\1", name).replace("np.", "").replace("Intercept", "(intercept)")
        for name in X
    ]
    patients = pd.factorize(frame.site + frame.patient.astype(str))[0]
    if family == "cox":
        groups = {"model": None, "robust": np.arange(len(frame)), "clustered": patients}[errors]
        model = sm.PHReg(frame.days, X.drop(columns="(intercept)"), y, strata=frame.site.to_numpy(str), ties="efron")
        fitted = model.fit(tol=1e-12)
        return fitted if groups is None else with_efrons_sandwich(fitted, frame, groups)
    how |= {"robust": {"cov_type": "HC0"}, "clustered": {"cov_type": "cluster", "cov_kwds": {"groups": patients}}}.get(
        errors, {}
    )
    if family == "gaussian":
        return sm.OLS(y, X).fit(**how)
    kind = sm.families.Poisson() if family == "poisson" else sm.families.Binomial()
    return sm.GLM(y, X, kind, exposure=frame.years if family == "poisson" else None).fit(tol=1e-13, **how)


def with_efrons_sandwich(fitted, frame, groups):
    """statsmodels' residuals are Breslow's. These follow Efron's rule event by event, as R's do."""
    X, beta = fitted.model.exog, np.asarray(fitted.params)
    risks, residuals = np.exp(X @ beta), np.zeros(X.shape)
    for site, day in frame.loc[frame.event == 1, ["site", "days"]].drop_duplicates().itertuples(index=False):
        at_risk = ((frame.site == site) & (frame.days >= day)).to_numpy()
        tied = at_risk & ((frame.days == day) & (frame.event == 1)).to_numpy()
        for gone in range(tied.sum()):
            shares = risks * (at_risk - tied * gone / tied.sum())
            shares /= shares.sum()
            residuals += (tied / tied.sum() - shares)[:, None] * (X - shares @ X)
    influences = pd.DataFrame(residuals).groupby(groups).sum().to_numpy() @ np.asarray(fitted.cov_params())
    return PHRegResults(fitted.model, beta, influences.T @ influences)


def table_of(report, part=None):
    return pd.DataFrame(
        [{"term": row["term"], **(row.get(part) or {} if part else row)} for row in report["coefficients"]]
    ).set_index("term")


def assert_same(report, reference, terms=None):
    names = reference.model.exog_names
    expected = pd.DataFrame(np.transpose([reference.params, reference.bse, reference.pvalues]), names).loc[
        terms or names
    ]
    ours = table_of(report).loc[expected.index, ["estimate", "std_error", "p_value"]]
    np.testing.assert_allclose(ours.astype(float), expected, rtol=1e-6, atol=1e-9)
    np.testing.assert_allclose(report["log_likelihood"], reference.llf, rtol=1e-9)
