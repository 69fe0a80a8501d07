"""Plain `train` and `evaluate` handlers for any PyTorch module."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import starmap
from typing import Any

from flwr.app import ArrayRecord, Context, Message
from flwr.clientapp import ClientApp

from dsml_flower.flower_adapters import stock
from dsml_flower.support.errors import InputError, import_extra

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

    Numbers are converted to the types that the model and the loss take.
    The loss defaults to cross-entropy. `epochs` and `learning-rate` in the server's config win over the arguments.
    The state dict travels as an `ArrayRecord`. `evaluate` reports `loss` and, for class indices, `accuracy`.
    """
    torch = import_extra("torch", "torch", "add_torch_handlers")
    from dsml_flower.flower_adapters.tensors import converter, dataset_of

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
            data = dataset_of(data)
        if not len(data):
            raise InputError("load_data gave no rows.")
        return data

    def batches(data: Any, *, shuffled: bool) -> Any:
        order = torch.randperm(len(data)) if shuffled else torch.arange(len(data))
        # Nearly equal batches: a last one of one row would break batch normalisation.
        parts = [part.tolist() for part in order.tensor_split(max(1, len(data) // batch_size))]
        # A loader without its own generator draws from the process's.
        return torch.utils.data.DataLoader(data, batch_sampler=parts, generator=torch.Generator())

    def prepared(arrays: ArrayRecord, context: Context) -> tuple[Any, Any, Callable[[Any, Any], Any]]:
        model, data = model_from(arrays).eval(), dataset(context)  # in this mode a trial batch changes nothing
        with _seeded(seed):
            return model, data, converter(model, criterion, *next(iter(batches(data, shuffled=False))))

    @app.train()
    def train(message: Message, context: Context) -> Message:
        arrays, config = stock.read_instruction(message.content)
        settings: dict[str, Any] = {"epochs": epochs, "learning-rate": learning_rate, "server-round": 0, **config}
        model, data, convert = prepared(arrays, context)
        model.train()
        optimiser = torch.optim.SGD(model.parameters(), settings["learning-rate"], momentum)
        total = 0.0
        with _seeded(seed + settings["server-round"]):  # for the shuffles and any dropout
            for _ in range(settings["epochs"]):
                total = 0.0
                for X, y in starmap(convert, batches(data, shuffled=True)):
                    optimiser.zero_grad()
                    error = criterion(model(X), y)
                    error.backward()
                    optimiser.step()
                    total += error.item() * len(y)
        metrics = {stock.EXAMPLES: len(data), "train-loss": total / len(data)}
        return Message(stock.answer(metrics, ArrayRecord(model.state_dict())), reply_to=message)

    @app.evaluate()
    def evaluate(message: Message, context: Context) -> Message:
        model, data, convert = prepared(stock.read_instruction(message.content)[0], context)
        rows, sums = 0, {"loss": 0.0}
        with torch.no_grad():
            for X, y in starmap(convert, batches(data, shuffled=False)):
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
