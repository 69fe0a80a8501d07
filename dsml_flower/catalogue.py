"""The strategies by name. One line here registers a strategy with the command line, the server and the sites."""

from typing import Literal, NamedTuple

Sent = Literal["rows", "hessian", "sums"]  # the most revealing thing that a site sends, as its policy sees it


class Entry(NamedTuple):
    class_name: str
    module: str  # in strategies/
    topic: str  # the module of its messages in protocol/, and of their handlers in clients/handlers/
    sends: Sent
    variant: tuple[str, Sent] | None = None  # an option that changes what is sent


STRATEGIES = {
    "dsvm": Entry("DSVM", "dsvm", "svm", "rows", ("--row-free", "sums")),
    "one-shot-sgd": Entry("OneShotSGD", "one_shot_sgd", "sgd", "sums", ("--merge curvature", "hessian")),
    "ensemble-svm": Entry("EnsembleSVM", "ensemble", "svm", "rows", ("--row-free", "sums")),
    "newton": Entry("NewtonLogistic", "newton", "newton", "hessian"),
    "landmark-svm": Entry("LandmarkSVM", "landmark", "landmark", "sums"),
    "cascade-svm": Entry("CascadeSVM", "cascade", "cascade", "rows"),
}
