"""From a reference such as `my_rule.py:MyRule`, or from the object itself, to a component class."""

import inspect
import sys
from typing import Any, ClassVar

from pydantic import create_model

from fedsweep.errors import unknown
from fedsweep.options import Component, OptionError
from fedsweep.plugins.functions import ADAPTERS, Function
from fedsweep.plugins.objects import Pickled, pickled
from fedsweep.plugins.sources import Sources, read_sources
from fedsweep.plugins.tracebacks import users_errors

Origin = Sources | Pickled
_CLASSES: dict[tuple[type[Component], str | None, str, str], type[Component]] = {}


class Plugged(Component):
    """Marks a user's component. It travels as its code and options, and its code is part of what it is."""

    plugged_as: ClassVar[type[Component]]
    origin: ClassVar[Origin]

    def describe(self, identity: bool = False) -> dict[str, Any]:
        where = {} if identity else {"plugin": self.origin.reference}
        return super().describe(identity) | {"source": self.origin.digest} | where

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (self.plugged_as, self.origin, self.given())


def _rebuild(kind: type[Component], origin: Origin, options: dict[str, Any]) -> Component:
    return _component_class(kind, origin).model_validate(options)


def plug_in(kind: type[Component], given: Any) -> type[Component]:
    with users_errors(f"cannot load {given if isinstance(given, str) else getattr(given, '__name__', given)}"):
        if isinstance(given, str):
            return _component_class(kind, read_sources(given))
        return _component_class(kind, pickled(given), given)


def _component_class(kind: type[Component], origin: Origin, target: Any = None) -> type[Component]:
    key = kind, origin.reference, origin.attribute, origin.digest
    target = target or _target(origin)  # also when the class is known, so that its imports find this version's files
    if key not in _CLASSES:
        if isinstance(target, type) and issubclass(target, Component):
            if not issubclass(target, kind):
                raise OptionError(
                    f"{origin.attribute} is not a {kind.kind}; make it a subclass of fedsweep.{kind.__name__}"
                )
            base = target
        elif callable(target) and kind.kind in ADAPTERS:
            base = _adapted(kind, target, origin.attribute)
        else:
            raise OptionError(
                f"{origin.attribute} is a {type(target).__name__}; name a subclass of fedsweep.{kind.__name__}"
            )
        made = _subclass(origin.attribute, (Plugged, base), __doc__=target.__doc__)
        made.name = (vars(base).get("name") if base is target else None) or origin.attribute
        made.plugged_as, made.origin = kind, origin
        _CLASSES[key] = made
    return _CLASSES[key]


def _subclass(name: str, bases: tuple[type[Component], ...], **fields: Any) -> Any:
    return create_model(name, __base__=bases, __module__=__name__, **fields)


def _target(origin: Origin) -> Any:
    try:
        return origin.load()
    except AttributeError as error:
        if not isinstance(origin, Sources) or error.obj is not sys.modules.get(origin.module) or error.obj is None:
            raise
        own = [name for name, value in vars(error.obj).items() if getattr(value, "__module__", "") == origin.module]
        raise OptionError(f"{origin.reference.rpartition(':')[0]}: {unknown('name', origin.attribute, own)}") from None


def _adapted(kind: type[Component], function: Any, name: str) -> type[Function]:
    """The first parameter takes the first offer whatever it is called, unless it has a default or another's name."""
    named = inspect.signature(function, eval_str=True).parameters.values()
    parameters = [p for p in named if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    adapter = max(ADAPTERS[kind.kind], key=lambda adapter: sum(p.name in adapter.offers for p in parameters))
    arguments = {p.name: p.name if p.name in adapter.offers else None for p in parameters}
    first = parameters[0] if parameters and adapter.offers and kind.kind != "model" else None
    if first and first.default is first.empty and not arguments[first.name] and adapter.offers[0] not in arguments:
        arguments[first.name] = adapter.offers[0]
    fields: dict[str, Any] = {}
    for p in (p for p in parameters if not arguments[p.name]):
        if p.name in adapter.options() or hasattr(adapter, p.name):
            raise OptionError(
                f"{name} has a parameter `{p.name}`, a name that fedsweep uses for a {kind.kind}; rename it"
            )
        fields[p.name] = _annotation(p), ... if p.default is p.empty else p.default
    made = _subclass(name, (adapter,), **fields)
    made.function, made.arguments, made.breaks = function, arguments, getattr(function, "breaks", ())
    return made


def _annotation(parameter: inspect.Parameter) -> Any:
    if parameter.annotation is not parameter.empty:
        return parameter.annotation
    plain = type(parameter.default)
    return int | float if plain is int else plain if plain in (float, bool, str) else Any
