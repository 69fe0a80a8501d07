"""A two-stage summary: each site's own figure first, and then a random-effects meta-analysis of those."""

import math
from typing import Any, Literal, NamedTuple

Scale = Literal["identity", "log", "logit"]

MIN_SITES = 2
MIN_SITES_TO_PREDICT = 3  # Two sites say next to nothing of the variance between sites.
# A summary and the results beside it hold seven numbers, and each other site has two unknowns: its estimate and its
# standard error. With fewer other sites than this, a site could solve for theirs.
MIN_OTHER_SITES = 4
_MAX_EXPONENT = 700  # The exponential of much more would overflow.


class MetaAnalysis(NamedTuple):
    """The mean over sites, on the scale on which their figures were pooled. The intervals are 95% intervals."""

    estimate: float
    std_error: float
    interval: tuple[float, float]
    prediction_interval: tuple[float, float] | None  # of the true figure at a new site
    p_value: float | None
    tau_squared: float
    i_squared: float
    is_too_narrow: bool  # The sites agree more closely than chance would have it, and the interval follows that.


class SiteFigure(NamedTuple):
    """One site's figure, on the scale on which it is pooled."""

    site: str
    estimate: float
    std_error: float


class TwoStage(NamedTuple):
    """The summary of one figure, with the numbers of sites that it does and does not rest on."""

    scale: Scale
    sites: int
    withheld: int  # the sites whose policies keep the figure back
    without_estimate: int  # those at which it, or its standard error, is undefined
    by_site: list[SiteFigure]
    pooled: MetaAnalysis | None  # None if the sites are too few, or in a site's copy that may not have it
    rows: int = 0  # at the sites that it rests on, in a validation

    @property
    def all_sites(self) -> int:
        return self.sites + self.withheld + self.without_estimate

    @property
    def is_kept_back(self) -> bool:
        """Whether there is a summary, and this copy of the report lacks it."""
        return self.pooled is None and self.sites >= MIN_SITES

    def stands_for(self, n_rows: int) -> bool:
        """Return whether there is a mean, and its sites have most of so many rows. Only then is it a headline."""
        return self.pooled is not None and 2 * self.rows >= n_rows

    def shared_with(self, site: str) -> "TwoStage":
        """Return what a consortium's `site` may see, from which no other site's figure can be worked out."""
        own = [figure for figure in self.by_site if figure.site == site]
        hides_the_others = self.sites - len(own) >= MIN_OTHER_SITES
        return self._replace(by_site=own, pooled=self.pooled if hides_the_others else None)

    def unscaled(self, value: float) -> float:
        """Return a value of the pooling scale in the figure's own terms."""
        if self.scale == "log":
            return math.exp(min(value, _MAX_EXPONENT))
        if self.scale == "logit":
            return (1 + math.tanh(value / 2)) / 2
        return value

    def as_stored(self) -> dict[str, Any]:
        """Return its keys of report.json. The estimate and the ends of the intervals are in the figure's own terms."""
        names = ("estimate", "ci_low", "ci_high", "prediction_low", "prediction_high")
        keys: dict[str, Any] = dict.fromkeys((*names, "std_error", "tau_squared", "i_squared"))
        pooled = self.pooled
        if pooled is not None:
            values = (pooled.estimate, *pooled.interval, *(pooled.prediction_interval or ()))
            keys |= {name: self.unscaled(value) for name, value in zip(names, values, strict=False)}
            keys |= {"std_error": pooled.std_error, "tau_squared": pooled.tau_squared, "i_squared": pooled.i_squared}
        counts = {"sites": self.sites, "withheld": self.withheld, "without_estimate": self.without_estimate}
        return keys | counts | {"scale": self.scale, "by_site": [figure._asdict() for figure in self.by_site]}
