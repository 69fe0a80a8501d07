"""The policy that most tests run under."""

from dsml_flower.clients import Policy

# As in the operator's kit, sums leave a site only masked, for a total of three sites or more.
ON_TOTALS = Policy(min_sites_in_total=3)
MASKED_ON_TOTALS = {"policy": ON_TOTALS, "masked": True}
