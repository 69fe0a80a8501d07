"""What each field of a reply discloses. The gate, the audit log, `check` and docs/reference.md all read this."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cache
from typing import Any, Literal, get_args, get_type_hints

import numpy as np

from dsml_flower.support.text import listed

Kind = Literal["names", "counts", "moments", "gradients", "hessians", "means", "results", "rows"]
MASKABLE = ("counts", "moments", "gradients", "hessians")


@dataclass(frozen=True)
class Discloses:
    """Goes in a field's annotation, as in `Annotated[np.ndarray, Discloses("gradients", "a gradient")]`.

    of_sites: counts to which a site adds 1 for yes or 0 for no. Anything more is judged as a count of patients.
    """

    kind: Kind
    what: str
    of_sites: bool = False

    def __post_init__(self) -> None:
        if self.kind not in get_args(Kind):
            raise TypeError(f"A disclosure is one of {', '.join(get_args(Kind))}, not {self.kind!r}.")


class Undeclared(TypeError):
    pass


def _read(reply: Any) -> dict[str, tuple[Discloses, ...]]:
    hints = get_type_hints(reply, include_extras=True)
    declared = {
        field.name: tuple(one for one in get_args(hints[field.name]) if isinstance(one, Discloses))
        for field in fields(reply)
    }
    if silent := [name for name, kinds in declared.items() if not kinds]:
        raise Undeclared(
            f"{reply.__name__} does not declare what {listed(silent)} discloses. Annotate it with Discloses."
        )
    if nested := [n for n in declared if n != "arrays" and np.ndarray in get_args(hints[n].__origin__)]:
        raise Undeclared(f"In {reply.__name__}, {listed(nested)} holds several arrays. Give each a field of its own.")
    kinds = {one.kind for own in declared.values() for one in own}
    if "means" in kinds and "counts" not in kinds:
        raise Undeclared(f"{reply.__name__} holds means, and no counts of the rows behind them.")
    return declared


declarations: Callable[[type], dict[str, tuple[Discloses, ...]]] = cache(_read)


def kinds_of(*replies: type) -> list[Kind]:
    """From the least revealing to the most."""
    found = {one.kind for reply in replies for own in declarations(reply).values() for one in own}
    return [kind for kind in get_args(Kind) if kind in found]


def summed_fields(reply: type) -> list[str]:
    return [name for name, own in declarations(reply).items() if all(one.kind in MASKABLE for one in own)]
