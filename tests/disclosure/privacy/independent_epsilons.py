"""Write independent_epsilons.json: what Google's dp-accounting makes of sequences of Gaussian totals.

It is no dependency. Run this in an environment of its own, after: pip install dp-accounting
"""

import json
import math
from importlib.metadata import version
from pathlib import Path

import numpy as np
from dp_accounting import ComposedDpEvent, GaussianDpEvent, SelfComposedDpEvent
from dp_accounting.pld import PLDAccountant
from dp_accounting.rdp import RdpAccountant

ORDERS = list(1 + np.geomspace(0.01, 5000, 4000))
# Each case has a delta, and pairs of a noise multiplier and the number of totals that have it.
CASES = [
    (1e-6, [(4.53, 1)]),
    (1e-6, [(20.3, 20)]),
    (1e-6, [(40.0, 1), (9.0, 2), (25.0, 30)]),
    (1e-6, [(200.0, 5)]),
    (1e-9, [(6.0, 3), (12.0, 40), (2.5, 1)]),
    (1e-5, [(1.0, 10)]),
    (1e-3, [(30.0, 100), (3.0, 2)]),
]


def answer(delta, totals):
    event = ComposedDpEvent([SelfComposedDpEvent(GaussianDpEvent(multiplier), count) for multiplier, count in totals])
    rdp = RdpAccountant(ORDERS).compose(event).get_epsilon(delta)
    pld = PLDAccountant(value_discretization_interval=1e-4).compose(event).get_epsilon(delta)
    assert math.isfinite(rdp) and math.isfinite(pld)
    return {"delta": delta, "totals": totals, "rdp": rdp, "pld": pld}


if __name__ == "__main__":
    lines = ",\n".join(json.dumps(answer(*case)) for case in CASES)
    text = f'{{"dp-accounting": "{version("dp-accounting")}", "cases": [\n{lines}\n]}}\n'
    Path(__file__).with_suffix(".json").write_text(text)
