"""What a method, a predictor, a family or a rule of your own is written with."""

from dsml_flower.disclosure.added_rules import SiteRule, add_rule
from dsml_flower.families import Family, FitTotals, OutcomeBound, register_family, unregister_family
from dsml_flower.families.likelihoods.base import Likelihood, SiteRows
from dsml_flower.families.links import IdentityLink, Link, LogLink
from dsml_flower.methods.base import Fit, Method
from dsml_flower.methods.needs import Needs
from dsml_flower.methods.wrapper import Wrapper
from dsml_flower.models.predictors import Logistic
from dsml_flower.protocol.declarations import Discloses
from dsml_flower.protocol.messages import Reply, Request, Sums, SumsRequest
from dsml_flower.site.handlers import handles
from dsml_flower.support.declared_settings import setting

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
    "Needs",
    "OutcomeBound",
    "Reply",
    "Request",
    "SiteRows",
    "SiteRule",
    "Sums",
    "SumsRequest",
    "Wrapper",
    "add_rule",
    "handles",
    "register_family",
    "setting",
    "unregister_family",
]
