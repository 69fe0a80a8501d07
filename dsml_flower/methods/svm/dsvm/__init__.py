"""DSVM, and its paper's baseline, the ensemble. Both start from each site's own SVM."""

from dsml_flower.methods.entry import KERNEL_SETTINGS, Entry, Setting

_SHARED = KERNEL_SETTINGS | {"row_free": Setting(bool, "", "send cluster means, not rows", varies=True)}
_SAMPLING = {"score_sites": Setting(int, "N", "score each model at a sample of N sites", varies=True)}
ENTRIES = {
    "dsvm": Entry("server.DSVM", ("svm",), _SHARED | _SAMPLING, ("row_free", True)),
    "ensemble-svm": Entry("ensemble_server.EnsembleSVM", ("svm",), _SHARED, ("row_free", True)),
}
