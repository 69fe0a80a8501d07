"""Deciding what each raw column holds: numbers, levels or missing values."""
