"""A run that compiles says so once, and one that finds the code in the cache says nothing."""

import os
import subprocess
import sys

PROGRAM = """
import numpy as np
from dsml_flower.trainers import compile_notice
from dsml_flower.trainers.factor_loops import add_effects, add_slopes

compile_notice.QUIET_SECONDS = 0
codes = np.zeros((1, 2), np.uint32)
add_effects(codes, 0, np.ones(1), np.zeros(2))
add_slopes(codes, 0, np.ones(2), np.zeros(1))
"""


def test_only_the_first_run_says_that_it_compiles(tmp_path):
    def stderr_of_a_run():
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        done = subprocess.run([sys.executable, "-c", PROGRAM], env=environment, capture_output=True, text=True)
        assert (done.returncode, done.stdout) == (0, "")
        return done.stderr

    (line,) = stderr_of_a_run().splitlines()
    assert "Compiling" in line and "later runs reuse it" in line
    assert stderr_of_a_run() == ""
