"""Made-up follow-ups at sites of unequal size, for the curves and the tests of hazards."""

import numpy as np
import pandas as pd


def follow_ups(sizes=(1300, 400, 700, 3), seed=0):
    """`status` is 1 for the event and 2 for a competing one. Only the effect of `sex` changes with time."""
    random = np.random.default_rng(seed)
    n_rows = sum(sizes)
    site = np.repeat(list("abcdef")[: len(sizes)], sizes)
    age = random.normal(60, 10, n_rows).round()
    sex = random.choice(["F", "M"], n_rows)
    arm = random.choice(["A", "B", "C"], n_rows)
    stage = random.integers(1, 4, n_rows)
    risk = (age - 60) / 30 - 0.3 * (arm == "B") + 0.3 * (site == "b") + 0.2 * stage
    lived = 1500 * (random.exponential(size=n_rows) * np.exp(-risk)) ** np.where(sex == "M", 1.25, 0.95)
    other = random.exponential(2500, n_rows)
    followed = random.uniform(200, 2500, n_rows)
    time = np.minimum.reduce([lived, other, followed]).round(3) + 0.001
    status = np.select([lived <= np.minimum(other, followed), other <= followed], [1, 2], 0)
    is_late = random.random(n_rows) < 0.5
    columns = {"site": site, "age": age, "sex": sex, "arm": arm, "stage": stage, "status": status}
    return pd.DataFrame(columns).assign(
        event=1 * (status == 1),
        days=time,
        months=np.ceil(time / 30),
        years=np.ceil(time / 365),
        joined=np.floor(is_late * random.uniform(0, 0.9, n_rows) * time),
        weight=random.uniform(0.4, 2.5, n_rows).round(2),
        copies=random.integers(1, 4, n_rows),
    )


def episodes(frame):
    """Cut each follow-up at two visits. A patient of arm B is `treated` from the first of them."""
    frame = frame.assign(patient=frame.index)[["site", "patient", "age", "sex", "arm", "days", "event"]]
    parts = []
    for start, stop in ((0, 150), (150, 600), (600, np.inf)):
        rows = frame[frame.days > start]
        parts.append(
            rows.assign(
                begun=start,
                days=np.minimum(rows.days, stop),
                event=rows.event * (rows.days <= stop),
                treated=np.where((rows.arm == "B") & (start > 0), "yes", "no"),
            )
        )
    return pd.concat(parts).sort_values(["patient", "begun"], ignore_index=True)
