"""What `fedsweep list` prints."""

import inspect
import textwrap
from collections.abc import Iterator

from fedsweep.errors import InputError, unknown
from fedsweep.options import Component, Options, canonical, text
from fedsweep.sweep.resolve import nested_options
from fedsweep.sweep.shipped import shipped
from fedsweep.sweep.spec import Spec


def defaults(owner: type[Options], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, attribute in owner.options().items():
        field = owner.model_fields[attribute]
        if isinstance(field.default, Options) and not isinstance(field.default, Component):
            yield from defaults(type(field.default), f"{prefix}{key}.")
        elif key != "label":
            unset = field.default is None or field.default_factory is not None
            yield prefix + key, "(required)" if field.is_required() else "(unset)" if unset else text(field.default)


def kinds() -> dict[str, type[Component]]:
    found = {key: nested_options(Spec, key) for key in Spec.options()}
    return {key: kind for key, kind in found.items() if kind and issubclass(kind, Component)}


def catalogue(only: str | None = None) -> str:
    wanted = canonical(only) if only else None
    sections = []
    for key, kind in kinds().items():
        entries = [_entry(c) for name, c in kind.catalogue().items() if wanted in (None, key, f"{key}s", name)]
        sections += ["\n".join([key, *entries])] if entries else []
    if wanted in (None, "sweep", "sweeps"):
        sections.append("\n  ".join(["sweep", *shipped()]))
    if not sections:
        names = [name for kind in kinds().values() for name in kind.catalogue()]
        raise InputError(unknown("kind or name", only, [*kinds(), "sweep", *names]))
    return "\n\n".join(sections)


def _entry(component: type[Component]) -> str:
    summary = " ".join((inspect.getdoc(component) or "").split("\n\n")[0].split())
    options = [f"{key}={value}".replace(" ", "\0") for key, value in defaults(component)]
    if (default_lambda := getattr(component, "default_lambda", None)) is not None:
        options.append(f"reads\0lambda\0({text(default_lambda)})")
    lines = [line for part in (summary, "  ".join(options)) for line in textwrap.wrap(part, 96, break_on_hyphens=False)]
    return f"  {component.name:<18}" + f"\n{'':20}".join(lines).replace("\0", " ")
