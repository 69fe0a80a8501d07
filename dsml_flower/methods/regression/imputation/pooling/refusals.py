"""The settings of a regression that cannot be pooled over imputations."""

from dsml_flower.methods.regression.messages import FitSettings
from dsml_flower.methods.regression.settings import RegressionSettings
from dsml_flower.support.errors import InputError
from dsml_flower.tables.options import ColumnOptions


def require_suited_to_imputation(settings: RegressionSettings, options: ColumnOptions) -> None:
    if options.impute is None:
        return
    if settings.firth:
        raise InputError(
            "⟦firth=True⟧ cannot be combined with ⟦impute⟧: Rubin's rules need estimates that are nearly normal, and "
            "those that call for Firth's penalty are not. Use ⟦C⟧, or the complete cases."
        )
    formulas = options.formulas()
    if formulas.against is not None and set(formulas.against.random) != set(formulas.random):
        raise InputError(
            "Under ⟦impute⟧, ⟦against⟧ is a pooled Wald test, which cannot test a variance. Give both formulas the "
            "same random terms."
        )


def require_no_frequencies(settings: FitSettings, options: ColumnOptions) -> None:
    """Only the sites can tell that weights are frequencies, so this is known after the first trip of a fit."""
    if options.impute is not None and options.weights is not None and settings.weight_unit is None:
        raise InputError(
            "⟦impute⟧ cannot be combined with ⟦weights⟧ that are frequencies: one imputed value would stand for all "
            "of a row's patients. Give each patient a row or, if these are sampling weights, use ⟦se=sampling⟧."
        )
