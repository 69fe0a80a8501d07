"""A site whose intercept was withheld from a model fits it again, for its own predictions."""

from dataclasses import replace

from dsml_flower.models.linear import Linear
from dsml_flower.models.predictors import Adjusted, Predictor
from dsml_flower.site.handlers import own_trainer_for
from dsml_flower.site.site import Rows


def at_own_site(predictor: Predictor, rows: Rows) -> Predictor:
    """Return the predictor for this site's patients. `rows` are those that the model was trained on here."""
    plain = predictor.plain  # without the calibration or threshold that an `Adjusted` one puts around it
    site = rows.site.name
    if not (isinstance(plain, Linear) and site in plain.withheld and len(rows.y)):
        return predictor.near(site)  # The model already holds whatever it has for this site.
    trainer, settings = plain.own_fit()
    settings_type, fit = own_trainer_for(trainer)
    refitted = fit(settings_type(**settings), rows)
    return replace(predictor, inner=refitted) if isinstance(predictor, Adjusted) else refitted
