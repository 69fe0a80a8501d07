"""What a study with differential privacy has spent, and its guarantee in words."""

import math
from typing import NamedTuple

from dsml_flower.disclosure.privacy.noise import FEWEST_SITES_TO_SHARE
from dsml_flower.support.text import counted

WEAK_EPSILON = 10.0  # Beyond it the factor is over 22,000, which promises next to nothing.
# What a reader might wrongly take the guarantee to cover.
LIMITS = (
    "Rows count as one patient's where a site's patient column, or else the study's group, says so. Otherwise each row "
    "is a patient. A person who is a patient at several sites counts once at each.",
    "The guarantee is for this study alone. Each further private study of the same patients adds to it, and an exact "
    "study is not covered at all. The bounds and levels are taken to be public.",
)


class Privacy(NamedTuple):
    """The key `privacy` of report.json."""

    epsilon: float
    delta: float
    rho: float  # the same guarantee in zero-concentrated differential privacy, in which a site's budget adds up
    n_sites: int
    noisy_patients: int  # over all sites. No exact number is known
    is_repeat: bool  # every site had the study stored, and was charged nothing more

    @property
    def sites_share_the_noise(self) -> bool:
        return self.n_sites >= FEWEST_SITES_TO_SHARE

    @property
    def parameters(self) -> str:
        return f"epsilon {self.epsilon:g} and delta {self.delta:g}"

    @property
    def about_patients(self) -> str:
        """A phrase such as `about 5,012 patients`."""
        return f"about {counted(self.noisy_patients, 'patient')}"


def guarantee(privacy: Privacy) -> str:
    """Return what is promised to each patient."""
    is_weak = privacy.epsilon > WEAK_EPSILON
    factor = f"exp({privacy.epsilon:g})" if is_weak else _rounded_up(math.exp(privacy.epsilon))
    return (
        f"Differentially private, with {privacy.parameters}: adding or removing one patient, with all their rows, "
        f"changes the chance of anything that left the sites by a factor of at most {factor}, plus delta."
    )


def assumption(privacy: Privacy) -> str:
    """Return whom the guarantee relies on."""
    if privacy.sites_share_the_noise:
        return (
            f"Each of the {privacy.n_sites} sites added a share of the noise. That holds against the coordinator "
            "together with any one site, and not with two."
        )
    if privacy.n_sites == 1:
        return "The site added the whole noise itself."
    return "With fewer than three sites, each added the whole noise, and relies on no other."


def mechanism(privacy: Privacy) -> str:
    return (
        "Each patient's part of every sum was clipped, and the sites added discrete Gaussian noise from OpenDP. In "
        "zero-concentrated differential privacy, in which a site keeps its budget, the study cost a rho of "
        f"{privacy.rho:.3g}."
    )


def methods(privacy: Privacy) -> list[str]:
    """Return what a paper's methods must say."""
    if privacy.sites_share_the_noise:
        noise = (
            "Each site added a share of discrete Gaussian noise to its sums before secure aggregation, so that the "
            "guarantee holds against the coordinator colluding with any one site."
        )
    else:
        noise = "Each site added the whole of the discrete Gaussian noise to its own sums."
    return [
        f"The analysis was differentially private, with {privacy.parameters}, for adding or removing one patient with "
        "all their records.",
        "Numbers were clipped to ranges, and categories limited to levels, that were stated in advance.",
        noise,
        "The number of patients is itself a noisy estimate.",
    ]


def _rounded_up(factor: float) -> str:
    """Return the factor to three decimals or fewer. Rounding down would promise too much."""
    decimals = 3 if factor < 1.1 else 2
    return f"{math.ceil(factor * 10**decimals) / 10**decimals:,.{decimals}f}"
