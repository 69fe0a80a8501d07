"""What a survival study and its predictions say, and do not say, to their user."""

import pytest
from kit.follow_ups import episodes, follow_ups
from kit.running import command

from dsml_flower import simulate

ROWS = follow_ups((300, 150, 150))


def test_a_fine_gray_study_with_late_entry_says_what_its_event_and_its_risks_are(tmp_path):
    settings = {"family": "fine-gray", "time": "days", "entry": "joined", "competing": 2}
    run = simulate(ROWS, site_column="site", formula="status ~ age", **settings)
    said = " ".join(str(run).split())
    assert "The event is 'status' = 1; the competing event is 2; and 0 is censored" in said
    assert "over all terms." in said  # Its errors are robust, but it has no clusters to warn of.

    run.save(tmp_path)
    ROWS.head().to_csv(tmp_path / "new.csv", index=False)
    said = " ".join(command("predict", tmp_path / "model.npz", tmp_path / "new.csv", "--times", 365).err.split())
    assert "cumulative incidence of the event by that time" in said and "not from the row's 'joined'" in said


@pytest.mark.slow
def test_episodes_at_fixed_visits_can_be_set_against_no_terms_and_raise_no_warning():
    settings = {"family": "cox", "time": "days", "entry": "begun", "group": "patient", "against": "~ 1"}
    run = simulate(episodes(ROWS), site_column="site", formula="event ~ treated", **settings)
    assert "against ~ 1" in str(run) and not run.report["warnings"]
