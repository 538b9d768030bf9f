"""Fast, reproducible federated-learning sweeps.

Names are imported when first used, so that importing fedsweep loads neither torch nor Ray.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fedsweep.errors import InputError, StorageError

if TYPE_CHECKING:
    from fedsweep.launcher.verbs import launch, plan
    from fedsweep.results.reader import Results, status
    from fedsweep.rules.apply import aggregate
    from fedsweep_analysis import compare, plot, report, table

_HOMES = {
    "fedsweep.launcher.verbs": ("launch", "plan"),
    "fedsweep.results.reader": ("Results", "status"),
    "fedsweep.rules.apply": ("aggregate",),
    "fedsweep_analysis": ("compare", "plot", "report", "table"),
}

__all__ = [
    "InputError",
    "Results",
    "StorageError",
    "aggregate",
    "compare",
    "launch",
    "plan",
    "plot",
    "report",
    "status",
    "table",
]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(module), name)
    raise AttributeError(f"module 'fedsweep' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
