"""The SVM of the sites' pooled support vectors."""

from dsml_flower.methods.entry import KERNEL_SETTINGS, Entry, Setting

_SETTINGS = KERNEL_SETTINGS | {"rounds": Setting(int, "N", "most trips that collect rows (3)", varies=True)}
ENTRIES = {"cascade-svm": Entry("server.CascadeSVM", ("cascade",), _SETTINGS)}
