"""`table`: metrics by any axes, with the best in bold and significance marks."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fedsweep.errors import InputError
from fedsweep_analysis.contrasts import run_tests
from fedsweep_analysis.labels import describe, owner
from fedsweep_analysis.layout import Layout, arrange, baseline_of, group_numbers
from fedsweep_analysis.metrics import baseline_label
from fedsweep_analysis.names import METRICS
from fedsweep_analysis.options import TableOptions
from fedsweep_analysis.results import Results
from fedsweep_analysis.sheet import Sheet, stub
from fedsweep_analysis.summary import caption, pooling, summarize
from fedsweep_analysis.table_forms import as_grid, as_pivot, as_rows

_SIGNS = {"higher": 1.0, "lower": -1.0, None: np.nan}
_LEVELS = (0.05, 0.01, 0.001)
_FOOTNOTES = ("†", "‡", "§", "¶", "††", "‡‡", "§§", "¶¶")  # for the reasons that a cell has no test


def make_table(everything: Results, options: TableOptions) -> Sheet:
    results = everything.select(options)
    elsewhere = results.axes([*options.cols, *options.worst])
    rows = options.rows or [axis for axis in ["method"] if axis not in elsewhere]
    layout = arrange(results, {"row": rows, "col": options.cols, "case": options.worst}, spare="row")
    summary = summarize(results, layout, options.metric, options, options.spread)
    cells = summary.cells.join(summary.measures, on="measure")
    sign = cells["metric"].map(lambda name: _SIGNS[METRICS[name].better])
    cells["goodness"] = sign * cells["mean"].fillna(cells["at_least"])
    cells["contest"] = _contests(cells, layout)
    if options.worst:
        cells = _worst_cases(cells, layout)
    cells = cells.assign(best=_best(cells), marks="", note=cells["remarks"])

    sentences = [pooling(cells["n"], options.spread, options.confidence)]
    counts_differ = cells.loc[cells["n"] > 0, "n"].nunique() > 1
    if counts_differ:
        sentences.append("The number of seeds is in brackets.")
    if (cells["never"].between(1, cells["n"] - 1)).any():
        sentences.append("> marks a lower bound, in which a trial that did not reach the target counts all it spent.")
    if options.baseline is not None:
        sentences.append(_test_against_baseline(cells, layout, baseline_label(results, options), options))
    title = "; ".join(map(options.title, options.metric))
    if options.worst:
        title += f", worst case over {', '.join(layout.keys['case'].columns)}"

    if options.sort:
        cells, layout = _ranked(cells, layout)
    header, body = as_grid(cells, layout, summary.measures, options, counts_differ)
    data = as_rows(cells, layout, options)
    return Sheet(
        caption(title, results, layout.axes(), options, *sentences),
        header,
        body,
        stubs=layout.keys["row"].shape[1],
        data=data,
        frame=as_pivot(data, layout, len(summary.measures), options.sort),
        advice=_advice(results, layout.split),
    )


def _advice(results: Results, split: list[str]) -> tuple[str, ...]:
    lines = [f"Split by {', '.join(split)}, since only seeds are pooled; --where chooses a value."] * bool(split)
    if "rounds" in split:
        lines.append(
            f"These trials differ in length; --round {results.trials['rounds'].min()} scores all at one round."
        )
    return tuple(lines)


def _contests(cells: pd.DataFrame, layout: Layout) -> np.ndarray:
    """A number for each set of cells that vie for the bold: the methods in one scenario, or else a column's rows."""
    sides = [list(layout.keys[side].columns) for side in ("row", "col")]
    rivals = [axis for axes in sides if "method" in axes for axis in axes if owner(axis) == "method"]
    rivals = rivals or [axis for axis in sides[0][-1:] if axis not in ("rounds", "seed")]
    scenario = group_numbers(layout.labels(cells, "row", "col").drop(columns=rivals))
    return cells.groupby([pd.Series(scenario), "measure"]).ngroup().to_numpy()


def _worst_cases(cells: pd.DataFrame, layout: Layout) -> pd.DataFrame:
    """Keep the case with the worst mean. A cell that lacks a case that its rivals faced would be flattered, so it has
    no value."""
    cases = layout.keys["case"]
    names = describe(cases) if cases.shape[1] > 1 else [row[0].text for row in stub(cases)]
    applies = cells[(cells["n"] > 0) | (cells["remarks"] != "")]  # `none` has no attack success rate
    faced = applies.groupby("contest")["case"].agg(set)
    ranked = cells.sort_values(["never", "goodness"], ascending=[False, True])
    places: dict[tuple[int, ...], list[dict[Any, Any]]] = {}
    for cell in ranked.to_dict("records"):
        places.setdefault((cell["row"], cell["col"], cell["measure"]), []).append(cell)

    kept = []
    for _, candidates in sorted(places.items()):
        worst = candidates[0] | {"worst": names[candidates[0]["case"]] if candidates[0]["n"] else ""}
        worst["remarks"] = "; ".join(
            f"{names[cell['case']]}: {cell['remarks']}" for cell in candidates if cell["remarks"]
        )
        if lacking := faced.get(worst["contest"], set()) - {cell["case"] for cell in candidates if cell["n"]}:
            worst |= dict.fromkeys(["mean", "std", "spread", "at_least", "goodness"], np.nan)
            missing = (
                ", ".join(names[case] for case in sorted(lacking)) if len(lacking) < 3 else f"{len(lacking)} cases"
            )
            worst |= {"n": 0, "never": 0, "worst": "", "remarks": f"no result for {missing}"}
        kept.append(worst)
    return pd.DataFrame(kept)


def _ranked(cells: pd.DataFrame, layout: Layout) -> tuple[pd.DataFrame, Layout]:
    """Rows by the worst of their cells in the first measure. A row with no value in one of them goes last."""
    worst = cells[cells["measure"] == 0].groupby("row")["goodness"].agg(lambda column: column.min(skipna=False))
    order = worst.reindex(range(len(layout.keys["row"]))).sort_values(ascending=False, kind="stable").index
    cells = cells.assign(row=order.get_indexer(pd.Index(cells["row"]))).sort_values(
        "row", kind="stable", ignore_index=True
    )
    return cells, replace(layout, keys=layout.keys | {"row": layout.keys["row"].iloc[order].reset_index(drop=True)})


def _best(cells: pd.DataFrame) -> pd.Series:
    """Cells that tie for the best are all bold, unless every rival ties."""
    diverged = cells["samples"].map(lambda samples: any(sample.status == "diverged" for sample in samples))
    flattered = diverged & ~cells["metric"].map(lambda name: METRICS[name].is_accuracy)
    goodness = cells["goodness"].mask(flattered | (cells["never"] > 0))
    best = pd.Series(np.isclose(goodness, goodness.groupby(cells["contest"]).transform("max"), rtol=1e-10, atol=0))
    return best & ((cells["n"] > 0) & ~best).groupby(cells["contest"]).transform("any")


def _test_against_baseline(cells: pd.DataFrame, layout: Layout, baseline: str, options: TableOptions) -> str:
    """Add `p` and `p_holm` to `cells`, fill in their marks, and return the legend of those."""
    labels = layout.labels(cells, "row", "col")
    if "method" not in labels:
        raise InputError("a baseline needs `method` among the rows or columns")
    labels["\0measure"] = pd.Categorical(cells["measure"])  # no axis has this name
    theirs = baseline_of(labels, baseline)
    tested = (labels["method"] != baseline) & (cells["n"] > 0)
    theirs = theirs[tested[theirs.index] & (theirs.map(cells["n"]) > 0)]
    tests, phrase = run_tests(list(zip(cells["samples"][theirs.index], cells["samples"][theirs], strict=True)), options)
    tests = tests.set_axis(theirs.index).reindex(cells.index)
    cells[["p", "p_holm"]] = tests[["p", "p_holm"]].astype(float)

    reasons = tests["statement"].fillna("no test: no baseline result").where(tested, "")
    signs = dict(zip(reasons[reasons != ""].unique(), _FOOTNOTES, strict=False))
    stars = cells["p_holm"].map(lambda p: "*" * sum(p < level for level in _LEVELS))
    cells["marks"] = stars + reasons.map(lambda reason: signs.get(reason, ""))
    cells["remarks"] = _joined(cells["remarks"], tests["unpaired"].fillna(""))
    cells["note"] = _joined(cells["remarks"], reasons)
    legend = ", ".join(f"{'*' * count} p < {level}" for count, level in enumerate(_LEVELS, 1))
    parts = [f"{legend} ({phrase})"] * bool(cells["p"].notna().any())
    parts += [f"{sign} {reason}" for reason, sign in signs.items()]
    return f"Against {baseline}: {'; '.join(parts)}." if parts else ""


def _joined(*columns: pd.Series) -> list[str]:
    return [", ".join(filter(None, parts)) for parts in zip(*columns, strict=True)]
