"""Plain `train` and `evaluate` handlers for any PyTorch module."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from flwr.app import ArrayRecord, Context, Message
from flwr.clientapp import ClientApp

from dsml_flower.errors import InputError, require_extra
from dsml_flower.protocol import stock

_seeding = threading.Lock()  # torch's generator is the process's, so sites that share one take turns


def add_torch_handlers(
    app: ClientApp,
    make_model: Callable[[], Any],
    load_data: Callable[[Context], Any],
    *,
    epochs: int = 1,
    learning_rate: float = 0.05,
    momentum: float = 0.9,
    batch_size: int = 32,
    loss: Callable[[Any, Any], Any] | None = None,
    seed: int = 0,
) -> ClientApp:
    """Train `make_model()` by local SGD on `load_data(context)`, which is `(X, y)` or a torch `Dataset`.

    The loss defaults to cross-entropy. `epochs` and `learning-rate` in the server's config win over the arguments.
    The state dict travels as an `ArrayRecord`. `evaluate` reports `loss` and, for class indices, `accuracy`.
    """
    require_extra("torch", "torch", "add_torch_handlers")
    import torch

    criterion = loss or torch.nn.functional.cross_entropy

    def model_from(arrays: ArrayRecord) -> Any:
        with _seeded(seed):  # sites that are sent no weights must still share one start
            model = make_model()
        if arrays:
            model.load_state_dict(arrays.to_torch_state_dict())
        return model

    def dataset(context: Context) -> Any:
        data = load_data(context)
        if isinstance(data, tuple):
            data = torch.utils.data.TensorDataset(*map(_as_tensor, data))
        if not len(data):
            raise InputError("load_data gave no rows.")
        return data

    def batches(data: Any, model: Any) -> Any:
        order = torch.randperm(len(data)) if model.training else torch.arange(len(data))
        # Nearly equal batches: a last one of one row would break batch normalisation.
        parts = [part.tolist() for part in order.tensor_split(max(1, len(data) // batch_size))]
        device = next(model.parameters()).device
        # A loader without its own generator draws from the process's.
        loader = torch.utils.data.DataLoader(data, batch_sampler=parts, generator=torch.Generator())
        return ((X.to(device), y.to(device)) for X, y in loader)

    @app.train()
    def train(message: Message, context: Context) -> Message:
        arrays, config = stock.read_instruction(message.content)
        settings: dict[str, Any] = {"epochs": epochs, "learning-rate": learning_rate, "server-round": 0, **config}
        model, data = model_from(arrays).train(), dataset(context)
        optimiser = torch.optim.SGD(model.parameters(), settings["learning-rate"], momentum)
        total = 0.0
        with _seeded(seed + settings["server-round"]):  # for the shuffles and any dropout
            for _ in range(settings["epochs"]):
                total = 0.0
                for X, y in batches(data, model):
                    optimiser.zero_grad()
                    error = criterion(model(X), y)
                    error.backward()
                    optimiser.step()
                    total += error.item() * len(y)
        metrics = {stock.EXAMPLES: len(data), "train-loss": total / len(data)}
        return Message(stock.answer(metrics, ArrayRecord(model.state_dict())), reply_to=message)

    @app.evaluate()
    def evaluate(message: Message, context: Context) -> Message:
        model = model_from(stock.read_instruction(message.content)[0]).eval()
        rows, sums = 0, {"loss": 0.0}
        with torch.no_grad():
            for X, y in batches(dataset(context), model):
                output = model(X)
                rows += len(y)
                sums["loss"] += criterion(output, y).item() * len(y)
                if not y.is_floating_point() and output.ndim == y.ndim + 1:
                    right = (output.argmax(dim=1) == y).sum().item()
                    sums["accuracy"] = sums.get("accuracy", 0.0) + right * len(y) / y.numel()
        metrics = {name: total / rows for name, total in sums.items()}
        return Message(stock.answer({stock.EXAMPLES: rows, **metrics}), reply_to=message)

    return app


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    import torch

    with _seeding, torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        yield


def _as_tensor(values: Any) -> Any:
    import torch

    if torch.is_tensor(values):
        return values
    tensor = torch.tensor(getattr(values, "values", values))
    return tensor.to(torch.get_default_dtype() if tensor.is_floating_point() else torch.int64)
