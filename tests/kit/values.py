"""Made-up cohorts, and the estimates that statsmodels gives for them."""

import numpy as np
import pandas as pd
import statsmodels.api as sm

from dsml_flower import simulate
from dsml_flower.strategies import NewtonLogistic


def cohort(seed, rows=150, shift=0.0):
    random = np.random.default_rng(seed)
    age, sex = random.normal(62, 11, rows).round(), random.integers(0, 2, rows)
    creat = random.lognormal(0.2, 0.25, rows).round(3)
    event = (0.05 * (age - 62) + 0.6 * sex + shift + random.logistic(size=rows) > 0.3).astype(int)
    return pd.DataFrame({"age": age, "sex": sex, "creat": creat, "event": event})


def cohorts(**how):
    return {"a": cohort(1, **how), "b": cohort(2, **how)}


def visits(seed, people=60):
    """Four visits each. The outcome is a patient's own, and nothing predicts it."""
    random = np.random.default_rng(seed)
    labs = np.repeat(random.normal(size=(people, 5)), 4, axis=0) + random.normal(0, 0.05, (4 * people, 5))
    own = {"record_id": np.arange(people) + 7001, "event": random.integers(0, 2, people)}
    frame = pd.DataFrame(labs, columns=[f"lab{at}" for at in range(5)])
    return frame.assign(**{name: np.repeat(values, 4) for name, values in own.items()}).sample(frac=1, random_state=0)


def fit(data, strategy=None, **settings):
    return simulate(strategy or NewtonLogistic(), data, label="event", **settings)


def warned(run):
    return "\n".join(run.report["warnings"])


def assert_pooled(run, sites, **how):
    rows = pd.concat(sites.values(), ignore_index=True)
    X = rows.drop(columns="event")
    pooled = sm.Logit(rows["event"], sm.add_constant(X.fillna(X.mean()))).fit(disp=0, **how)
    ours = pd.DataFrame(run.report["coefficients"]).set_index("term")
    np.testing.assert_allclose(ours.loc[X.columns, "estimate"], pooled.params[X.columns], rtol=1e-5)
    if rows.isna().any(axis=None):
        assert ours["std_error"].isna().all()  # Rows that a mean has filled give none.
    else:
        np.testing.assert_allclose(ours.loc[X.columns, "std_error"], pooled.bse[X.columns], rtol=1e-5)
