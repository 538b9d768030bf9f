"""Small results folders and logs, written from values that each test spells out."""

import hashlib
import json

import pyarrow as pa
import pytest

from fedsweep.results.folder import Folder
from fedsweep.results.schema import CLIENTS, FINISHED, FORMAT_VERSION, MAIN_AXES, MANIFEST, ROUNDS, TRIALS


def _write_trial(folder, trial):
    """`accuracy` is a list by round, or one number; `per_round` has other columns; other keys are `trials`' own."""
    accuracy = trial.pop("accuracy", [])
    accuracy = accuracy if isinstance(accuracy, list) else [10.0, accuracy]
    per_round, clients = trial.pop("per_round", {}), trial.pop("clients", [])
    row = {"status": "done", "heterogeneity": "iid", "attack": "none", "seed": 0, "rounds": len(accuracy) or 2} | trial
    row["config"] = json.dumps(row.get("config", {}))
    row.setdefault("trial_id", hashlib.sha256(json.dumps(row, sort_keys=True).encode()).hexdigest()[:16])
    row["rounds_done"] = len(accuracy)
    row.setdefault("final_accuracy", accuracy[-1] if row["status"] in FINISHED else None)
    rounds = [
        {"round": number + 1, "test_accuracy": value} | {name: column[number] for name, column in per_round.items()}
        for number, value in enumerate(accuracy)
    ]
    for table, schema, rows in [("rounds", ROUNDS, rounds), ("clients", CLIENTS, clients)]:
        if rows:
            rows = [each | {"trial_id": row["trial_id"]} for each in rows]
            folder.write_table(f"{table}/{row['trial_id']}.parquet", pa.Table.from_pylist(rows, schema))
    return row


@pytest.fixture
def make_folder(tmp_path):
    def make(*trials, name="sweep", report=None):
        folder = Folder(tmp_path / name)
        rows = [_write_trial(folder, dict(trial)) for trial in trials]
        table = pa.Table.from_pylist(rows, TRIALS)
        extra = [key for key in dict.fromkeys(key for row in rows for key in row) if key not in TRIALS.names]
        for axis in extra:
            table = table.append_column(axis, pa.array([row.get(axis) for row in rows]))
        folder.write_table("trials/0.parquet", table)
        manifest = {"format": FORMAT_VERSION, "name": name, "axes": [*MAIN_AXES, *extra], "report": report}
        folder.write(MANIFEST, json.dumps(manifest).encode())
        return tmp_path / name

    return make


@pytest.fixture
def seeds():
    """One trial for each accuracy, with seeds from 0."""
    return lambda method, accuracies, **others: [
        {"method": method, "seed": seed, "accuracy": accuracy, **others} for seed, accuracy in enumerate(accuracies)
    ]


@pytest.fixture
def make_log(tmp_path):
    def make(text, name="log.csv"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return make


@pytest.fixture
def study(make_folder):
    """A fixed rule and a bandit at two lambdas, under two attacks, with every column that a figure reads."""
    clients = [
        {"round": 1, "client": 0, "label_counts": [5, 0, 1]},
        {"round": 1, "client": 1, "label_counts": [2, 7, 3]},
    ]
    choices = {None: ["mean"] * 4, 0.5: ["mean", "krum", "krum", "krum"], 2.0: ["mean", "krum", "mean", "mean"]}
    return make_folder(
        *(
            {
                "method": "fedstrategist" if weight else "mean",
                "lambda": weight,
                "attack": attack,
                "seed": seed,
                "accuracy": [20.0, 30.0 + 2 * seed, 40.0, 60.0 - harm + (weight or 0) * (1 + seed)],
                "per_round": {
                    "rule": rules,
                    "uploads": [8 if weight else 10] * 4,
                    "mean_cosine": [0.1, 0.2, 0.3, 0.4],
                    "norm_variance": [1.0, 0.1, 0.01, 0.001],
                },
                "clients": clients,
            }
            for attack, harm in [("none", 0), ("scale", 15)]
            for weight, rules in choices.items()
            for seed in (0, 1)
        )
    )
