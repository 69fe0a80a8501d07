"""The site's side: handlers, the policy that binds them, the audit log, and the ClientApp."""

from typing import TYPE_CHECKING

from dsml_flower.lazy import lazy_exports

if TYPE_CHECKING:
    from .app import add_handlers, client_app
    from .masking import secure_average_mod
    from .networks import add_torch_handlers
    from .policy import Policy

__all__ = ["Policy", "add_handlers", "add_torch_handlers", "client_app", "secure_average_mod"]
__getattr__ = lazy_exports(
    __name__,
    {
        "Policy": ".policy",
        "add_handlers": ".app",
        "add_torch_handlers": ".networks",
        "client_app": ".app",
        "secure_average_mod": ".masking",
    },
)
