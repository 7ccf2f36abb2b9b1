"""The logger behind a hook's `log`. Airflow's own would change the logger class and output of the whole process."""

import logging
from typing import Any

import structlog


class _HookLogger(structlog.make_filtering_bound_logger(0)):  # type: ignore[misc]
    """A structlog logger with the `logging` methods that Airflow adds, such as `isEnabledFor`."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(logging.getLogger(getattr(self._logger, "name", None)), name)


def get_logger(name: str) -> Any:
    return structlog.wrap_logger(None, wrapper_class=_HookLogger, logger_factory_args=[name])
