"""What a method of your own is written with. docs/architecture.md shows one."""

from dsml_flower.methods.base import Fit, Method
from dsml_flower.models.predictors import Logistic
from dsml_flower.protocol.declarations import Discloses
from dsml_flower.protocol.messages import Reply, Request, Sums, SumsRequest
from dsml_flower.site.handlers import handles

__all__ = ["Discloses", "Fit", "Logistic", "Method", "Reply", "Request", "Sums", "SumsRequest", "handles"]
