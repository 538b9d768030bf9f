"""`plot`: one figure of any kind."""

from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure

from fedsweep.errors import InputError, unknown
from fedsweep_analysis.figures import bars, curves, heatmap, partition, rules
from fedsweep_analysis.figures.canvas import STYLE, Drawing
from fedsweep_analysis.figures.palette import Palette
from fedsweep_analysis.names import FIGURE_SUFFIXES
from fedsweep_analysis.options import PlotOptions
from fedsweep_analysis.results import Results

_KINDS = {
    "curves": curves.draw,
    "bars": bars.draw,
    "heatmap": heatmap.draw,
    "rule_shares": rules.draw_shares,
    "rule_timeline": rules.draw_timeline,
    "decisions": rules.draw_decisions,
    "labels": partition.draw,
}


def make_figure(everything: Results, options: PlotOptions) -> Drawing:
    palette = Palette(everything.values("method"))  # before any filter, so that none changes a colour
    with mpl.rc_context(STYLE):
        return _KINDS[options.kind](everything.select(options), options, palette)


def save(figure: Figure, path: Path) -> None:
    """With no date in it, so that the same results give the same file."""
    suffix = path.suffix.lower()
    if suffix not in FIGURE_SUFFIXES:
        raise InputError(f"{path}: {unknown('file type', suffix, FIGURE_SUFFIXES)}")
    undated = {".pdf": {"CreationDate": None}, ".svg": {"Date": None}}.get(suffix)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with mpl.rc_context(STYLE):
            figure.savefig(path, dpi=200, metadata=undated)
    except OSError as error:
        raise InputError(f"{path}: cannot write it: {error.strerror}") from None
