import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from dsml_flower.support.cores import allowance, checkpoint, parallel_map, single_threaded_blas, using
from dsml_flower.trainers.kernel import Kernel
from dsml_flower.trainers.ovo import fit_pairwise
from dsml_flower.trainers.products import kernel_product
from dsml_flower.trainers.sgd import run_sgd

RBF = Kernel("rbf", 0.05)
LONG_WORK = {
    "sgd": lambda X, y: run_sgd(X, y, np.zeros((3, 21)), learning_rate=0.01, epochs=len(X), seed=0),
    "fit": lambda X, y: fit_pairwise(X, y, RBF, C=10),
    "linear fit": lambda X, y: fit_pairwise(X, y, Kernel("linear", 1.0), C=10),
    "product": lambda X, y: kernel_product(RBF, X, X, y[:, None]),
}


def test_blocks_inherit_and_restore():
    with using(jobs=3, device="cuda"), using(jobs=2):
        assert (allowance().jobs, allowance().device) == (2, "cuda")
    assert (allowance().jobs, allowance().device) == (1, "cpu")
    with pytest.raises(ValueError, match="at least 1"), using(jobs=0):
        pass


def test_parallel_map_keeps_order_and_is_serial_inside():
    together = threading.Barrier(2, timeout=30)

    def work(item):
        together.wait()
        return item, allowance().jobs

    with using(jobs=2):
        assert parallel_map(work, range(4)) == [(item, 1) for item in range(4)]


def test_an_error_stops_the_other_threads():
    running, ran_on = threading.Event(), []

    def work(item):
        if item == 0:
            running.wait(30)
            raise ValueError("the cause")
        running.set()
        for _ in range(1000):
            checkpoint()
            threading.Event().wait(0.01)
        ran_on.append(item)

    with using(jobs=2), pytest.raises(ValueError, match="the cause"):
        parallel_map(work, range(2))
    assert not ran_on


@pytest.mark.parametrize("name", LONG_WORK)
def test_long_work_hears_a_stop(name):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(300_000, 20)), rng.integers(3, size=300_000)
    LONG_WORK[name](X[:50], y[:50])
    stop, under_way = threading.Event(), threading.Event()

    class Watched:
        asked = 0

        def is_set(self):
            self.asked += 1
            if self.asked > 8:
                under_way.set()
            return stop.is_set()

    def work():
        with using(jobs=2, stop=Watched()):
            LONG_WORK[name](X, y)

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(work)
        started = under_way.wait(60)
        stop.set()
        assert started
        assert isinstance(future.exception(timeout=2), KeyboardInterrupt)


def test_blas_is_restored_by_the_last_holder():
    def counts():
        return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}

    with threadpool_limits(2, "blas"):
        before = counts()
        with single_threaded_blas():
            with single_threaded_blas():
                pass
            assert counts() <= {1}
        assert counts() == before
