"""Counting the missing values before they are imputed, and hiding those of few patients."""
