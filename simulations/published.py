"""DSVM for experiments, whose point is often how poor its winner is."""

from dsml_flower import strategies


class DSVM(strategies.DSVM):
    """A study refuses a winner that does no better than guessing. This one gives it, with a warning."""

    _only_measured = True
