"""A study: agree the columns, run a strategy, validate, and deliver the model.

In any sentence for the user, ⟦name⟧ marks a setting. It is spelled as a flag, a key or a keyword when it is shown.
"""
