"""`report`: every table and figure in every format, one HTML page, and a LaTeX document that includes them."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from fedsweep.errors import InputError
from fedsweep_analysis import escaping
from fedsweep_analysis.comparisons import make_comparison
from fedsweep_analysis.entries import default_section
from fedsweep_analysis.figures import make_figure, save
from fedsweep_analysis.figures.canvas import Drawing
from fedsweep_analysis.formats import render, tabular
from fedsweep_analysis.labels import describe
from fedsweep_analysis.names import FIGURE_SUFFIXES, FORMATS
from fedsweep_analysis.options import CompareOptions, Options, PlotOptions, TableOptions, parse_report
from fedsweep_analysis.results import NothingToShow, Results, note
from fedsweep_analysis.sheet import Sheet
from fedsweep_analysis.tables import make_table


@dataclass(frozen=True)
class Report:
    """The page's path, and by entry name what `table`, `compare` and `plot` would return."""

    page: Path
    tables: dict[str, pd.DataFrame]
    figures: dict[str, Figure]


def _make(results: Results, options: Options) -> Sheet | Drawing | InputError:
    try:
        if isinstance(options, TableOptions):
            return make_table(results, options)
        if isinstance(options, CompareOptions):
            return make_comparison(results, options)
        assert isinstance(options, PlotOptions)
        return make_figure(results, options)
    except InputError as error:
        return error


def write_report(results: Results, section: Mapping[str, Any], out: Path) -> Report:
    """An entry that fails does not stop the others. If it was declared, and waiting can't mend it, that is an error."""
    made = {
        name: _make(results, options) for name, options in parse_report(section or default_section(results)).items()
    }
    sheets = {name: item for name, item in made.items() if isinstance(item, Sheet)}
    drawings = {name: item for name, item in made.items() if isinstance(item, Drawing)}
    try:
        for name, item in made.items():
            _write_entry(name, item, out)
        _write_documents(results, made, sheets, drawings, out)
    except OSError as error:
        raise InputError(f"{out}: cannot write the report: {error.strerror}") from None

    page, faults = out / "index.html", []
    for name, item in made.items():
        if isinstance(item, InputError) and section and not isinstance(item, NothingToShow):
            faults.append(f"report.{name}: {item}")
        elif isinstance(item, InputError):
            note(f"Left out {name}: {item}")
    if faults:
        raise InputError("\n".join([*faults, f"The other entries are in {page}"]))
    if results.shortfall():
        note(results.shortfall())
    tables = {name: sheet.frame for name, sheet in sheets.items()}
    return Report(page, tables, {name: drawing.figure for name, drawing in drawings.items()})


def _write_entry(name: str, item: Sheet | Drawing | InputError, out: Path) -> None:
    """An earlier report's files of this name go, so that stale numbers can't pass for new ones."""
    for format, suffix in FORMATS.items():
        path = out / "tables" / f"{name}{suffix}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        if isinstance(item, Sheet):
            path.write_text(render(item, format), "utf-8")
    for suffix in FIGURE_SUFFIXES:
        path = out / "figures" / f"{name}{suffix}"
        path.unlink(missing_ok=True)
        if isinstance(item, Drawing):
            save(item.figure, path)
            item.figure.set_layout_engine("none")  # laid out once, so that all formats agree


def _write_documents(
    results: Results, made: Mapping[str, object], sheets: dict[str, Sheet], drawings: dict[str, Drawing], out: Path
) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("fedsweep_analysis"),
        autoescape=jinja2.select_autoescape(["html"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"latex": escaping.latex, "tabular": tabular}
    unsettled = results.keep(results.trials["status"].isin(["diverged", "failed"]))
    context = {
        "title": results.name,
        "summary": results.shortfall() or f"All {len(results.trials)} trials are done.",
        "entries": made,
        "sheets": sheets,
        "drawings": drawings,
        "images": {
            name: base64.b64encode((out / "figures" / f"{name}.svg").read_bytes()).decode() for name in drawings
        },
        "unsettled": list(zip(unsettled.trials["status"], describe(unsettled.labels), strict=True)),
    }
    for template in ("index.html", "report.tex"):
        (out / template).write_text(environment.get_template(template).render(context), "utf-8")
