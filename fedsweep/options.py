"""Options, and components: the named, interchangeable parts of a trial, whose fields are their YAML keys."""

import importlib
import pkgutil
import re
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ModelWrapValidatorHandler,
    ValidationError,
    model_validator,
)

from fedsweep.errors import unknown


class OptionError(ValueError):
    """A bad value. `keys` are the dotted keys that could be changed to mend it, the likeliest first."""

    def __init__(self, message: str, *keys: str) -> None:
        super().__init__(message)
        self.keys = keys


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"expected a number, got {str(value).lower()}")
    return value


def _unless_off(value: object) -> object:
    return None if value is False or (isinstance(value, str) and value.lower() == "none") else value


Switchable = BeforeValidator(_unless_off)
"""For an option that may be None: `none` and `false` mean that too."""
Real = Annotated[float, BeforeValidator(_not_boolean)]
Whole = Annotated[int, BeforeValidator(_not_boolean)]
Positive = Annotated[Real, Field(gt=0)]
NonNegative = Annotated[Real, Field(ge=0)]
Share = Annotated[Real, Field(ge=0, le=1)]
Count = Annotated[Whole, Field(ge=0, lt=2**31)]
PositiveCount = Annotated[Whole, Field(gt=0, lt=2**31)]


class Options(BaseModel):
    """Frozen, typed options. An unknown key is an error that lists the known ones."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )

    @classmethod
    def options(cls) -> dict[str, str]:
        """From YAML key to attribute."""
        return _keys(cls)

    @classmethod
    def spelled_out(cls, value: Any) -> tuple[type[Self], Any]:
        """The class that a value from a sweep file stands for, and its options."""
        return cls, value

    @model_validator(mode="wrap")
    @classmethod
    def _dispatch_and_check_keys(cls, value: Any, handler: ModelWrapValidatorHandler[Self]) -> Self:
        if isinstance(value, cls) and (not isinstance(value, Component) or value.is_ready()):
            return value
        chosen, options = cls.spelled_out(value)
        if not issubclass(chosen, cls):
            raise OptionError(f"{chosen.__name__} is not a {cls.__name__}")
        if chosen is not cls:
            return chosen.model_validate(options)
        for key in options if isinstance(options, Mapping) else ():
            if key not in cls.options():
                raise OptionError(unknown("key", key, cls.options()), str(key))
        return handler(options)

    def replace(self, **changes: Any) -> Self:
        """A validated copy with some options changed."""
        return type(self).model_validate(self.given() | changes)

    def given(self) -> dict[str, Any]:
        """The options that were set rather than left to their defaults."""
        return {key: getattr(self, name) for key, name in self.options().items() if name in self.model_fields_set}

    def describe(self, identity: bool = False) -> dict[str, Any]:
        """Every option as plain data.

        For `identity`, options that are off by default and left so are omitted: adding one then changes no trial's id.
        """
        fields = type(self).__pydantic_fields__
        return {
            key: _plain(value, identity)
            for key, attribute in self.options().items()
            for value in [getattr(self, attribute)]
            if not (identity and not value and value == fields[attribute].default)
        }


@cache
def _keys(options: type[Options]) -> dict[str, str]:
    return {field.alias or attribute: attribute for attribute, field in options.model_fields.items()}


def _plain(value: Any, identity: bool) -> Any:
    if isinstance(value, Options):
        return value.describe(identity)
    return [_plain(item, identity) for item in value] if isinstance(value, tuple | list) else value


class Component(Options):
    """A class that sets `name` is found by it in any module of its kind's `packages`: adding one touches one file."""

    kind: ClassVar[str]
    packages: ClassVar[tuple[str, ...]]
    name: ClassVar[str] = ""

    label: Annotated[str, Field(min_length=1)] | None = None

    @classmethod
    def catalogue(cls) -> dict[str, type[Self]]:
        return _catalogue(cls)  # type: ignore[return-value]

    @classmethod
    def shorthand(cls, value: Any) -> dict[str, Any]:
        """The mapping that a bare value stands for."""
        return {"name": "none" if value is None else value}

    @classmethod
    def is_ready(cls) -> bool:
        """Whether fedsweep made this class. A user's own has to be plugged in first."""
        return cls.__module__.startswith("fedsweep.")

    @classmethod
    def spelled_out(cls, value: Any) -> tuple[type[Self], Any]:
        if "kind" not in vars(cls):  # a class that stands for itself, not for its whole kind
            return cls, value.given() if isinstance(value, Component) else value
        if isinstance(value, list):
            raise OptionError(
                f"expected one {cls.kind}, got the list {value}; to sweep over a list, put it under `grid`"
            )
        if isinstance(value, Component):
            value = {"name": type(value), **value.given()}
        options = dict(value) if isinstance(value, Mapping) else cls.shorthand(value)
        if "name" not in options:
            raise OptionError(f"this {cls.kind} has no `name`; the choices are: {', '.join(cls.catalogue())}")
        name = options.pop("name")
        if isinstance(name, type) and issubclass(name, Component) and name.is_ready():
            return name, options  # type: ignore[return-value]
        if callable(name) or is_reference(name):
            from fedsweep.plugins.load import plug_in

            return plug_in(cls, name), options  # type: ignore[return-value]
        if (chosen := cls.catalogue().get(canonical(name))) is None:
            raise OptionError(f"{unknown(cls.kind, name, cls.catalogue())}; or your own, as file.py:Name")
        return chosen, options

    def describe(self, identity: bool = False) -> dict[str, Any]:
        return {"name": self.name} | super().describe(identity)

    def title(self) -> tuple[str, Collection[str]]:
        """The start of its default label, and the options that this already shows."""
        return self.name, ()


def is_reference(name: object) -> bool:
    """Whether it names a plug-in, as `my_rule.py:MyRule` or `my_package.rules:MyRule`."""
    return isinstance(name, str) and bool(re.fullmatch(r"(.+\.py|[\w.]+):[A-Za-z_]\w*", name))


def canonical(name: object) -> str:
    """`Trimmed-Mean` and `trimmed mean` are both `trimmed_mean`."""
    return "_".join(str(name).lower().replace("-", " ").split())


@cache
def _catalogue(kind: type[Component]) -> dict[str, type[Component]]:
    found = {}
    for package in map(importlib.import_module, kind.packages):
        for entry in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            for value in vars(importlib.import_module(entry.name)).values():
                if isinstance(value, type) and issubclass(value, kind) and vars(value).get("name"):
                    found[value.name] = value
    return dict(sorted(found.items()))


def text(value: Any) -> str:
    """A value as it reads in a label. Values that differ read differently."""
    if isinstance(value, type) and issubclass(value, Component):
        return value.name or value.__name__
    if isinstance(value, Mapping):
        options = [f"{key}={text(item)}" for key, item in value.items() if key != "name"]
        return text(value.get("name", "")) + (f"({', '.join(options)})" if options else "")
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(text, value))}]"
    if isinstance(value, Options):
        return getattr(value, "label", None) or text({"name": getattr(value, "name", "")} | value.given())
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def without(options: Mapping[str, Any], hidden: Collection[str]) -> dict[str, Any]:
    """`options` less the dotted keys in `hidden`."""
    kept = {key: value for key, value in options.items() if key not in hidden}
    for key, value in kept.items():
        if below := {route.removeprefix(f"{key}.") for route in hidden if route.startswith(f"{key}.")}:
            value = {"name": getattr(value, "name", "")} | value.given() if isinstance(value, Options) else value
            kept[key] = without(value, below) if isinstance(value, Mapping) else value
    return kept


def labels(siblings: Sequence[Component], hidden: Collection[str] = ()) -> list[str]:
    """Each one's `label`, or else its name with the options that tell it from others of that name, except `hidden`."""
    values: dict[tuple[str, str], set[str]] = {}
    for sibling in siblings:
        for key, value in without(sibling.describe(), hidden).items():
            values.setdefault((sibling.title()[0], key), set()).add(text(value))

    def label(sibling: Component) -> str:
        title, shown = sibling.title()
        given = without(sibling.given(), {"label", *shown, *hidden})
        telling = {key: value for key, value in given.items() if len(values[title, key]) > 1 and text(value)}
        return sibling.label or text({"name": title} | telling)

    return [label(sibling) for sibling in siblings]


def explain(error: ValidationError | OptionError) -> tuple[list[str], str]:
    """The dotted keys that could be at fault, and what is wrong."""
    if isinstance(error, OptionError):
        return list(error.keys) or [""], str(error)
    first = error.errors()[0]
    route = [step for step in first["loc"] if isinstance(step, str) and step.replace(".", "_").isidentifier()]
    cause = first.get("ctx", {}).get("error")
    if isinstance(cause, OptionError):
        return [".".join([*route, *filter(None, [key])]) for key in cause.keys or [""]], str(cause)
    value, message = first["input"], str(cause or first["msg"]).replace("Input should", "it should")
    if first["type"] == "missing":
        return [".".join(route)], f"a value for `{route[-1]}` is missing; add it"
    if first["type"] == "tuple_type":
        message = "it should be a list, in [brackets]"
    elif isinstance(value, list):
        message += "; to sweep over a list, put it under `grid`"
    elif isinstance(value, str) and "," in value:
        message += "; write a list in [brackets], and a decimal point as `.`"
    return [".".join(route)], message if cause else f"{text(value)!r} is not valid: {message}"
