"""The handlers of noisy requests. Each returns what every row contributes, and never a total or a reply."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from dsml_flower.disclosure.privacy.contributions import Contributions
from dsml_flower.protocol.noisy_messages import NoisyRequest, sensitivities
from dsml_flower.site.handlers import Handler, handler_for, handles
from dsml_flower.site.private.rows import PrivateRows
from dsml_flower.support.serialisation.arrays import Arrays
from dsml_flower.support.text import quoted


def handles_privately(kind: type[NoisyRequest[Any]]) -> Callable[[Handler], Handler]:
    """Let `function(request, rows)` give the `Contributions` to each field of this request's reply, by its name."""
    if not issubclass(kind, NoisyRequest):
        raise TypeError(f"{kind.__name__} is no NoisyRequest. Register its handler with @handles.")
    return handles(kind)


def clipped_totals(request: NoisyRequest[Any], rows: PrivateRows) -> Arrays:
    """Return the exact total, in units, of each field that has a share. These must never leave without noise."""
    handler: Callable[..., Any] = handler_for(request.wire_name)[1]
    with np.errstate(all="ignore"):  # A value that is not finite counts as zero, and must not raise.
        by_field: Mapping[str, Contributions] = handler(request, rows)
    declared = sensitivities(request.answer)
    shapes = request.shapes(rows.schema)
    totals = {}
    for name in request.shares:
        contributions = by_field[name]
        if not isinstance(contributions, Contributions) or contributions.n_rows != rows.n_rows:
            raise TypeError(f"The handler of {request.wire_name} must give each row's contribution to {quoted(name)}.")
        totals[name] = contributions.total(declared[name], rows.row_weights).reshape(shapes[name])
    return totals
