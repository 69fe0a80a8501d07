"""The share of a site's time that `newton` spends in its mathematics, trip by trip, on Adult.

python simulations/site_time.py --data-dir DATA
"""

import argparse
import time
from collections import Counter
from pathlib import Path

from datasets import load

from dsml_flower import simulate
from dsml_flower.engines.local.embedded import EmbeddedGrid
from dsml_flower.models.matrix import Matrix
from dsml_flower.strategies import NewtonLogistic


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data-dir", type=Path)
    table = load("adult", parser.parse_args().data_dir)[0]
    whole, mathematics, trip = Counter(), Counter(), [0]
    deliver, derivatives = EmbeddedGrid._deliver, Matrix.derivatives

    def timed(seconds, function, *arguments):
        began = time.thread_time()
        result = function(*arguments)
        seconds[trip[0]] += time.thread_time() - began
        return result

    def delivering(grid, message):
        trip[0] = int(message.metadata.group_id)
        return timed(whole, deliver, grid, message)

    EmbeddedGrid._deliver = delivering
    Matrix.derivatives = lambda *arguments: timed(mathematics, derivatives, *arguments)
    simulate(NewtonLogistic(), table, label="label", sites=4, jobs=1, not_missing="capital_gain=99999")
    for at in mathematics:
        print(f"trip {at}: {mathematics[at] / whole[at]:.0%} of {1000 * whole[at]:.0f} ms of CPU at the four sites")


if __name__ == "__main__":
    main()
