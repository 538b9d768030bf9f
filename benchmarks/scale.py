"""How orchestration, planning and loading grow.

python benchmarks/scale.py CIFAR10 [PART ...]
"""

import argparse
import contextlib
import os
import tempfile
import time
from pathlib import Path
from unittest import mock

import measure
import numpy as np
import pandas as pd
import workloads

TINY = {"clients": 4, "train_size": 100, "rounds": 1, "model.hidden": [8]}


def planning(folder, cifar):
    grid = {
        "seed": list(range(500)),
        "heterogeneity": ["iid", 0.1, 0.5, 1, 10],
        "method": ["mean", "krum", "afl", "fedstrategist"],
    }
    print(f"plan, 10,000 trials: {measure.fedsweep('plan', measure.sweep_file(folder, {'grid': grid})).seconds:.1f} s")


def trials(folder, cifar):
    for count in 200, 2000:
        out, sweep = (
            folder / str(count),
            measure.sweep_file(folder, {"base": TINY, "grid": {"seed": list(range(count))}}),
        )
        run = measure.fedsweep("launch", sweep, "--out", out, look_every=1)
        ends = np.sort([path.stat().st_mtime for path in out.glob("records/*.json")])[20:]
        early, late = (1000 * np.ptp(part) / (len(part) - 1) for part in np.array_split(ends, 2))
        started = run.seconds - (time.time() - ends[0])
        busy = [
            sizes
            for now, sizes in run.memory
            if now > started and "ray::Driver" in sizes and "ray::ClientActor" in sizes
        ]
        memory = ", ".join(
            f"{title} {busy[0][title]:.0f} to {busy[-1][title]:.0f} MB"
            for title in ("launcher", "ray::Driver", "ray::ClientActor")
        )
        print(f"{count} tiny trials: {run.seconds:.0f} s; by halves, {early:.0f} and {late:.0f} ms a trial; {memory}")
    print(f"launching the 2,000 again: {measure.fedsweep('launch', sweep, '--out', out).seconds:.1f} s")


def overhead(folder, cifar):
    """The share of the time from the first trial's end to the last's that is outside their rounds."""
    sweep = {
        "base": workloads.REFERENCE | {"dataset": cifar, "rounds": 12},
        "grid": {"seed": [0, 1, 2]},
        "resources": {"client_actors": 2},
    }
    measure.fedsweep("launch", measure.sweep_file(folder, sweep), "--out", out := folder / "out")
    ends = {path.stem: path.stat().st_mtime for path in out.glob("records/*.json")}
    later = pd.read_parquet(out / "trials").query("trial_id != @first", local_dict={"first": min(ends, key=ends.get)})
    print(
        f"reference workload, outside the rounds: {100 * (1 - later.seconds.sum() / np.ptp(list(ends.values()))):.1f}%"
    )


def clients(folder, cifar):
    base = workloads.REFERENCE | {
        "dataset": cifar,
        "heterogeneity": "iid",
        "clients_per_round": 50,
        "rounds": 40,
        "eval_every": 40,
    }
    sweep = {
        "base": base,
        "grid": [{"clients": 50, "train_size": 2500}, {"clients": 1000}],
        "resources": {"client_actors": 2},
    }
    out, spilled = folder / "out", set()

    def look_for_spills(_):
        with contextlib.suppress(OSError):
            spilled.update(Path(tempfile.gettempdir()).glob("fs*/session_*/ray_spilled_objects*/*"))

    measure.fedsweep("launch", measure.sweep_file(folder, sweep), "--out", out, watch=look_for_spills)
    print(f"files spilled from the object store: {len(spilled)}")
    rounds = pd.read_parquet(out / "rounds").merge(pd.read_parquet(out / "trials")[["trial_id", "clients"]])
    for count, seconds in rounds.groupby("clients").seconds.median().items():
        print(f"50 of {count} clients, with 50 images each: {1000 * seconds:.0f} ms a round")


def loading(folder, cifar):
    rng = np.random.default_rng()
    for times in 1, 10:
        x = rng.integers(256, size=(60_000 * times, 32, 32, 3), dtype=np.uint8)
        np.savez(path := folder / "data.npz", x=x, y=rng.integers(10, size=len(x)))
        del x
        sweep = measure.sweep_file(folder, {"base": {"dataset": str(path)}})
        first, again = (measure.fedsweep("plan", sweep, look_every=0.1) for _ in range(2))
        print(f"{times}x CIFAR-10 as .npz: {first.seconds:.1f} s, {first.peak:,.0f} MB; cached, {again.seconds:.1f} s")


def main():
    parts = {part.__name__: part for part in (planning, trials, overhead, clients, loading)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cifar", help="cifar10, or the path of a copy")
    parser.add_argument("parts", nargs="*", help=f"default: {' '.join(parts)}")
    given = parser.parse_args()
    for name in given.parts or parts:
        with (
            tempfile.TemporaryDirectory() as scratch,
            mock.patch.dict(os.environ, {"FEDSWEEP_CACHE": scratch} if name == "loading" else {}),
        ):
            parts[name](Path(scratch), workloads.dataset(given.cifar))


if __name__ == "__main__":
    main()
