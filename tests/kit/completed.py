"""A cohort with gaps, and fixed completions of it, so that pooling can be set against R on the same completed rows."""

import numpy as np
import pandas as pd

N_COPIES = 5
SITE_SIZES = {"north": 150, "south": 90, "east": 60, "west": 40}
STAGES = np.array(["I", "II", "III"])


def complete_cohort():
    random = np.random.default_rng(25)
    site = np.repeat(list(SITE_SIZES), list(SITE_SIZES.values()))
    n = len(site)
    age = random.normal(60, 10, n).round(1)
    bmi = (27 + 0.1 * (age - 60) + random.normal(0, 4, n)).round(1)
    stage = random.integers(3, size=n)
    treated = random.integers(2, size=n)
    of_site = pd.Series(site).map({"north": -0.5, "south": 0.5, "east": 0.0, "west": 0.8}).to_numpy()
    eta = 0.03 * (age - 60) + 0.08 * (bmi - 27) + 0.4 * stage - 0.5 * treated + of_site
    times = random.exponential(np.exp(-eta)) * 500
    ends = random.uniform(100, 1500, n)
    has_event = times < ends
    return pd.DataFrame(
        {
            "site": site,
            "age": age,
            "bmi": bmi,
            "stage": STAGES[stage],
            "treated": treated,
            "died": (random.logistic(size=n) < eta - 0.3).astype(int),
            "score": (50 + 5 * eta + random.normal(0, 5, n)).round(2),
            "visits": random.poisson(np.exp(eta) * random.gamma(2, 0.5, n)),
            "grade": np.digitize(eta + random.logistic(size=n), [-0.3, 1.2]),
            "days": np.ceil(np.minimum(times, ends)),
            "event": has_event.astype(int),
            "cause": has_event * random.choice([1, 1, 2], n),
            "w": random.uniform(0.5, 2, n).round(3),
            "patient": np.arange(n) // 2,
        }
    )


def with_gaps():
    cohort = complete_cohort()
    random = np.random.default_rng(26)
    return cohort.assign(**{name: cohort[name].mask(random.random(len(cohort)) < 0.25) for name in ("bmi", "stage")})


def completion(index):
    """Return the cohort with each gap filled by a noisy version of its true value."""
    truth = complete_cohort()
    random = np.random.default_rng(index)
    bmi = truth.bmi + random.normal(0, 3, len(truth)).round(1)
    stage = truth.stage.where(random.random(len(truth)) < 0.5, random.choice(STAGES, len(truth)))
    return with_gaps().fillna({"bmi": bmi, "stage": stage})


def all_completions():
    return pd.concat([completion(index).assign(copy=index) for index in range(N_COPIES)])
