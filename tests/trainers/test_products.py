import sys
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dsml_flower.support import errors
from dsml_flower.support.cores import using
from dsml_flower.support.errors import InputError, RunError
from dsml_flower.trainers import products
from dsml_flower.trainers.devices import require_device
from dsml_flower.trainers.kernel import Kernel
from dsml_flower.trainers.ovo import fit_pairwise
from dsml_flower.trainers.products import kernel_matrix, kernel_product

KERNELS = [Kernel("linear", 1.0), Kernel("rbf", 0.3), Kernel("poly", 0.2, 3, 1.0), Kernel("sigmoid", 0.1, coef0=-0.5)]
every_kernel = pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.name)


def plain_kernel(kernel, X, Z):
    if kernel.name == "rbf":
        return np.exp(-kernel.gamma * np.square(X[:, None] - Z).sum(axis=2))
    if kernel.name == "linear":
        return X @ Z.T
    argument = kernel.gamma * X @ Z.T + kernel.coef0
    return np.tanh(argument) if kernel.name == "sigmoid" else argument**kernel.degree


def sparse_normal(rng, *shape):
    return rng.normal(size=shape) * (rng.random(shape) < 0.7)


@pytest.fixture(params=["cpu", "torch:cpu"])
def device(request, monkeypatch):
    if request.param != "cpu":
        pytest.importorskip("torch")
        monkeypatch.setattr("dsml_flower.trainers.torch_products._TILE_VALUES", 500)  # Many ragged tiles.
    with using(device=request.param):
        yield


@every_kernel
@pytest.mark.parametrize(("n", "m", "d"), [(1, 1, 1), (63, 65, 3), (64, 128, 7), (130, 71, 40), (0, 5, 2), (5, 0, 2)])
def test_products_match_numpy(kernel, n, m, d, device):
    rng = np.random.default_rng(n)
    X, Z, coef = sparse_normal(rng, n, d), sparse_normal(rng, m, d), sparse_normal(rng, m, 3)
    expected = plain_kernel(kernel, X, Z)
    assert_allclose(kernel_matrix(kernel, X, Z), expected, rtol=1e-11, atol=1e-12)
    assert_allclose(kernel_product(kernel, X, Z, coef, precise=True), expected @ coef, rtol=1e-10, atol=1e-10)
    assert_allclose(kernel_product(kernel, X, Z, coef), expected @ coef, atol=1e-4)


@pytest.mark.parametrize(
    ("scale", "shift", "gamma"), [(1, 1e9, 0.3), (1e6, 0, 0.3), (1e-9, 0, 1e17), (1, 0, 1e12), (1, 0, 0), (1e30, 0, 1)]
)
def test_rbf_keeps_its_digits_on_badly_scaled_rows(scale, shift, gamma, device):
    rng = np.random.default_rng(0)
    Z, coef = rng.normal(size=(90, 4)) * scale + shift, rng.normal(size=(90, 2))
    X, kernel = np.vstack([Z[:30], Z[30:] + rng.normal(size=(60, 4)) * min(scale, 1)]), Kernel("rbf", gamma)
    expected = plain_kernel(kernel, X, Z)
    assert_allclose(kernel_matrix(kernel, X, Z), expected, atol=1e-8)
    assert_allclose(kernel_product(kernel, X, Z, coef), expected @ coef, atol=1e-3)


def test_a_row_far_from_every_vector_gives_zero(device):
    Z = np.random.default_rng(0).normal(size=(20, 2))
    X = np.array([[1e4, 0], [1e20, -1e20], [1e39, 1e39], [-1e150, 1]])
    assert_array_equal(kernel_product(Kernel("rbf", 1.0), X, Z, np.ones((20, 1))), 0)


def test_large_coefficients_that_cancel_stay_accurate():
    rng = np.random.default_rng(0)
    Z, kernel = rng.normal(size=(200, 2)), Kernel("rbf", 1e-4)
    coef = np.resize([1e6, -1e6], (200, 1))
    assert_allclose(kernel_product(kernel, Z, Z, coef), plain_kernel(kernel, Z, Z) @ coef, atol=1e-3)


@pytest.mark.parametrize("kernel", KERNELS[1:], ids=lambda kernel: kernel.name)
def test_a_rows_result_depends_on_neither_jobs_nor_the_other_rows(kernel, monkeypatch):
    rng = np.random.default_rng(0)
    X, Z, coef = rng.normal(size=(500, 5)), rng.normal(size=(150, 5)), rng.normal(size=(150, 2))
    product, matrix = kernel_product(kernel, X, Z, coef), kernel_matrix(kernel, X, Z)
    monkeypatch.setattr(products, "_VALUES_PER_BLOCK", 1)
    with using(jobs=3):
        assert_array_equal(kernel_product(kernel, X[7:], Z, coef), product[7:])
        assert_array_equal(kernel_matrix(kernel, X[7:], Z), matrix[7:])


def test_mismatched_shapes_are_refused():
    with pytest.raises(ValueError, match="3 columns"):
        kernel_matrix(KERNELS[1], np.ones((2, 2)), np.ones((2, 3)))
    with pytest.raises(ValueError, match="a row for each"):
        kernel_product(KERNELS[1], np.ones((2, 3)), np.ones((2, 3)), np.ones((5, 1)))


def test_a_machine_decides_through_torch_when_given_a_device(monkeypatch):
    pytest.importorskip("torch")
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 4))
    machine = fit_pairwise(X, X[:, :3].argmax(axis=1), KERNELS[1], C=10)
    expected = machine.decision(X)
    monkeypatch.delattr(products, "add_products")
    with using(device="torch:cpu"):
        assert_allclose(machine.decision(X), expected, atol=1e-3)


def test_an_unknown_device_is_named():
    require_device("cpu")
    with pytest.raises(InputError, match=r"'tpu'.*cpu, cuda"):
        require_device("tpu")


def test_cuda_needs_torch(monkeypatch):
    monkeypatch.setattr(errors, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"dsml-flower\[torch\]"):
        require_device("cuda")


def test_cuda_needs_a_card(monkeypatch):
    cuda = SimpleNamespace(is_available=lambda: False)
    torch = SimpleNamespace(cuda=cuda, __version__="2.9", __spec__=ModuleSpec("torch", None))
    monkeypatch.setitem(sys.modules, "torch", torch)
    with pytest.raises(InputError, match="finds none"):
        require_device("cuda")


def failing(error):
    def fail(*arguments, **keywords):
        raise error

    return fail


@pytest.mark.parametrize(
    ("cause", "words"),
    [
        ("no kernel image is available for execution on the device", "cannot compute on it.*no kernel image"),
        ("out of memory", "ran out of memory"),
    ],
)
def test_cuda_needs_a_card_that_computes(cause, words, monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", failing(RuntimeError(f"CUDA error: {cause}\nFor debugging consider")))
    products._require_card.cache_clear()
    with pytest.raises(InputError, match=words):
        require_device("cuda")
    with using(device="cuda"), pytest.raises(InputError, match=words):  # as at a deployed site
        kernel_matrix(KERNELS[1], [[0.0]], [[1.0]])


def test_the_cards_memory_is_asked_for_by_index(monkeypatch):
    torch = pytest.importorskip("torch")
    from dsml_flower.trainers.torch_products import TorchProducts

    monkeypatch.setattr(torch.cuda, "current_device", lambda: 1)
    monkeypatch.setattr(torch.cuda, "mem_get_info", {1: (8 * 32 * 1000, 10**9)}.get)
    assert TorchProducts(KERNELS[1], np.ones((2, 2)), np.zeros(2), "cuda").tile_values == 1000


def test_a_full_card_is_explained(monkeypatch):
    torch = pytest.importorskip("torch")
    cublas = RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`")
    for error in (torch.cuda.OutOfMemoryError(), RuntimeError("CUDA error: out of memory"), cublas):
        monkeypatch.setattr(torch, "cat", failing(error))
        with using(device="torch:cpu"):
            with pytest.raises(RunError, match=r'out of memory.*device="cpu"'):
                kernel_matrix(KERNELS[1], [[0.0]], [[1.0]])
            with pytest.raises(RunError, match=r'out of memory.*device="cpu"'):
                kernel_product(KERNELS[1], [[0.0]], [[1.0]], [[1.0]])


def test_a_torch_that_cannot_be_imported_is_named(tmp_path, monkeypatch):
    (tmp_path / "torch.py").write_text("raise OSError('libcudnn.so.9: cannot open shared object file')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    with pytest.raises(InputError, match=r"installed but cannot be imported.*libcudnn"):
        require_device("cuda")
