"""What a site's audit log says of a study that the coordinator stopped."""

import numpy as np
import pandas as pd
from kit.consortium import Members
from kit.running import command


def workers(seed):
    random = np.random.default_rng(seed)
    age = random.normal(45, 10, 173).round(1)
    wage = (20 + age + random.normal(0, 9, len(age))).round(1)
    return pd.DataFrame({"age": age, "wage": wage, "union": random.integers(2, size=len(age))})


def test_the_audit_tells_why_a_study_was_stopped(tmp_path):
    sites = {name: workers(seed) for seed, name in enumerate(("bern", "leeds", "oslo"))}
    sites["oslo"]["shift"] = sites["oslo"]["union"]
    with Members(tmp_path, sites) as members:
        members.fit("--formula", "wage ~ age")
        members.approve()
        assert "was taken for a measurement" in members.fit("--formula", "wage ~ age").out
        sentences = " ".join(line.get("sentence", "") for line in members.audit("bern"))
        assert "measurement" in sentences and "173" not in sentences
        members.fit("--label", "union", "--strategy", "landmark-svm")
        members.approve()
        assert "'shift' is at site 'oslo' but not" in members.fit("--label", "union", "--strategy", "landmark-svm").err
    shown = command("audit", tmp_path / "bern").out
    states = [row for row in shown.splitlines() if "stopped" in row]
    assert ["the label is a measurement" in row for row in states] == [True, False], shown
    assert "unfinished" not in shown.lower()
