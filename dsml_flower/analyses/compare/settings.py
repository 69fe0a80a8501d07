"""The settings that a comparison takes. `--help` imports this, so it stays light."""

from dsml_flower.study.setting_list import tunable_names

_OF_RISKS_OVER_TIME = ("baseline", "times")
_OF_INFERENCE = ("against", "effect", "se", "unadjusted", "by_site", "firth")
_OF_DERIVED_ROWS = ("impute", "auxiliary", "propensity", "estimand")
_OF_ONE_FIT = ("probability", "threshold", "audit", "engine", "rounds")
NOT_COMPARED = (*_OF_RISKS_OVER_TIME, *_OF_INFERENCE, *_OF_DERIVED_ROWS, *_OF_ONE_FIT)


def varied_settings() -> list[str]:
    """Return the settings of which `compare` takes lists."""
    return ["strategy", "skew", *tunable_names()]
