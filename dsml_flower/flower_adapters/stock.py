"""Plain `train` and `evaluate`, as Flower's own strategies speak them to clients that have never heard of us."""

import math
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, MetricRecord, RecordDict

from dsml_flower.protocol.wire import from_record
from dsml_flower.support.serialisation.arrays import require_finite
from dsml_flower.support.text import listed, quoted

EXAMPLES = "num-examples"


class Trained(NamedTuple):
    arrays: ArrayRecord
    metrics: MetricRecord


def instruction(arrays: ArrayRecord, config: Mapping[str, Any], server_round: int) -> RecordDict:
    """Return the content of a `train` or `evaluate` message."""
    return RecordDict({"arrays": arrays, "config": ConfigRecord({**config, "server-round": server_round})})


def read_instruction(content: RecordDict) -> tuple[ArrayRecord, ConfigRecord]:
    return content.array_records["arrays"], content.config_records["config"]


def numbers_in(metrics: Mapping[str, Any]) -> MetricRecord:
    """Return the metrics that are numbers. Legacy metrics may also be text."""
    numbers = MetricRecord()
    for name, value in metrics.items():
        if isinstance(value, Integral):
            numbers[name] = int(value)
        elif isinstance(value, Real):
            numbers[name] = float(value)
    return numbers


def answer(metrics: Mapping[str, Any], arrays: ArrayRecord | None = None) -> RecordDict:
    """Return the content of a client's reply."""
    content = RecordDict({"metrics": numbers_in(metrics)})
    if arrays is not None:
        content["arrays"] = arrays
    return content


def read_trained(content: RecordDict) -> Trained:
    """Return the model and the metrics in a reply to `train`, or raise a ValueError that says what is wrong."""
    records = list(content.array_records.values())
    if len(records) != 1 or not records[0]:
        raise ValueError(f"it must hold one ArrayRecord with the model, and holds {sum(map(bool, records))}")
    require_finite(from_record(records[0]))
    return Trained(records[0], read_metrics(content))


def read_metrics(content: RecordDict) -> MetricRecord:
    metrics = MetricRecord(_all_metrics(content))
    if EXAMPLES in metrics and metric(metrics, EXAMPLES) < 0:
        raise ValueError(f"{EXAMPLES!r} is negative")
    return metrics


def holds_scores(content: RecordDict) -> bool:
    """Return whether the client evaluated the model. It declines with no examples, or with nothing but their count."""
    metrics = _all_metrics(content)
    n_examples = metrics.pop(EXAMPLES, None)
    return n_examples != 0 and bool(metrics)


def _all_metrics(content: RecordDict) -> dict[str, Any]:
    metrics: dict[str, Any] = {}
    for record in content.metric_records.values():
        metrics.update(record)
    return metrics


def number(metrics: MetricRecord, name: str, remedy: str = "") -> float:
    """Return a metric that is one number, though perhaps NaN or infinite. `remedy` ends the error if it is missing."""
    if name not in metrics:
        raise ValueError(f"it lacks the metric {quoted(name)}; it holds {listed(metrics, 20) or 'no metric'}{remedy}")
    value = metrics[name]
    if isinstance(value, list):
        raise ValueError(f"the metric {quoted(name)} is a list")
    return float(value)


def metric(metrics: MetricRecord, name: str, remedy: str = "") -> float:
    """Return a metric that is one finite number."""
    value = number(metrics, name, remedy)
    if not math.isfinite(value):
        raise ValueError(f"the metric {quoted(name)} is NaN or infinite")
    return value


def mean_metrics(records: list[MetricRecord]) -> MetricRecord | None:
    """Return the mean of each number or list that all sites sent, weighted by their examples as in FedAvg."""
    weights = [metric(record, EXAMPLES) if EXAMPLES in record else 1.0 for record in records]
    if not sum(weights):
        return None
    means = MetricRecord()
    for name in records[0].keys() - {EXAMPLES}:
        values: list[Any] = [record[name] for record in records if name in record]
        if len(values) == len(records) and len(set(map(np.shape, values))) == 1:
            means[name] = np.average(values, axis=0, weights=weights).tolist()
    return MetricRecord(dict(sorted(means.items())))
