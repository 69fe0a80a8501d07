"""Warning of a row-free SVM that has too little to stand on.

A row-free SVM is a site's own, rewritten over cluster means in place of its support vectors.
"""

from dsml_flower.methods.svm.dsvm.messages import LocalSVM
from dsml_flower.support.notices import Notice
from dsml_flower.support.text import sites_named
from dsml_flower.trainers.pairwise import PairwiseMachine

_MIN_MEANS_PER_CLASS = 3


def has_few_means(model: LocalSVM) -> bool:
    """Return whether a row-free SVM rests on too few cluster means to be like the site's own."""
    machine = PairwiseMachine.from_arrays(model.arrays)
    n_classes = len(machine.classes)
    if n_classes < 2 or machine.kernel.name == "linear":
        return False
    return len(model.counts) < _MIN_MEANS_PER_CLASS * n_classes


def few_means_warning(sites: list[str]) -> Notice:
    return Notice.about(
        sites,
        f"There are too few cluster means at {sites_named(sites)}, so the row-free model may be as poor as chance. "
        "⟦strategy=landmark-svm⟧ sends no rows either, and needs no means.",
    )
