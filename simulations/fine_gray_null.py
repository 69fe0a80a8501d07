"""How often the test of proportional hazards rejects a Fine-Gray model that is true.

The rows follow the design of Fine and Gray (1999): about 100 events, 280 competing ones and 120 censored times.
"""

import numpy as np
import pandas as pd

from dsml_flower import simulate

N_STUDIES = 230
N_ROWS = 500
BASELINE_INCIDENCE = 0.35  # in the end


def made_up_rows(seed: int) -> pd.DataFrame:
    random = np.random.default_rng(seed)
    x = random.normal(size=N_ROWS)
    z = random.integers(0, 2, N_ROWS)
    hazard_ratio = np.exp(0.5 * x - 0.5 * z)
    final_incidence = 1 - (1 - BASELINE_INCIDENCE) ** hazard_ratio
    has_event = random.random(N_ROWS) < final_incidence
    incidence_then = random.random(N_ROWS) * final_incidence
    baseline_then = 1 - (1 - incidence_then) ** (1 / hazard_ratio)
    event_time = -np.log(1 - baseline_then / BASELINE_INCIDENCE)
    competing_time = random.exponential(0.5 * np.exp(-0.7 * x - 0.5 * z))
    time = np.where(has_event, event_time, competing_time)
    followed = random.uniform(0, 2.5, N_ROWS)
    status = np.select([followed < time, has_event], [0, 1], 2)
    site = random.choice(list("abc"), N_ROWS, p=[0.6, 0.3, 0.1])
    return pd.DataFrame({"site": site, "x": x, "z": z, "days": 1000 * np.minimum(time, followed), "status": status})


def p_values(seed: int) -> dict[str, float]:
    rows = made_up_rows(seed)
    run = simulate(rows, site_column="site", formula="status ~ x + z", family="fine-gray", time="days", competing=2)
    return {test["term"]: test["p_value"] for test in run.report["proportional_hazards"]}


if __name__ == "__main__":
    rejects = pd.DataFrame(map(p_values, range(N_STUDIES))) < 0.05
    for term, share in rejects.mean().items():
        print(f"{term}: p is below 0.05 in {share:.1%} of {N_STUDIES} studies")
