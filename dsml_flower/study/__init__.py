"""A study: agree the columns, run a strategy, validate, and deliver the model."""
