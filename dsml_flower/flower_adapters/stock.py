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
    return RecordDict({"arrays": arrays, "config": ConfigRecord({**config, "server-round": server_round})})


def read_instruction(content: RecordDict) -> tuple[ArrayRecord, ConfigRecord]:
    return content.array_records["arrays"], content.config_records["config"]


def numbers_in(metrics: Mapping[str, Any]) -> MetricRecord:
    """Legacy metrics may also be text."""
    numbers = {name: value for name, value in metrics.items() if isinstance(value, Real)}
    return MetricRecord({name: int(v) if isinstance(v, Integral) else float(v) for name, v in numbers.items()})


def answer(metrics: Mapping[str, Any], arrays: ArrayRecord | None = None) -> RecordDict:
    content = RecordDict({"metrics": numbers_in(metrics)})
    if arrays is not None:
        content["arrays"] = arrays
    return content


def read_trained(content: RecordDict) -> Trained:
    records = list(content.array_records.values())
    if len(records) != 1 or not records[0]:
        raise ValueError(f"it must hold one ArrayRecord with the model, and holds {sum(map(bool, records))}")
    require_finite(from_record(records[0]))
    return Trained(records[0], read_metrics(content))


def read_metrics(content: RecordDict) -> MetricRecord:
    metrics = MetricRecord({key: value for record in content.metric_records.values() for key, value in record.items()})
    if EXAMPLES in metrics and metric(metrics, EXAMPLES) < 0:
        raise ValueError(f"{EXAMPLES!r} is negative")
    return metrics


def holds_scores(content: RecordDict) -> bool:
    """Not so if the client declined to evaluate, with no examples or with nothing but their count."""
    metrics = {key: value for record in content.metric_records.values() for key, value in record.items()}
    return metrics.pop(EXAMPLES, 1) != 0 and bool(metrics)


def number(metrics: MetricRecord, name: str, remedy: str = "") -> float:
    if name not in metrics:
        raise ValueError(f"it lacks the metric {quoted(name)}; it holds {listed(metrics, 20) or 'no metric'}{remedy}")
    if isinstance(value := metrics[name], list):
        raise ValueError(f"the metric {quoted(name)} is a list")
    return float(value)


def metric(metrics: MetricRecord, name: str, remedy: str = "") -> float:
    if not math.isfinite(value := number(metrics, name, remedy)):
        raise ValueError(f"the metric {quoted(name)} is NaN or infinite")
    return value


def mean_metrics(records: list[MetricRecord]) -> MetricRecord | None:
    """Each number or list that all sites sent, weighted by their examples as FedAvg weights it."""
    weights = [metric(record, EXAMPLES) if EXAMPLES in record else 1.0 for record in records]
    if not sum(weights):
        return None
    means = MetricRecord()
    for name in records[0].keys() - {EXAMPLES}:
        values: list[Any] = [record[name] for record in records if name in record]
        if len(values) == len(records) and len(set(map(np.shape, values))) == 1:
            means[name] = np.average(values, axis=0, weights=weights).tolist()
    return MetricRecord(dict(sorted(means.items())))
