"""The settings of a regression.

`setting` takes the default, the placeholder for the value in `--help`, and the help text.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from dsml_flower.support.declared_settings import setting


@dataclass(kw_only=True, eq=False)
class RegressionSettings:
    C: float | None = setting(None, "X", "the same (no penalty)", varies=True, tunable=True)
    l1: float | None = setting(None, "X", "the lasso's penalty, as glmnet's lambda", varies=True, tunable=True)
    site_intercepts: bool = setting(False, "", "give each site its own baseline", varies=True)
    reference: Mapping[str, str] | None = setting(
        None, "COL=V", "a reference level or class (default: the first)", varies=True, entry_form="COLUMN=LEVEL"
    )
    se: str | None = setting(
        None, "KIND", "model, robust or sampling errors (robust for poisson, sampling weights, a group)", varies=True
    )
    unadjusted: bool = setting(False, "", "also give each term's crude estimate", varies=True)
    firth: bool = setting(False, "", "Firth's penalty, for separation and rare events", varies=True)
    by_site: bool = setting(False, "", "also give each site's own estimates", varies=True)
    rounds: int = setting(99, "N", "most gradient trips (99)", varies=True)
