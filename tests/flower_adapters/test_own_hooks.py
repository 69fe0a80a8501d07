"""A study calls a subclass's own hooks, however they were written."""

import functools

import numpy as np

from dsml_flower import simulate
from dsml_flower.strategies import OneShotSGD


def test_a_hook_that_takes_the_name_and_module_of_ours_is_still_called():
    rounds = []

    class Counting(OneShotSGD):
        @functools.wraps(OneShotSGD.aggregate_train)
        def aggregate_train(self, server_round, replies):
            rounds.append(server_round)
            return super().aggregate_train(server_round, replies)

    X = np.random.default_rng(0).normal(size=(120, 2))
    simulate(Counting(rounds=2), (X, X[:, 0] > 0), sites=3)
    assert rounds == [1, 2]
