"""What to write in place of a keyword that a strategy does not take, above all one of FedAvg's."""

from collections.abc import Collection, Iterable

from dsml_flower.support.errors import InputError
from dsml_flower.support.text import nearest

_FEDAVG = {
    "fraction_train fraction_fit": "every site takes part in each round. Leave it out.",
    "fraction_evaluate": "every site evaluates. Leave it out; DSVM(score_sites=N) has N sites score each model.",
    "min_available_nodes min_available_clients": "expected_sites=N waits for N sites.",
    "min_train_nodes min_evaluate_nodes min_fit_clients min_evaluate_clients accept_failures": (
        "expected_sites=N waits for N sites, and min_sites=N goes on without a failed site while N remain."
    ),
    "weighted_by_key": "sites are weighted by the metric 'num-examples', or equally by OneShotSGD(weighted=False).",
    "arrayrecord_key configrecord_key": "clients get the records 'arrays' and 'config'. Have them read those.",
    "train_metrics_aggr_fn evaluate_metrics_aggr_fn fit_metrics_aggregation_fn evaluate_metrics_aggregation_fn": (
        "the result holds each metric's mean, weighted by 'num-examples'. Leave it out."
    ),
    "initial_parameters on_fit_config_fn on_evaluate_config_fn": "it goes to as_legacy(strategy, ...).",
    "evaluate_fn": "it goes to start(), or to as_legacy(strategy, ...).",
    "inplace": "it would change no result. Leave it out.",
}
_REMEDIES = {name: remedy for names, remedy in _FEDAVG.items() for name in names.split()}
_OF_THE_STUDY = (
    "formula",
    "where",
    "required",
    "may_lack",
    "exposure",
    "time",
    "entry",
    "competing",
    "baseline",
    "effect",
    "times",
    "weights",
    "propensity",
    "estimand",
    "impute",
    "auxiliary",
    "group",
)
_OF_START = ("initial_arrays", "num_rounds", "timeout", "train_config", "evaluate_config")


class UnknownKeyword(InputError, TypeError):
    """An unknown keyword. It is also a TypeError, as in any other call."""


def require_known(taker: str, given: Iterable[str], known: Collection[str]) -> None:
    """Refuse any keyword that `taker` does not take, and say what to write in its place."""
    unknown = [name for name in given if name not in known]
    if unknown:
        raise UnknownKeyword("\n".join(f"{taker} does not take {name}{_remedy(name, known)}" for name in unknown))


def _remedy(name: str, known: Collection[str]) -> str:
    if name in _REMEDIES:
        return f", which is FedAvg's. Here {_REMEDIES[name]}"
    if name in _OF_THE_STUDY:
        return ". It belongs to simulate() or run_study()."
    if name in _OF_START:
        return ". It belongs to start()."
    return f".{nearest(name, known)} It takes {', '.join(known)}."
