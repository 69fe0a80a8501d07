"""What a method or a family of your own is written with. docs/reference.md describes both."""

from dsml_flower.families import Family, FitTotals, OutcomeBound, register_family, unregister_family
from dsml_flower.families.likelihoods.base import Likelihood, SiteRows
from dsml_flower.families.links import IdentityLink, Link, LogLink
from dsml_flower.methods.base import Fit, Method
from dsml_flower.models.predictors import Logistic
from dsml_flower.protocol.declarations import Discloses
from dsml_flower.protocol.messages import Reply, Request, Sums, SumsRequest
from dsml_flower.site.handlers import handles

__all__ = [
    "Discloses",
    "Family",
    "Fit",
    "FitTotals",
    "IdentityLink",
    "Likelihood",
    "Link",
    "LogLink",
    "Logistic",
    "Method",
    "OutcomeBound",
    "Reply",
    "Request",
    "SiteRows",
    "Sums",
    "SumsRequest",
    "handles",
    "register_family",
    "unregister_family",
]
