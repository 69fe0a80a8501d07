"""The requests and replies of a study with differential privacy. `disclosure/privacy/` explains the words."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cache
from typing import Annotated, ClassVar, TypeVar, get_args, get_type_hints

import numpy as np
from pydantic import NonNegativeInt

from dsml_flower.disclosure.privacy.noise import MIN_RHO
from dsml_flower.protocol.declarations import Discloses, Undeclared, summed_fields
from dsml_flower.protocol.messages import Sums, SumsRequest
from dsml_flower.support.text import quoted
from dsml_flower.tables.schema import Schema

MAX_SHARES = 1 + 1e-9  # Shares that are meant to add up to 1 may be rounded to a little more.
NOT_SENT = (0,)  # the shape of a field that has no share


@dataclass(frozen=True)
class Sensitivity:
    """Goes in a field's annotation, beside `Discloses`. A patient's part of that total is clipped to this L2 norm."""

    l2: float

    def __post_init__(self) -> None:
        if not 0 < self.l2 < math.inf:
            raise TypeError(f"A sensitivity is a number above 0, not {self.l2!r}.")


class NoisySums(Sums, name="messages.NoisySums"):
    """Totals with noise. A subclass adds arrays, each with its `Sensitivity`, and nothing else.

    They travel as integers. `PrivateSites.total` gives them in the units of the handler.
    """

    rows: Annotated[NonNegativeInt, Discloses("names", "its name")] = 0  # Flower wants a number here. It is always 0.


def _read_sensitivities(reply: type[NoisySums]) -> dict[str, float]:
    """Return the sensitivity of each field of a type of reply. Raise Undeclared if one could leave without noise."""
    hints = get_type_hints(reply, include_extras=True)
    by_field = {}
    for field in fields(reply):
        if field.name == "rows":
            continue
        annotations = get_args(hints[field.name])
        declared = [annotation for annotation in annotations if isinstance(annotation, Sensitivity)]
        if len(declared) != 1 or annotations[0] is not np.ndarray or field.name not in summed_fields(reply):
            raise Undeclared(
                f"In {reply.__name__}, {quoted(field.name)} must be an array of a kind that is summed, with one "
                "Sensitivity."
            )
        by_field[field.name] = declared[0].l2
    return by_field


sensitivities: Callable[[type], dict[str, float]] = cache(_read_sensitivities)

NoisyTotal = TypeVar("NoisyTotal", bound=NoisySums)


class NoisyRequest(SumsRequest[NoisyTotal]):
    """A request for noisy totals. All its fields are public: made of settings, and of earlier noisy totals."""

    is_private: ClassVar[bool] = True

    shares: dict[str, float]  # of the study's rho, by field of the reply. A field without one is sent empty

    def shapes_sent(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        """Return the shape in which each field of the reply travels."""
        shapes = self.shapes(schema)
        return {name: tuple(shapes[name]) if name in self.shares else NOT_SENT for name in sensitivities(self.answer)}

    def check_shares(self, study_rho: float) -> None:
        """Raise ValueError unless each share is of a field of the reply, and can be given its noise."""
        if not self.shares:
            raise ValueError("it gives no total a share of epsilon")
        for name, share in self.shares.items():
            if name not in sensitivities(self.answer):
                raise ValueError(f"it gives a share of epsilon to {quoted(name)}, which is no field of the reply")
            if not 0 < share <= MAX_SHARES:
                raise ValueError(f"the share of epsilon for {quoted(name)} is not above 0 and at most 1")
            if share * study_rho < MIN_RHO:
                raise ValueError(f"the share of epsilon for {quoted(name)} is so small that it would be all noise")
