"""What a mixed model reports of its random effects. All is on the scale of the linear predictor, unless it says not."""

from typing import NamedTuple


class Spread(NamedTuple):
    """How far one effect differs among the groups. There is no interval if the groups tell next to nothing of it."""

    group: str
    term: str
    sd: float
    ci_low: float | None = None
    ci_high: float | None = None


class Correlation(NamedTuple):
    group: str
    terms: tuple[str, str]
    correlation: float | None  # None if either SD is 0


class Groups(NamedTuple):
    """One random term's groups."""

    group: str
    column: str | None  # None for the sites
    groups: int
    is_singular: bool  # An SD is 0, or a correlation is 1 or -1.
    # The correlation of two rows of one group, with each slope's column at its mean or reference level.
    icc: float | None  # None if each row is a group


class PredictionInterval(NamedTuple):
    """The range of a slope in a new group. As in the table of estimates, it is of the ratio if the family has one."""

    group: str
    term: str
    centre: float
    low: float
    high: float
    df: int


class SiteEffect(NamedTuple):
    """A site's predicted departure from a fixed effect, with its conditional SD. Both are None if withheld."""

    site: str
    term: str
    effect: float | None = None
    sd: float | None = None


class MixedModel(NamedTuple):
    approximation: str  # "exact", "quadrature" or "laplace"
    nodes: int
    reml: bool
    residual_sd: float | None
    df: dict[str, float] | None  # Satterthwaite's, of each line of a linear model
    icc_scale: str  # "outcome", "latent" or "log"
    groups: list[Groups]
    correlations: list[Correlation]
    prediction_intervals: list[PredictionInterval]
    site_effects: list[SiteEffect] | None  # None unless they were asked for
    sizes_banded: bool = False  # The policy had some of the finest groups weighed as of their band's mean size.
    compared_within_sites: bool = False  # It has no term for the sites, so its fixed terms were also adjusted for site.
