import importlib
import pkgutil

from dagwire.authoring import config, kinds, options
from dagwire.authoring.kinds.base import Kind

_MODULES = [importlib.import_module(info.name) for info in pkgutil.iter_modules(kinds.__path__, f"{kinds.__name__}.")]
KINDS = {name: value for module in _MODULES for name, value in vars(module).items() if isinstance(value, Kind)}
# Rows of the authoring TypedDict, the resolved config class, and the options that are passed as arguments.
OPTION_SETS = [
    (options.DagOptions, config.DagConfig, ()),
    (options.GroupOptions, config.GroupConfig, ()),
    (options.HandlerOptions, config.HandlerConfig, ()),
    *((kind.get_options_type(), kind.config_type, kind.argument_names) for kind in KINDS.values()),
]
