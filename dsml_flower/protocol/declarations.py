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
    is_stack: the derivatives of one Hessian in a few variances. They have its columns, and count as no wider.
    """

    kind: Kind
    what: str
    of_sites: bool = False
    is_stack: bool = False

    def __post_init__(self) -> None:
        if self.kind not in get_args(Kind):
            raise TypeError(f"A disclosure is one of {', '.join(get_args(Kind))}, not {self.kind!r}.")


class Undeclared(TypeError):
    """A type of reply does not say properly what it discloses, so it cannot be sent."""


def _read_declarations(reply: Any) -> dict[str, tuple[Discloses, ...]]:
    """Return what each field of a type of reply discloses. Raise Undeclared if the gate could not judge it."""
    hints = get_type_hints(reply, include_extras=True)
    by_field = {}
    for field in fields(reply):
        annotations = get_args(hints[field.name])
        by_field[field.name] = tuple(annotation for annotation in annotations if isinstance(annotation, Discloses))

    undeclared = [name for name, declared in by_field.items() if not declared]
    if undeclared:
        raise Undeclared(
            f"{reply.__name__} does not declare what {listed(undeclared)} discloses. Annotate it with Discloses."
        )
    # An array inside a tuple or a dict could be neither masked nor sent as one. Only the field `arrays` holds several.
    nested = [name for name in by_field if name != "arrays" and np.ndarray in get_args(hints[name].__origin__)]
    if nested:
        raise Undeclared(f"In {reply.__name__}, {listed(nested)} holds several arrays. Give each a field of its own.")
    kinds = _kinds_in(by_field)
    if "means" in kinds and "counts" not in kinds:
        raise Undeclared(f"{reply.__name__} holds means, and no counts of the rows behind them.")
    return by_field


def _kinds_in(by_field: dict[str, tuple[Discloses, ...]]) -> set[Kind]:
    """Return every kind of disclosure that any of the fields declares."""
    return {declaration.kind for declared in by_field.values() for declaration in declared}


declarations: Callable[[type], dict[str, tuple[Discloses, ...]]] = cache(_read_declarations)


def kinds_of(*replies: type) -> list[Kind]:
    """Return the kinds that these types of reply disclose, from the least revealing to the most."""
    disclosed: set[Kind] = set()
    for reply in replies:
        disclosed |= _kinds_in(declarations(reply))
    return [kind for kind in get_args(Kind) if kind in disclosed]


def summed_fields(reply: type) -> list[str]:
    """Return the fields that are added over the sites: those that disclose only kinds that can be masked."""
    names = []
    for name, declared in declarations(reply).items():
        if all(declaration.kind in MASKABLE for declaration in declared):
            names.append(name)
    return names
