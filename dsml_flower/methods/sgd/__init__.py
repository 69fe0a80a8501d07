"""Parallel SGD with one average."""

from dsml_flower.methods.entry import Entry, Setting

_SETTINGS = {
    "learning_rate": Setting(float, "X", "the step size (0.01)", varies=True),
    "epochs": Setting(int, "N", "passes over a site's rows (20)", varies=True),
    "l2": Setting(float, "X", "the L2 penalty of each row (0)", varies=True),
    "weighted": Setting(bool, "", "weight sites by rows (default), or not", varies=True),
    "merge": Setting(str, "HOW", "average (default) or curvature", varies=True),
    "rounds": Setting(int, "N", "averages (1)", varies=True),
}
ENTRIES = {"one-shot-sgd": Entry("server.OneShotSGD", ("sgd",), _SETTINGS, ("merge", "curvature"))}
