"""Which devices can compute kernel products. Importing this loads neither torch nor numba.

The card is the GPU. In messages, ⟦name⟧ marks a setting, which is later spelled as the user would give it.
"""

from dsml_flower.support.errors import InputError, import_extra

DEVICE_NAMES = ("cpu", "cuda")
CARD_IS_FULL = "The card ran out of memory. Stop other programs that use it, or use fewer ⟦jobs⟧ or ⟦device=cpu⟧."


def require_device(name: str) -> None:
    """Raise `InputError` unless `cores.using(device=name)` will work on this machine."""
    if name not in DEVICE_NAMES:
        raise InputError(f"There is no device named {name!r}. Choose from {', '.join(DEVICE_NAMES)}.")
    if name == "cpu":
        return
    torch = import_extra("torch", "torch", "⟦device=cuda⟧")
    if not torch.cuda.is_available():
        raise InputError(
            f"⟦device=cuda⟧ needs an NVIDIA card, and torch {torch.__version__} finds none. "
            "Check the driver and that torch is a CUDA build, or use ⟦device=cpu⟧."
        )
    try:
        # A card is "available" even if this build has no code for it. Only running some tells, since the driver
        # can translate code that was meant for an older card.
        probe = torch.ones((2, 2), dtype=torch.float64, device="cuda")
        (probe @ probe).exp().sum().item()
    except Exception as error:
        if is_out_of_memory(error):
            raise InputError(f"⟦device=cuda⟧ cannot be used. {CARD_IS_FULL}") from error
        raise InputError(
            f"⟦device=cuda⟧ finds a card, but torch {torch.__version__} cannot compute on it. "
            "Install a build of torch that supports this card and its driver, or use ⟦device=cpu⟧.",
            "torch says: " + str(error).strip().partition("\n")[0],
        ) from error


def is_out_of_memory(error: Exception) -> bool:
    """Return whether the error says that the card is full.

    Only torch's allocator has a class for it. CUDA itself and cuBLAS say it in a RuntimeError's text.
    """
    return type(error).__name__ == "OutOfMemoryError" or any(
        words in str(error) for words in ("out of memory", "CUBLAS_STATUS_ALLOC_FAILED")
    )
