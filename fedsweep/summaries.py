"""What `plan` and `status` print."""

import pandas as pd

from fedsweep.results import schema
from fedsweep.results.reader import Results

_TRIALS_FOR_EACH_ERROR = 10


def _listing(frame: pd.DataFrame) -> str:
    columns = [
        [
            str(name),
            *(
                "-" if pd.isna(v) else str(v).removesuffix(".0") if isinstance(v, float) else str(v)
                for v in frame[name]
            ),
        ]
        for name in frame
    ]
    widths = [max(map(len, column)) for column in columns]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in zip(*columns, strict=True))


def plan_summary(plan: pd.DataFrame) -> str:
    to_run = int(plan["run"].sum())
    counts = f"{len(plan)} trials: {to_run} to run, {len(plan) - to_run} finished"
    return f"{_listing(plan.drop(columns='run'))}\n\n{counts}"


def status_summary(results: Results) -> str:
    trials = results.trials
    axes = list(dict.fromkeys(["trial_id", *schema.MAIN_AXES, *results.manifest["axes"]]))
    counts = ", ".join(f"{(trials['status'] == status).sum()} {status}" for status in schema.STATUSES)
    stored = f"{trials['rounds_done'].sum():,} of {trials['rounds'].sum():,} rounds are stored"
    parts = [f"{results.manifest['name']}: {len(trials)} trials: {counts}; {stored}"]
    for status in "running", "diverged":
        if len(chosen := trials[trials["status"] == status]):
            parts.append(f"{status}:\n{_listing(chosen[[*axes, 'rounds_done']])}")
    for error, failed in trials[trials["status"] == "failed"].groupby("error", sort=False):
        more = len(failed) - _TRIALS_FOR_EACH_ERROR
        listing = _listing(failed[axes].head(_TRIALS_FOR_EACH_ERROR)) + (f"\nand {more} more" if more > 0 else "")
        parts.append(f"failed:\n{listing}\n{str(error).rstrip()}")
    return "\n\n".join(parts)
