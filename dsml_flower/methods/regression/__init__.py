"""The pooled regression, from summed gradients and Hessians."""

from dsml_flower.methods.entry import Entry, Setting

FAMILIES = ("binomial", "gaussian", "poisson", "cox")
_SETTINGS = {
    "C": Setting(float, "X", "the same (no penalty)"),
    "site_intercepts": Setting(bool, "", "give each site its own baseline"),
    "reference": Setting(tuple[str, ...], "COL=V", "a reference level or class (default: the first)"),
    "se": Setting(str, "KIND", "model, robust or sampling errors (robust for poisson, sampling weights, a group)"),
    "unadjusted": Setting(bool, "", "also give each term's crude estimate"),
    "firth": Setting(bool, "", "Firth's penalty, for separation and rare events"),
    "by_site": Setting(bool, "", "also give each site's own estimates"),
    "rounds": Setting(int, "N", "most gradient trips (99)"),
}
ENTRIES = {"newton": Entry("server.Regression", ("newton", "logistic"), _SETTINGS, cases=("NewtonLogistic",))}
