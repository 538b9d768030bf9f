"""`compare`: one test for each pair of methods, or of another axis's values, in each scenario."""

from typing import Any

import numpy as np
import pandas as pd

from fedsweep.errors import InputError
from fedsweep_analysis.contrasts import collect, remarks, run_tests
from fedsweep_analysis.labels import beside, find
from fedsweep_analysis.layout import group_numbers, matches
from fedsweep_analysis.metrics import score
from fedsweep_analysis.options import CompareOptions
from fedsweep_analysis.results import Results
from fedsweep_analysis.sheet import BLANK, Cell, Sheet, stub
from fedsweep_analysis.summary import caption


def make_comparison(everything: Results, options: CompareOptions) -> Sheet:
    results = everything.select(options)
    baseline = find("baseline", filter(None, [options.baseline]), results.values("method"))
    axis, ours, theirs, tested = _sides(results, options)
    measures, samples = score(results.keep(tested | results.labels["method"].isin(baseline)), options.metric, options)
    results = results.keep(tested)
    setting = pd.Series(group_numbers(results.labels.drop(columns="seed")), results.labels.index)
    settings = results.labels.drop(columns="seed").set_axis(pd.Index(setting))
    settings = settings[~settings.index.duplicated()].sort_index()

    grouped = collect(samples.join(setting.rename("setting"), on="trial", how="inner"), ["setting", "measure"])
    pairs = _pairs(settings, axis, ours, theirs).merge(measures.rename_axis("measure").reset_index(), how="cross")
    contrasts = [
        (grouped.get((left, measure), ()), grouped.get((right, measure), ()))
        for left, right, measure in pairs[["left", "right", "measure"]].to_numpy()
    ]
    tests, phrase = run_tests(contrasts, options)
    tests["note"] = [
        _note(pair, test, *sides)
        for pair, test, sides in zip(pairs.itertuples(), tests.itertuples(), contrasts, strict=True)
    ]

    shown = [other for other in results.varying() if other != axis]
    scenarios = _scenarios(settings, pairs)[shown]
    names = pairs[["tested", "against"]].assign(
        metric=pairs["metric"].where(pairs["part"] == "", pairs["metric"] + ": " + pairs["part"])
    )
    data = beside(scenarios, names.rename(columns={"tested": axis}).join(tests.drop(columns=["statement", "unpaired"])))
    keys = data.iloc[:, : len(shown) + 2 + (len(measures) > 1)]
    columns = _columns(tests, [options.style(metric) for metric in pairs["metric"]], options)
    effect = "d" if options.test == "welch" else "dz"
    return Sheet(
        caption(
            "; ".join(map(options.title, options.metric)),
            results,
            shown,
            options,
            f"The {axis} minus the one it is tested against: {phrase}. The effect size is Cohen's {effect}.",
            "An asterisk marks a corrected p below 0.05." if (tests["p_holm"] < 0.05).any() else "",
        ),
        [[*keys.columns, *columns]],
        [[*labels, *cells] for labels, *cells in zip(stub(keys), *columns.values(), strict=True)],
        stubs=keys.shape[1],
        data=data,
        frame=data,
    )


def _sides(results: Results, options: CompareOptions) -> tuple[str, list[str], list[str], pd.Series]:
    """The axis, its values on each side, and a mask of the trials in play. A side not named is every other value."""
    axis, *more = results.axes([options.axis])
    if more or axis in ("seed", "rounds"):
        raise InputError(f"axis: {options.axis} can't be compared along; name one axis other than seed and rounds")
    methods = results.values("method")
    named = find("method", options.method or (), methods)
    # Along `method` the named methods are one side. Along any other axis they only choose the trials.
    ours, in_play = (named, methods) if axis == "method" else ([], named or methods)
    chosen = results.labels["method"].isin(in_play)
    values = results.keep(chosen).values(axis)
    theirs = find(axis, options.against or (), values)
    if axis != "method" and not theirs:
        raise InputError(f"against: name the {axis} to test the others against; the values are: {', '.join(values)}")
    if both := [value for value in ours if value in theirs]:
        raise InputError(f"{both[0]} can't be compared with itself; the methods are: {', '.join(values)}")
    others = [value for value in values if value not in ours + theirs]
    if not (others or (ours and theirs)):
        raise InputError(f"there is no other {axis} to compare with; the {axis}s are: {', '.join(values)}")
    ours, theirs = ours or others, theirs or others
    return axis, ours, theirs, chosen & results.labels[axis].isin(ours + theirs)


def _pairs(settings: pd.DataFrame, axis: str, ours: list[str], theirs: list[str]) -> pd.DataFrame:
    """`left` and `right` are rows of `settings` in one scenario; -1 where a side was not run in it."""
    frames = []
    for tested in ours:
        for against in theirs:
            left, right = (settings[settings[axis] == name].drop(columns=axis) for name in (tested, against))
            first, second = matches(left, right)
            if not len(first):
                raise InputError(_no_scenario(tested, against, left, right))
            found = [*zip(left.index[first], right.index[second], strict=True)]
            found += [(row, -1) for row in left.index.difference(left.index[first])]
            found += [(-1, row) for row in right.index.difference(right.index[second])]
            frames.append(pd.DataFrame(found, columns=["left", "right"]).assign(tested=tested, against=against))
    pairs = pd.concat(frames, ignore_index=True)
    return pairs.iloc[np.argsort(group_numbers(_scenarios(settings, pairs).drop(columns=axis)), kind="stable")]


def _no_scenario(tested: str, against: str, left: pd.DataFrame, right: pd.DataFrame) -> str:
    values = {axis: (set(left[axis].dropna()), set(right[axis].dropna())) for axis in left.columns}
    axes = [axis for axis, (ours, theirs) in values.items() if ours and theirs and not ours & theirs]
    problem = f"{tested} and {against} were never run in the same scenario"
    if "rounds" in axes:
        shortest = min(int(label) for side in (left, right) for label in side["rounds"])
        return f"{problem}: they differ in rounds; --round {shortest} compares them at one round"
    return (
        f"{problem}: they differ in {', '.join(axes)}; --ignore {','.join(axes)} pairs them anyway" if axes else problem
    )


def _scenarios(settings: pd.DataFrame, pairs: pd.DataFrame) -> pd.DataFrame:
    """Each pair's labels, from whichever side reads the axis."""
    left, right = (settings.reindex(pairs[side]).set_axis(pairs.index) for side in ("left", "right"))
    return left.fillna(right)


def _note(pair: Any, test: Any, ours: Any, theirs: Any) -> str:
    sides = {pair.tested: ours, pair.against: theirs}
    if absent := [name for name, samples in sides.items() if not samples]:
        return f"no test: {absent[0]} was not run here"
    flaws = [f"{name}: {', '.join(remarks(samples))}" for name, samples in sides.items() if remarks(samples)]
    return "; ".join(filter(None, [test.statement, test.unpaired, *flaws]))


def _columns(tests: pd.DataFrame, styles: list[str], options: CompareOptions) -> dict[str, list[Cell]]:
    def p_value(p: float) -> str:
        return BLANK if np.isnan(p) else "< 0.0001" if p < 0.0001 else f"{p:.4f}"

    def number(value: float, style: str) -> str:
        return BLANK if np.isnan(value) else format(value, style)

    rows: list[tuple[Any, str]] = list(zip(tests.itertuples(), styles, strict=True))
    columns = {
        "n": [Cell(str(test.n) if test.n == test.n_against else f"{test.n} / {test.n_against}") for test, _ in rows],
        "difference": [Cell(number(test.difference, f"+{style}")) for test, style in rows],
        f"{100 * options.confidence:g}% interval": [
            Cell(BLANK if np.isnan(test.p) else f"[{test.ci_low:{style}}, {test.ci_high:{style}}]")
            for test, style in rows
        ],
        "effect size": [Cell(number(effect, ".2f")) for effect in tests["effect_size"]],
        "p": [Cell(p_value(p)) for p in tests["p"]],
        "p (Holm)": [Cell(p_value(p), marks="*" * (p < 0.05)) for p in tests["p_holm"]],
    }
    if tests["note"].any():
        columns["note"] = [Cell(text, prose=True) for text in tests["note"]]
    return columns
