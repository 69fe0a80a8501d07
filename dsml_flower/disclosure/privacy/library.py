"""OpenDP, from which all noise and accounting come. It is an extra, and slow to import, so it is imported late."""

from functools import cache
from typing import Any

from dsml_flower.support.errors import import_extra


@cache
def require_opendp() -> None:
    """Import OpenDP, or say how to install it."""
    # Its prelude would also import scikit-learn, which takes seconds.
    import_extra("opendp", "privacy", "⟦epsilon⟧").mod.enable_features("contrib")


def discrete_gaussian(scale: float) -> Any:
    """Return OpenDP's measurement that adds discrete Gaussian noise to a vector of 64-bit integers.

    Calling it draws the noise from the system's randomness. Its `map` gives the rho that an L2 sensitivity costs.
    """
    require_opendp()
    from opendp.domains import atom_domain, vector_domain
    from opendp.measurements import make_gaussian
    from opendp.metrics import l2_distance

    return make_gaussian(vector_domain(atom_domain(T="i64")), l2_distance(T="f64"), scale=scale)
