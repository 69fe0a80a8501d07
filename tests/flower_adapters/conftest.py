import pytest


@pytest.fixture
def torch_on_one_thread():
    """Torch's threads wait for each other by spinning, which is very slow on a busy machine."""
    torch = pytest.importorskip("torch")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
