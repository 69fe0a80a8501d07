"""statsmodels' answer on the pooled rows, in the terms of our table."""

import re
from functools import reduce

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy import sparse
from scipy.optimize import linprog
from statsmodels.tools.numdiff import approx_fprime_cs, approx_hess_cs

from kit.regression import table_of


def design(table, references=None, sites=None):
    """Text columns become contrasts with their reference level, and a missing number takes the mean."""
    if sites is None:
        columns = {"(intercept)": np.ones(len(table))}
    else:
        columns = {f"(intercept) site={site}": sites == site for site in sorted(set(sites))}
    for name, values in table.drop(columns="label").sort_index(axis=1).items():
        if pd.api.types.is_numeric_dtype(values):
            columns[name] = values.fillna(values.mean()).to_numpy()
            continue
        levels = [*sorted(values.dropna().unique(), key=_by_number), *["(missing)"] * int(values.isna().any())]
        levels.remove((references or {}).get(name, levels[0]))
        columns |= {f"{name}={level}": (values.fillna("(missing)") == level).to_numpy() for level in levels}
    return pd.DataFrame(columns).astype(float)


def _by_number(level):
    return re.sub(r"\d+", lambda digits: digits[0].zfill(9), level.lower())


def logit(X, y):
    return sm.Logit(np.asarray(y, float), X).fit(disp=False, tol=1e-12, maxiter=100)


def conditional_logit(X, y, small_sites, start):
    """Estimates and standard errors, where each small site, a mask of the rows, is conditioned on its events."""
    X, y = X.to_numpy(), np.asarray(y, float)
    others = ~np.any(small_sites, axis=0)

    def loglike(beta):
        eta = X @ beta
        total = y @ eta - np.log(1 + np.exp(eta[others])).sum()
        for site in small_sites:
            # The coefficients of the product of (1 + odds * t) sum the odds of every choice of so many events.
            choices = reduce(np.convolve, ([1, odds] for odds in np.exp(eta[site])), np.ones(1))
            total -= np.log(choices[int(y[site].sum())])
        return total

    beta = start.to_numpy()
    scales = np.abs(X).max(axis=0)
    for _ in range(5):
        hessian = approx_hess_cs(beta * scales, lambda scaled: loglike(scaled / scales)) * np.outer(scales, scales)
        beta = beta - np.linalg.solve(hessian, approx_fprime_cs(beta, loglike))
    return pd.Series(beta, start.index), pd.Series(np.sqrt(np.diag(np.linalg.inv(-hessian))), start.index)


def assert_equal_fits(ours, estimates, errors, has_errors=True):
    np.testing.assert_allclose(ours["estimate"].astype(float), estimates, rtol=1e-6, atol=1e-6)
    np.testing.assert_allclose(ours["std_error"].astype(float), errors if has_errors else np.nan, rtol=1e-6)


def independent(X):
    """The columns that earlier ones do not determine."""
    kept, unit = [], X / np.maximum(np.linalg.norm(X, axis=0), 1e-300)
    R = pd.DataFrame(np.linalg.qr(unit, mode="r"), columns=X.columns)
    for name in X:
        if np.linalg.matrix_rank(R[[*kept, name]], tol=1e-8) > len(kept):
            kept.append(name)
    return kept


def separated_rows(X, y):
    """The rows that some direction fits perfectly at no cost to any other, by a linear programme."""
    rows, width = X.shape
    signed = (2 * np.asarray(y, float) - 1)[:, None] * X.to_numpy()
    found = linprog(
        np.append(np.zeros(width), -np.ones(rows)),
        A_ub=sparse.hstack([-signed, sparse.eye(rows)]),
        b_ub=np.zeros(rows),
        bounds=[(None, None)] * width + [(0, 1)] * rows,
    )
    return found.x[width:] > 0.5


def assert_limit_fit(report, X, y, separated, has_errors=True):
    """The limit of the likelihood is the fit to the other rows. A term is estimable if those rows determine it."""
    full = independent(X)
    assert report["collinear"] == [name for name in X if name not in full]
    rest = X.loc[~separated, full]
    kept = independent(rest)
    unit = rest / np.maximum(np.linalg.norm(rest, axis=0), 1e-300)
    null = np.linalg.svd(np.linalg.qr(unit, mode="r"))[2][len(kept) :]
    finite = [name for name, weight in zip(full, np.linalg.norm(null, axis=0), strict=True) if weight < 1e-7]
    assert report["not_estimable"] == [name for name in full if name not in finite]
    fit, table = logit(rest[kept], np.asarray(y)[~separated]), table_of(report)
    sites = [name for name in X if name.startswith("(intercept) site=")]
    most_rows = 500 if len(sites) > 0.3 * np.sqrt(len(X)) else 80  # of a site that gives the conditional likelihood
    small_sites = [name for name in sites if X[name].sum() <= most_rows]
    if small_sites:
        members = [X.loc[~separated, name].to_numpy() == 1 for name in small_sites]
        start = fit.params.drop(small_sites, errors="ignore")
        estimates, errors = conditional_logit(rest[start.index], np.asarray(y)[~separated], members, start)
        slopes = [name for name in finite if not name.startswith("(intercept)")]
        assert_equal_fits(table.loc[slopes], estimates[slopes], errors[slopes], has_errors)
    else:
        assert_equal_fits(table.loc[finite], fit.params[finite], fit.bse[finite], has_errors)
    assert table.loc[report["not_estimable"], ["estimate", "p_value"]].isna().all(axis=None)
