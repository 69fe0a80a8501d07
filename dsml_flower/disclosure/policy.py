"""The settings by which a site tunes the rules. No request can loosen them."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Literal

from dsml_flower.support.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Policy:
    """The `[policy]` table of a site.toml, where the names have hyphens.

    The rules count patients. Where no column names the patient, each row is one.

    allow_rows: whether training rows, such as support vectors, may leave.
    allowed_columns: the columns that a study may use, its label among them.
    min_rows: the fewest patients in a study, and the fewest rows in each part that validation holds back.
    min_group_rows: the fewest patients in such a part, and behind a cluster mean, a column's mean, a category's name,
        a class count or a line of a Hessian.
    max_hessian_columns_per_row: the most columns for each patient, since a wide Hessian can be solved for its rows.
    max_leverage: the most weight that a patient's own outcome may have in their own fitted value. 1 is no limit.
    min_sites_in_total: above 1, a sum leaves only masked among so many sites. From 3, the rules on small numbers
        judge the total over the sites, and not the site's own part of it.
    mask_with: the fingerprints of the keys that it will mask with. Without any, it takes the coordinator's word.
    max_epsilon: the most that all the private studies of a table may spend together, over its life.
    max_delta: the delta at which that sum is stated.
    require_noise: whether to refuse every study that is not differentially private.
    """

    allow_rows: bool = False
    allowed_columns: Literal["all"] | Sequence[str] = "all"
    min_rows: int = 10
    min_group_rows: int = 5
    max_hessian_columns_per_row: float = 0.33
    max_leverage: float = 0.9
    min_sites_in_total: int = 1
    mask_with: Sequence[str] = ()
    max_epsilon: float = math.inf
    max_delta: float = 1e-6
    require_noise: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.allow_rows, bool):
            raise InputError("allow-rows must be true or false.")
        if isinstance(self.allowed_columns, str) and self.allowed_columns != "all":
            raise InputError('allowed-columns must be "all" or a list of names.')
        if not all(isinstance(number, Integral) and number >= 1 for number in (self.min_rows, self.min_group_rows)):
            raise InputError("min-rows and min-group-rows must be whole numbers of 1 or more.")
        if not (isinstance(self.min_sites_in_total, Integral) and self.min_sites_in_total >= 1):
            raise InputError("min-sites-in-total must be a whole number of 1 or more.")
        if not all(re.fullmatch("[0-9a-f]{32}", str(fingerprint)) for fingerprint in self.mask_with):
            raise InputError("mask-with must be a list of fingerprints, each of 32 digits from 0 to f.")
        if not (isinstance(self.max_hessian_columns_per_row, Real) and self.max_hessian_columns_per_row >= 0):
            raise InputError("max-hessian-columns-per-row must be a number of 0 or more.")
        if not (isinstance(self.max_leverage, Real) and 0 < self.max_leverage <= 1):
            raise InputError("max-leverage must be a number above 0 and at most 1.")
        self._check_budget()

    def _check_budget(self) -> None:
        if isinstance(self.max_epsilon, bool) or not (isinstance(self.max_epsilon, Real) and self.max_epsilon > 0):
            raise InputError("max-epsilon must be a number above 0.")
        if not (isinstance(self.max_delta, Real) and 0 < self.max_delta < 1):
            raise InputError("max-delta must be a number above 0 and below 1, such as 1e-6.")
        if not isinstance(self.require_noise, bool):
            raise InputError("require-noise must be true or false.")

    @property
    def has_budget(self) -> bool:
        return math.isfinite(self.max_epsilon)

    @property
    def on_totals(self) -> bool:
        """Whether the rules on small numbers judge the masked total, and not the site's own rows.

        That takes three sites, since each of two could work out the other's part.
        """
        return self.min_sites_in_total >= 3

    def stated(self, key: str) -> str:
        """A setting with its value, as a site.toml would have it. A list is left out, since it can be long."""
        value = getattr(self, key.replace("-", "_"))
        if isinstance(value, bool):
            return f"{key} = {str(value).lower()}"
        if isinstance(value, Integral):
            return f"{key} = {value}"
        if isinstance(value, Real):
            return f"{key} = {float(value):g}"
        return key


UNRESTRICTED = Policy(
    allow_rows=True, min_rows=1, min_group_rows=1, max_hessian_columns_per_row=math.inf, max_leverage=1
)
