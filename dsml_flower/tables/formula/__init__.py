"""Formulas and conditions: parsing them, and making a model's terms from them."""
