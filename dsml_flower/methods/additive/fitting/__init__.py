"""The coordinator's mathematics: smoothness, steps and the choice of pairs."""
