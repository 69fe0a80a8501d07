import numpy as np
import pytest

from dsml_flower import InputError
from dsml_flower.methods.svm.dsvm.voting import scoring_plan
from dsml_flower.strategies import vote

MFEAT = [[-1, 96, 96.8], [98.2, -1, 98], [97, 96.3, -1]]
PENDIGITS = [[-1, 99.45, 99.70, 99.30], [99.50, -1, 99.60, 99.40], [99.60, 99.25, -1, 99.20], [99.50, 99.35, 99.5, -1]]
SDSS = [[-1, 68.38, 68.39, 68.52], [37.45, -1, 89.16, 89.02], [37.45, 89.53, -1, 89.37], [37.47, 89.63, 89.66, -1]]


@pytest.mark.parametrize(("matrix", "site"), [(MFEAT, 2), (PENDIGITS, 1), (SDSS, 4)])
def test_the_papers_matrices_have_the_papers_winners(matrix, site):
    assert vote(matrix) == site - 1
    assert vote(100 - np.array(matrix), higher_is_better=False) == site - 1


def test_two_sites_tie_and_the_better_score_wins():
    assert vote([[1, 0.8], [0.9, 1]]) == 1


def test_a_tie_within_a_column_goes_to_the_better_mean():
    # Site 0 cannot choose between models 1 and 2; model 2 is better elsewhere, and so gets two votes.
    assert vote([[0, 0.5, 0.9], [0.7, 0, 0.6], [0.7, 0.8, 0]]) == 2


def test_the_last_ties_go_to_more_rows_and_then_the_lowest_index():
    assert vote(np.full((3, 3), 0.9), rows=[10, 30, 30]) == 1
    assert vote(np.full((3, 3), 0.9)) == 0


def test_the_diagonal_and_nan_are_ignored_and_the_matrix_is_left_alone():
    matrix = np.array([[9.0, np.nan, np.nan], [0.2, 9.0, 0.1], [np.nan, np.nan, 9.0]])
    assert vote(matrix) == 1
    assert matrix[0, 0] == 9


@pytest.mark.parametrize("matrix", [[[1.0]], [[1, 2, 3], [4, 5, 6]], np.full((2, 2), np.nan), []])
def test_a_matrix_without_a_vote_is_refused(matrix):
    with pytest.raises(InputError, match="The vote needs"):
        vote(matrix)


@pytest.mark.parametrize("seed", range(20))
def test_renumbering_the_sites_keeps_the_winner(seed):
    random = np.random.default_rng(seed)
    sites = random.integers(2, 8)
    matrix, rows, order = (
        random.integers(0, 4, (sites, sites)) / 10,
        random.permutation(sites),
        random.permutation(sites),
    )
    assert order[vote(matrix[np.ix_(order, order)], rows=rows[order])] == vote(matrix, rows=rows)


def test_a_sample_scores_every_model_equally_often_and_never_at_home():
    plan = scoring_plan(20, 3, seed=1)
    assert np.bincount(np.concatenate(plan)).tolist() == [3] * 20
    assert all(len(models) == 3 and site not in models for site, models in enumerate(plan))
    assert plan == scoring_plan(20, 3, seed=1) != scoring_plan(20, 3, seed=2)
