"""Which devices can compute kernel products. Importing this loads neither torch nor numba."""

from dsml_flower.errors import InputError, require_extra

DEVICE_NAMES = ("cpu", "cuda")


def require_device(name: str) -> None:
    """Raise `InputError` unless `cores.using(device=name)` will work on this machine."""
    if name not in DEVICE_NAMES:
        raise InputError(f"There is no device named {name!r}. Choose from {', '.join(DEVICE_NAMES)}.")
    if name == "cpu":
        return
    require_extra("torch", "torch", "--device cuda")
    import torch

    if not torch.cuda.is_available():
        raise InputError(
            f"--device cuda needs an NVIDIA card, and torch {torch.__version__} finds none. "
            "Check the driver and that torch is a CUDA build, or use --device cpu."
        )
