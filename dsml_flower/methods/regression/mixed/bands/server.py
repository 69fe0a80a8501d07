"""The coordinator's part: it finds the bands once for a job, and every model of that job is then fitted with them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from dsml_flower.disclosure.group_sizes import Band
from dsml_flower.disclosure.rule import Refusal
from dsml_flower.methods.regression.mixed.bands.search import Search
from dsml_flower.methods.regression.mixed.messages import SumMarginalProducts
from dsml_flower.methods.regression.random_effects.census import policy_of_totals
from dsml_flower.protocol.sites import Federation
from dsml_flower.support.errors import RunError


def find_bands(sites: Federation) -> tuple[Band, ...]:
    """Return the bands of a linear mixed model. The sites' schema is that of the job's largest model."""
    try:
        return Search(sites.evidence, sites.schema, policy_of_totals(sites)).bands(sites.delivered)
    except Refusal as refusal:
        raise RunError(f"The sites' policy refuses this ({refusal.rule}): {refusal.why}") from refusal


def total_in_bands(sites: Federation, bands: tuple[Band, ...]) -> Callable[[Any], Any]:
    """Return `sites.total`, with the bands in each request that takes them."""

    def total(request: Any) -> Any:
        return sites.total(replace(request, bands=bands) if isinstance(request, SumMarginalProducts) else request)

    return total
