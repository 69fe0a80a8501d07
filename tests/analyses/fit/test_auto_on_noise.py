"""Where there is nothing to learn, `auto` keeps the model that can be read."""

import numpy as np
from sklearn.metrics import roc_auc_score

from dsml_flower.analyses.fit.trials.choosing import beats_a_guess


def test_scores_of_noise_seldom_beat_a_guess():
    random = np.random.default_rng(0)
    y = np.arange(200) % 2
    n_wins = sum(beats_a_guess(roc_auc_score(y, random.normal(size=200)), n_rows=200) for _ in range(150))
    assert n_wins <= 8
    assert beats_a_guess(0.6, n_rows=200)
