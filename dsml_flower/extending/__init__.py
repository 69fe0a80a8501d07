"""What a method, a predictor, a section, a family or a rule of your own is written with."""

from dsml_flower.disclosure.added_rules import SiteRule, add_rule
from dsml_flower.disclosure.privacy.contributions import InCells, Products, Vectors
from dsml_flower.families import Family, FitTotals, OutcomeBound, register_family, unregister_family
from dsml_flower.families.likelihoods.base import Likelihood, SiteRows
from dsml_flower.families.links import IdentityLink, Link, LogLink
from dsml_flower.methods.base import Fit, Method
from dsml_flower.methods.needs import Needs
from dsml_flower.methods.wrapper import Wrapper
from dsml_flower.models.export.forms import OnnxForm, SklearnForm
from dsml_flower.models.linear import Linear, Logistic
from dsml_flower.models.predictors import Predictor, register_predictor
from dsml_flower.models.register import unregister_predictor
from dsml_flower.protocol.declarations import Discloses
from dsml_flower.protocol.messages import Reply, Request, Sums, SumsRequest
from dsml_flower.protocol.noisy_messages import NoisyRequest, NoisySums, Sensitivity
from dsml_flower.report.blocks import Chart, Heading, Paragraph, Table
from dsml_flower.report.section import Section
from dsml_flower.site.handlers import handles
from dsml_flower.site.private.handlers import handles_privately
from dsml_flower.support.declared_settings import setting
from dsml_flower.support.notices import Notice
from dsml_flower.support.serialisation.arrays import checked

__all__ = [
    "Chart",
    "Discloses",
    "Family",
    "Fit",
    "FitTotals",
    "Heading",
    "IdentityLink",
    "InCells",
    "Likelihood",
    "Linear",
    "Link",
    "LogLink",
    "Logistic",
    "Method",
    "Needs",
    "NoisyRequest",
    "NoisySums",
    "Notice",
    "OnnxForm",
    "OutcomeBound",
    "Paragraph",
    "Predictor",
    "Products",
    "Reply",
    "Request",
    "Section",
    "Sensitivity",
    "SiteRows",
    "SiteRule",
    "SklearnForm",
    "Sums",
    "SumsRequest",
    "Table",
    "Vectors",
    "Wrapper",
    "add_rule",
    "checked",
    "handles",
    "handles_privately",
    "register_family",
    "register_predictor",
    "setting",
    "unregister_family",
    "unregister_predictor",
]
