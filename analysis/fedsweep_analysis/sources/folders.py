"""Read one or more results folders."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from fedsweep.errors import InputError
from fedsweep.results.folder import Folder
from fedsweep.results.schema import CLIENTS, FINISHED, MAIN_AXES, ROUNDS
from fedsweep_analysis.labels import categorize
from fedsweep_analysis.results import Results
from fedsweep_analysis.sources.configs import tell_apart

SCHEMAS = {"rounds": ROUNDS, "clients": CLIENTS}
_REQUESTS_AT_ONCE = 32  # to an object store; on a local disk threads only contend


def read_folders(locations: Sequence[str]) -> Results:
    folders = [Folder(location) for location in locations]
    manifests = [folder.manifest() for folder in folders]
    frames = [_read_trials(folder).assign(folder=number) for number, folder in enumerate(folders)]
    trials = pd.concat([frame.astype(object) for frame in frames], ignore_index=True)
    if trials.empty:
        raise InputError(f"{', '.join(locations)}: no trials here yet; run `fedsweep launch` first")

    # A trial in several folders counts once: the copy that got furthest, in the place of the first.
    progress = trials.assign(finished=trials["status"].isin(FINISHED), place=pd.factorize(trials["trial_id"])[0])
    furthest = progress.sort_values(["place", "finished", "rounds_done"], ascending=[True, False, False])
    trials = trials.loc[furthest.drop_duplicates("place").index].reset_index(drop=True)

    named = [axis for manifest in manifests for axis in manifest["axes"]]
    axes = trials[[axis for axis in dict.fromkeys([*MAIN_AXES, *named, "rounds"]) if axis in trials]]
    if len(folders) > 1:
        axes = tell_apart(axes, trials["config"], trials["folder"].map(dict(enumerate(locations))))

    report: dict[str, Any] = {}
    for number, manifest in enumerate(manifests, 1):
        for name, entry in (manifest.get("report") or {}).items():
            report[name if report.get(name, entry) == entry else f"{name}-{number}"] = entry
    return Results(
        name=" + ".join(dict.fromkeys(manifest["name"] for manifest in manifests)),
        labels=categorize(axes),
        trials=trials[["status", "rounds", "final_accuracy"]].astype({"rounds": int, "final_accuracy": float}),
        reader=partial(_read_rows, folders, trials[["trial_id", "folder"]]),
        has_clients=True,
        report=report,
    )


def _read_trials(folder: Folder) -> pd.DataFrame:
    try:
        frame: pd.DataFrame = folder.read_table("trials/0.parquet").to_pandas(integer_object_nulls=True)
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{folder.location}: cannot read its table of trials: {error}") from None
    return frame


def _read_rows(
    folders: list[Folder], homes: pd.DataFrame, table: str, trials: pd.Index, columns: Sequence[str]
) -> pd.DataFrame:
    names = ["round", *columns]
    nothing = SCHEMAS[table].empty_table().select(names)

    def read(trial_id: str, folder: Folder) -> pa.Table:
        """On many small files this takes half the time and memory of `pyarrow.dataset`."""
        try:
            file = pq.ParquetFile(pa.BufferReader(folder.read(f"{table}/{trial_id}.parquet")))
            return file.read(names, use_threads=False).select(names)
        except FileNotFoundError:  # it has not started
            return nothing
        except (OSError, KeyError, pa.ArrowException) as error:
            raise InputError(f"{folder.location}: cannot read {table}/{trial_id}.parquet: {error}") from None

    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        each: Any = map if all(folder.is_local for folder in folders) else pool.map
        parts = list(each(read, homes["trial_id"][trials], (folders[number] for number in homes["folder"][trials])))
    rows: pd.DataFrame = pa.concat_tables([nothing, *parts]).combine_chunks().to_pandas()
    return rows.assign(trial=np.repeat(trials, [len(part) for part in parts]))
