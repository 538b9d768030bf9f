"""The options of `table`, `compare` and `plot`: the same on the command line, in Python and in a `report:` entry."""

import re
from collections.abc import Collection, Mapping
from typing import Annotated, Any, Self, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from fedsweep.errors import InputError, unknown
from fedsweep_analysis.names import CURVES, KINDS, METRICS, SPREADS, TESTS


def _texts(value: Any) -> tuple[str, ...]:
    values = value if isinstance(value, list | tuple | range) else [value]
    if any(item is None or isinstance(item, Mapping | list) for item in values):
        raise ValueError(f"expected a label or a list of labels, not {value!r}")
    return tuple(str(item) for item in values)


def _names(value: Any) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name.strip() for text in _texts(value) for name in text.split(",") if name.strip()))


def _one_of(kind: str, choices: Collection[str]) -> AfterValidator:
    def check(value: str) -> str:
        if value not in choices:
            raise ValueError(unknown(kind, value, choices))
        return value

    return AfterValidator(check)


def _in_percent(value: float) -> float:
    if not 1 < value <= 100:
        raise ValueError(f"expected an accuracy in percent, above 1 and up to 100, not {value:g}")
    return value


Names = Annotated[tuple[str, ...], BeforeValidator(_names)]
Labels = Annotated[tuple[str, ...], BeforeValidator(_texts), Field(min_length=1)]  # a label may hold a comma
Metrics = Annotated[
    tuple[Annotated[str, _one_of("metric", METRICS)], ...], BeforeValidator(_names), Field(min_length=1)
]
Spread = Annotated[str, _one_of("spread", SPREADS)]


class Options(BaseModel):
    """Which trials to take, and how to score them."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True, defer_build=True)

    where: dict[str, Labels] = {}
    ignore: Names = ()
    round: Annotated[int, Field(ge=1)] | None = None
    last: Annotated[int, Field(ge=1)] = 10
    target: Annotated[float, AfterValidator(_in_percent)] | None = None
    baseline: str | None = None
    confidence: Annotated[float, Field(gt=0, lt=1)] = 0.95
    caption: str | None = None

    def require(self, metrics: Collection[str]) -> None:
        for name in metrics:
            needs = METRICS[name].needs
            if needs and getattr(self, needs) is None:
                raise ValueError(f"the metric {name} needs the option `{needs}`")

    def title(self, metric: str) -> str:
        return METRICS[metric].title.format(last=self.last, target=self.target, baseline=self.baseline)


class SheetOptions(Options):
    metric: Metrics = ("final_accuracy",)
    test: Annotated[str, _one_of("test", TESTS)] = "paired"
    digits: Annotated[int, Field(ge=0, le=15)] | None = None

    @model_validator(mode="after")
    def _has_what_its_metrics_need(self) -> Self:
        self.require(self.metric)
        return self

    def style(self, metric: str) -> str:
        return METRICS[metric].style if self.digits is None else f".{self.digits}f"


class TableOptions(SheetOptions):
    rows: Names = ()
    cols: Names = ()
    worst: Names = ()
    sort: bool = False
    spread: Spread = "std"

    @model_validator(mode="after")
    def _has_a_worst(self) -> Self:
        for name in self.metric:
            if self.worst and METRICS[name].better is None:
                raise ValueError(f"{name} has no worst case, since neither more nor less of it is better")
        return self


class CompareOptions(SheetOptions):
    method: Labels | None = None
    against: Labels | None = None
    axis: str = "method"

    @model_validator(mode="after")
    def _names_a_method(self) -> Self:
        if not (self.method or self.against):
            raise ValueError("say what to compare, with the option `method`, `against` or both")
        return self


class PlotOptions(Options):
    kind: Annotated[str, _one_of("kind", KINDS)] = "curves"
    metric: str | None = None
    by: Names = ()
    panels: Names = ()
    rows: Names = ()
    cols: Names = ()
    spread: Spread = "std"
    width: Annotated[float, Field(ge=2, le=30)] | None = None

    @model_validator(mode="after")
    def _suits_its_kind(self) -> Self:
        unread = self.model_fields_set & {name for names in KINDS.values() for name in names} - set(KINDS[self.kind])
        if unread:
            raise ValueError(f"a figure of kind {self.kind} does not read the option `{min(unread)}`")
        choices = CURVES if self.kind == "curves" else METRICS
        if self.metric is not None and self.metric not in choices:
            raise ValueError(unknown("metric", self.metric, choices))
        if self.metric is not None and self.kind != "curves":
            self.require([self.metric])
        return self


O = TypeVar("O", bound=Options)  # noqa: E741
COMMANDS: dict[str, type[Options]] = {"table": TableOptions, "compare": CompareOptions, "plot": PlotOptions}


def parse(kind: type[O], given: Mapping[str, Any], *place: str) -> O:
    """Validate options, of which None means "not given". A message starts with `place` and the option's name."""
    for name in given:
        if name not in kind.model_fields:
            raise InputError(f"{'.'.join([*place, str(name)])}: {unknown('option', name, kind.model_fields)}")
    try:
        return kind.model_validate({name: value for name, value in given.items() if value is not None})
    except ValidationError as errors:
        error = errors.errors()[0]
        key = ".".join([*place, *(part for part in error["loc"] if isinstance(part, str))])
        problem = (
            error["ctx"]["error"] if error["type"] == "value_error" else f"{error['msg']} (got {error['input']!r})"
        )
        raise InputError(f"{key}: {problem}" if key else str(problem)) from None


def parse_report(section: Any) -> dict[str, Options]:
    if not isinstance(section, Mapping):
        raise InputError(f"report: expected a mapping of names to entries, not {section!r}")
    entries: dict[str, Options] = {}
    for key, entry in section.items():
        name = str(key)
        if not re.fullmatch(r"[A-Za-z0-9][\w-]*", name, re.ASCII) or name.lower() in map(str.lower, entries):
            raise InputError(f"report.{name}: this names files, so use a name of its own of letters, digits, _ and -")
        if not isinstance(entry, Mapping) or len(entry) != 1:
            raise InputError(f"report.{name}: expected one of {', '.join(COMMANDS)}, as in {{table: {{rows: method}}}}")
        [(command, given)] = entry.items()
        if command not in COMMANDS:
            raise InputError(f"report.{name}.{command}: {unknown('command', command, COMMANDS)}")
        if not isinstance(given, Mapping | None):
            raise InputError(f"report.{name}.{command}: expected a mapping of options, not {given!r}")
        entries[name] = parse(COMMANDS[command], given or {}, "report", name, command)
    return entries


def check_report(section: Mapping[str, Any]) -> None:
    """Validate a sweep file's `report:` section without any results. An InputError starts with the dotted key."""
    parse_report(section)
