"""Made-up follow-ups with weights that depend on the risk, for weighted descriptions."""

import numpy as np

from kit.follow_ups import follow_ups


def weighted_rows(sizes=(700, 200, 400, 3), seed=0):
    """`ipw` is a sampling weight, and `copies` a frequency. The older and the sicker were more often `treated`."""
    rows = follow_ups(sizes, seed)
    random = np.random.default_rng([seed, 1])
    chance = 1 / (1 + np.exp(0.3 - (rows.age - 60) / 15 - 0.5 * (rows.stage - 2)))
    treated = random.random(len(rows)) < chance
    bmi = random.normal(27 + (rows.age - 60) / 8, 4).round(1)
    return rows.drop(columns="weight").assign(
        treated=1 * treated,
        ipw=np.where(treated, 1 / chance, 1 / (1 - chance)),
        bmi=np.where(random.random(len(rows)) < 0.1, np.nan, bmi),
    )
