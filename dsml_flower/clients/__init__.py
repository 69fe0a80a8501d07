"""The site's side: handlers, the policy that binds them, the audit log, and the ClientApp."""

from typing import TYPE_CHECKING

from dsml_flower.support.lazy import lazy_exports

if TYPE_CHECKING:
    from dsml_flower.disclosure.policy import Policy
    from dsml_flower.engines.grid.client_app import client_app
    from dsml_flower.flower_adapters.add_handlers import add_handlers
    from dsml_flower.flower_adapters.secagg_site import secure_average_mod
    from dsml_flower.flower_adapters.torch_handlers import add_torch_handlers

__all__ = ["Policy", "add_handlers", "add_torch_handlers", "client_app", "secure_average_mod"]
__getattr__ = lazy_exports(
    __name__,
    {
        "Policy": "..disclosure.policy",
        "add_handlers": "..flower_adapters.add_handlers",
        "add_torch_handlers": "..flower_adapters.torch_handlers",
        "client_app": "..engines.grid.client_app",
        "secure_average_mod": "..flower_adapters.secagg_site",
    },
)
