"""Warning of a row-free SVM that has too little to stand on."""

from dsml_flower.methods.svm.dsvm.messages import LocalSVM
from dsml_flower.support.text import sites_named
from dsml_flower.trainers.pairwise import PairwiseMachine

_FEWEST_MEANS_OF_A_CLASS = 3


def has_few_means(model: LocalSVM) -> bool:
    """Whether a row-free SVM rests on too few cluster means to be like the site's own."""
    machine = PairwiseMachine.from_arrays(model.arrays)
    classes = len(machine.classes)
    return classes > 1 and machine.kernel.name != "linear" and len(model.counts) < _FEWEST_MEANS_OF_A_CLASS * classes


def few_means(sites: list[str]) -> str:
    return (
        f"There are too few cluster means at {sites_named(sites)}, so the row-free model may be as poor as chance. "
        "⟦strategy=landmark-svm⟧ sends no rows either, and needs no means."
    )
