"""The numbers from which a site completes its table. They are the models' parameters, and hold no imputed value."""

from dataclasses import dataclass

from pydantic import FiniteFloat, NonNegativeInt

from dsml_flower.protocol.gap_cover import Cover
from dsml_flower.tables.chained.plan import Plan


@dataclass(frozen=True, kw_only=True)
class Imputation:
    """One chain, from its start. The site draws it again sweep by sweep, so it needs no state."""

    plan: Plan
    cover: Cover
    chain: NonNegativeInt
    draws: tuple[tuple[FiniteFloat, ...], ...]  # the parameters of all equations, for each sweep
