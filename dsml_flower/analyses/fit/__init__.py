"""Fitting a model: training it, choosing its settings, validating it and delivering it."""
