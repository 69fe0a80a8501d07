"""One kernel SVM over all sites' rows, with cluster means for its basis and summed gradients for its training."""

from dsml_flower.methods.entry import KERNEL_SETTINGS, Entry, Setting

_SETTINGS = KERNEL_SETTINGS | {
    "landmarks": Setting(int, "N", "cluster means in all (2000)", varies=True),
    "rounds": Setting(int, "N", "most gradient trips (7)", varies=True),
}
ENTRIES = {"landmark-svm": Entry("server.LandmarkSVM", ("landmark",), _SETTINGS)}
