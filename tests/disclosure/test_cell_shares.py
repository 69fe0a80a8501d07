"""An additive model's sums by cell are announced, and no result gives a marked patient's outcome or time."""

import numpy as np
import pytest
from kit.marked_patient import OTHER_SECRET, SECRET, Answer, Study, marked_table
from kit.policies import MASKED_ON_TOTALS, ON_TOTALS
from kit.reader import sums_that_follow, texts_that_follow

from dsml_flower import simulate
from dsml_flower.disclosure.cell_shares import NO_DOMINANT_SHARE, shares_of
from dsml_flower.site.witness import Witness
from dsml_flower.strategies import Additive


def levelled(shares):
    max_share = NO_DOMINANT_SHARE.max_share(NO_DOMINANT_SHARE.measure(shares), ON_TOTALS)
    return shares * NO_DOMINANT_SHARE.kept_of_rows(shares[None], None, max_share)


@pytest.mark.parametrize("unit", [1e-6, 1, 3e3])
def test_only_the_four_largest_shares_can_be_cut_down(unit):
    shares = unit * np.array([900, 80, 70, 3, 2, 1.5, 1, 1, 0])
    cut = levelled(shares)
    assert np.array_equal(cut[3:], shares[3:])
    assert np.all((2 * shares[4] <= cut[:3]) & (cut[:3] < 3 * shares[4]))


def test_five_large_shares_hide_each_other_and_four_patients_hide_nobody():
    shares = np.array([900, 800, 700, 600, 500, 1, 1.0])
    assert np.array_equal(levelled(shares), shares)
    assert not levelled(shares[:4]).any()


def test_a_patients_rows_make_one_share():
    slopes = np.array([[3, -3, 0.0], [4, -4, 1]])
    assert shares_of(slopes, np.array([0, 0, 1])).tolist() == [10, 1]


def test_a_patient_keeps_their_first_rows():
    kept = NO_DOMINANT_SHARE.kept_of_rows(np.array([[2, 1, -2, 2, 2.0]]), np.array([0, 1, 0, 0, 0]), 5)
    assert kept.tolist() == [1, 1, 1, 0.5, 0]


def test_an_outcome_is_drawn_in_by_round_steps():
    outcomes = np.array([987.3, -412.0])
    drawn_in = NO_DOMINANT_SHARE.drawn_in(outcomes, 50 - outcomes, np.full(2, 30.0), is_count=False)
    assert drawn_in == pytest.approx([77.3, 28])


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings", [{"label": "cd4", "family": "gaussian"}, {"label": "died", "family": "cox", "time": "cd4"}]
)
def test_the_sums_are_announced_and_give_no_figure_of_the_marked_patient(settings, tmp_path, monkeypatch):
    replies = set()

    def note(witness, site, request):
        if request.wire_name.startswith("cell_sums"):
            replies.add(request.answer)

    def answers(secret):
        table = marked_table("oldest", 1, secret, tiny_site=True)[["site", "age", "sex", "hiv", "cd4", "died"]]
        table.loc[0, "died"] = 1
        run = simulate(Additive(), table, site_column="site", **settings, **MASKED_ON_TOTALS)
        run.save(tmp_path / str(secret))
        return [Answer(Study(settings["family"]), str(run), tmp_path / str(secret), table, run.model)]

    monkeypatch.setattr(Witness, "admitted", note)
    twins = answers(SECRET), answers(OTHER_SECRET)
    needs = Additive().needs()
    assert len(replies) == 2
    assert replies <= {*needs.replies, *needs.replies_if_masked}
    assert not sums_that_follow(*twins, SECRET, OTHER_SECRET)
    assert not texts_that_follow(*twins, SECRET, OTHER_SECRET)
