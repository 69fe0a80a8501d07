"""Plain `train` and `evaluate` handlers for any PyTorch module."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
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
    client = _TorchClient(
        make_model=make_model,
        load_data=load_data,
        criterion=loss or torch.nn.functional.cross_entropy,
        epochs=epochs,
        learning_rate=learning_rate,
        momentum=momentum,
        batch_size=batch_size,
        seed=seed,
    )
    app.train()(client.train)
    app.evaluate()(client.evaluate)
    return app


@dataclass(frozen=True, kw_only=True)
class _TorchClient:
    """The two handlers, with their settings. Torch is an extra, so each method imports it for itself."""

    make_model: Callable[[], Any]
    load_data: Callable[[Context], Any]
    criterion: Callable[[Any, Any], Any]
    epochs: int
    learning_rate: float
    momentum: float
    batch_size: int
    seed: int

    def train(self, message: Message, context: Context) -> Message:
        """Run SGD from the weights that were sent. Reply with the new ones, and the last epoch's mean loss."""
        import torch

        arrays, config = stock.read_instruction(message.content)
        defaults = {"epochs": self.epochs, "learning-rate": self.learning_rate, "server-round": 0}
        settings: dict[str, Any] = {**defaults, **config}
        model, data, convert = self._prepare(arrays, context)
        model.train()
        optimiser = torch.optim.SGD(model.parameters(), settings["learning-rate"], self.momentum)
        loss_sum = 0.0
        with _seeded(self.seed + settings["server-round"]):  # for the shuffles and any dropout
            for _ in range(settings["epochs"]):
                loss_sum = 0.0
                for X, y in starmap(convert, self._batches(data, shuffled=True)):
                    optimiser.zero_grad()
                    loss = self.criterion(model(X), y)
                    loss.backward()
                    optimiser.step()
                    loss_sum += loss.item() * len(y)
        metrics = {stock.EXAMPLES: len(data), "train-loss": loss_sum / len(data)}
        return Message(stock.answer(metrics, ArrayRecord(model.state_dict())), reply_to=message)

    def evaluate(self, message: Message, context: Context) -> Message:
        """Reply with the mean loss of the weights that were sent and, for class indices, their accuracy."""
        import torch

        arrays, _ = stock.read_instruction(message.content)
        model, data, convert = self._prepare(arrays, context)
        n_rows = 0
        sums = {"loss": 0.0}
        with torch.no_grad():
            for X, y in starmap(convert, self._batches(data, shuffled=False)):
                output = model(X)
                n_rows += len(y)
                sums["loss"] += self.criterion(output, y).item() * len(y)
                if not y.is_floating_point() and output.ndim == y.ndim + 1:
                    n_correct = (output.argmax(dim=1) == y).sum().item()
                    # A row may have many labels, as an image has pixels, and still counts once.
                    sums["accuracy"] = sums.get("accuracy", 0.0) + n_correct * len(y) / y.numel()
        metrics = {name: total / n_rows for name, total in sums.items()}
        return Message(stock.answer({stock.EXAMPLES: n_rows, **metrics}), reply_to=message)

    def _prepare(self, arrays: ArrayRecord, context: Context) -> tuple[Any, Any, Callable[[Any, Any], Any]]:
        """Return the model with these weights, the site's dataset, and the function that converts its batches."""
        from dsml_flower.flower_adapters.tensors import converter

        with _seeded(self.seed):  # Sites that are sent no weights must still share one start.
            model = self.make_model()
        if arrays:
            model.load_state_dict(arrays.to_torch_state_dict())
        model = model.eval()  # In this mode a trial batch changes nothing.
        data = self._dataset(context)
        with _seeded(self.seed):
            first_batch = next(iter(self._batches(data, shuffled=False)))
            return model, data, converter(model, self.criterion, *first_batch)

    def _dataset(self, context: Context) -> Any:
        from dsml_flower.flower_adapters.tensors import dataset_of

        data = self.load_data(context)
        if isinstance(data, tuple):
            data = dataset_of(data)
        if not len(data):
            raise InputError("load_data gave no rows.")
        return data

    def _batches(self, data: Any, *, shuffled: bool) -> Any:
        """Return a loader of nearly equal batches. A last batch of one row would break batch normalisation."""
        import torch

        order = torch.randperm(len(data)) if shuffled else torch.arange(len(data))
        n_batches = max(1, len(data) // self.batch_size)
        batches = [row_indices.tolist() for row_indices in order.tensor_split(n_batches)]
        # A loader without its own generator draws from the process's.
        return torch.utils.data.DataLoader(data, batch_sampler=batches, generator=torch.Generator())


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Seed torch's generator for the block, and restore it afterwards."""
    import torch

    with _seeding, torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        yield
