"""The pooled regression, from summed gradients and Hessians."""

from dsml_flower.methods.entry import Entry, Setting

_SETTINGS = {
    "C": Setting(float, "X", "the same (no penalty)", varies=True),
    "site_intercepts": Setting(bool, "", "give each site its own baseline", varies=True),
    "reference": Setting(tuple[str, ...], "COL=V", "a reference level or class (default: the first)", varies=True),
    "se": Setting(
        str, "KIND", "model, robust or sampling errors (robust for poisson, sampling weights, a group)", varies=True
    ),
    "unadjusted": Setting(bool, "", "also give each term's crude estimate", varies=True),
    "firth": Setting(bool, "", "Firth's penalty, for separation and rare events", varies=True),
    "by_site": Setting(bool, "", "also give each site's own estimates", varies=True),
    "rounds": Setting(int, "N", "most gradient trips (99)", varies=True),
}
ENTRIES = {
    "newton": Entry("server.Regression", ("newton", "logistic", "intercept"), _SETTINGS, cases=("NewtonLogistic",))
}
