"""Flower's SecAgg+ mod, with its two silent failures made loud.

Flower's mod lets any message but a plain `train` pass unmasked, and clips large values without a word.
SecAgg+ multiplies a model by the site's `share` (its examples / `max_weight`), clips it at `clipping_range`, and rounds
it to one of `target_range` whole *levels*. The sum over `sample_num` sites is taken modulo `mod_range`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from flwr.app import ConfigRecord, Context, Error, Message, RecordDict

from dsml_flower.engines.grid import internals
from dsml_flower.flower_adapters import stock
from dsml_flower.flower_adapters.secagg_server import RECORD, layout_record
from dsml_flower.protocol import wire
from dsml_flower.support.log import site_log
from dsml_flower.support.text import listed

_MIN_LEVELS = 100  # a site's weight is rounded to whole levels, so this keeps it within 0.5%
_MIN_MODEL_LEVELS = 20  # for a typical value, which keeps the rounding within about 2% of it


class _Withheld(Exception):
    """The site sends this error in place of its model."""

    def __init__(self, cause: str | Error) -> None:
        self.error = cause if isinstance(cause, Error) else wire.encode_error(wire.ErrorCode.REFUSED, "", cause)


def secure_average_mod(message: Message, context: Context, call_next: Callable[[Message, Context], Message]) -> Message:
    """Mask a site's model with SecAgg+. Use this mod in place of `secaggplus_mod`, with a client of either API.

    No reply to any kind of `train` leaves unmasked, and a value that SecAgg+ would clip stops the run.
    """
    from flwr.client.mod import secaggplus_mod

    metadata = message.metadata
    message_type = metadata.message_type
    if message_type.partition(".")[0] != "train":
        return call_next(message, context)

    def train(message: Message, context: Context) -> Message:
        """Call the site's handler with the message as it was before SecAgg+, and check what is to be masked."""
        metadata.message_type = message_type
        masking = message.content.config_records.pop(RECORD, ConfigRecord())
        del message.content[internals.SECAGG_RECORD]
        shapes = internals.fit_instruction_shapes(message.content)
        reply = call_next(message, context)
        if reply.has_error():
            raise _Withheld(reply.error)
        reply.content = _as_fit_result(
            reply.content, internals.secagg_limits(context), bool(masking.get("weighted", True)), shapes
        )
        return reply

    try:
        if internals.SECAGG_RECORD not in message.content:
            raise _Withheld(
                "it sends its model only under SecAgg+. Use OneShotSGD(secagg=...). DSVM cannot run so: it needs each "
                "site's model, and masking reveals only their sum."
            )
        if internals.secagg_lacks_shares(message.content, context):
            raise _Withheld("SecAgg+ gave it more neighbours than shares. Give the workflow an odd num_shares.")
        metadata.message_type = "train"  # Flower's mod lets any other type pass unmasked
        outcome: Any = secaggplus_mod(message, context, train).content
    except _Withheld as withheld:
        outcome = withheld.error
        # Flower's own workflow does not show a site's reason.
        _, reason = wire.decode_error(outcome) or ("", outcome.reason)
        site_log.error("The site sent no model: %s", reason)
    finally:
        metadata.message_type = message_type
    return Message(outcome, reply_to=message)


def _as_fit_result(
    content: RecordDict, limits: internals.SecAggLimits, weighted: bool, sent_shapes: list[tuple[int, ...]]
) -> RecordDict:
    """Check a handler's reply, and return it in the legacy records, which are all that Flower's mod can mask."""
    if "fitres.parameters" in content:  # a legacy client
        parameters, n_examples = internals.read_fit_result(content)
        if sent_shapes and [array.shape for array in parameters] != sent_shapes:  # the masks would not cancel
            raise _Withheld("its parameters differ in shape from those that it was sent. Give all sites one model.")
        _require_unclipped({str(index): array for index, array in enumerate(parameters)}, n_examples, limits)
        return content
    try:
        trained = stock.read_trained(content)
        n_examples = int(stock.metric(trained.metrics, stock.EXAMPLES) if weighted else limits.max_weight)
    except ValueError as error:
        raise _Withheld(f"its reply cannot be averaged: {error}.") from None
    arrays = wire.from_record(trained.arrays)
    if any(array.dtype.kind not in "biuf" for array in arrays.values()):
        raise _Withheld("its model holds an array that is not of real numbers, which SecAgg+ cannot average.")
    values = [array.astype(np.float64).ravel() for array in arrays.values()]
    _require_unclipped(arrays, n_examples, limits)
    other_records = {key: record for key, record in content.items() if key not in content.array_records}
    return RecordDict(
        {**other_records, **internals.fit_result_records(values, n_examples), RECORD: layout_record(arrays)}
    )


def _require_unclipped(arrays: dict[str, np.ndarray], n_examples: int, limits: internals.SecAggLimits) -> None:
    """Refuse a model that SecAgg+ would spoil in silence.

    There are four ways, checked in this order: a value is clipped, the site's weight is rounded away, the model's
    typical value is rounded away, or the sum over sites overflows. The causes name no value, since the server must not
    learn one site's.
    """
    share = n_examples / limits.max_weight
    sizes = {name: share * np.abs(array.astype(np.float64)) for name, array in arrays.items()}
    # The comparison is negated so that NaN fails it too.
    clipped = [name for name, size in sizes.items() if not size.max(initial=0) <= limits.clipping_range]
    if clipped:
        cause = (
            f"SecAgg+ would clip {listed(clipped)} of its weighted model at {limits.clipping_range:g}, or it holds "
            "NaN. Raise the workflow's max_weight to the largest site's rows, or its clipping_range."
        )
        if any(arrays[name].dtype.kind in "iu" for name in clipped):
            cause += " A count, such as BatchNorm's, grows with every batch: allow for it, or leave it out."
        raise _Withheld(cause)
    if n_examples and share * limits.target_range < _MIN_LEVELS:
        raise _Withheld(
            "SecAgg+ would round its weight and its model away. Lower the workflow's max_weight to the largest site's "
            "rows, or raise its quantization_range."
        )
    float_sizes = [size.ravel() for name, size in sizes.items() if arrays[name].dtype.kind == "f"]
    magnitudes = np.concatenate([np.empty(0), *float_sizes])
    quantisation_step = 2 * limits.clipping_range / limits.target_range
    if magnitudes.any() and np.sqrt(np.mean(magnitudes**2)) < _MIN_MODEL_LEVELS * quantisation_step:
        raise _Withheld(
            "SecAgg+ would round its model away. Lower the workflow's clipping_range or max_weight, or raise its "
            "quantization_range."
        )
    # A site adds up to `target_range` levels for each value, and `share` times as many for its weight.
    largest_sum = max(share, 1) * limits.sample_num * limits.target_range
    if largest_sum >= min(limits.mod_range, 2**32):
        raise _Withheld(
            "the masked sum would overflow. Lower the workflow's quantization_range, or raise its max_weight."
        )
