"""A round with each method, attack, partition, model and training option, beside a plain one, to find slow corners.

python benchmarks/corners.py CIFAR10
"""

import argparse
import time

import pandas as pd
import torch
import workloads

from fedsweep.errors import InputError
from fedsweep.federation.pool import LocalPool
from fedsweep.federation.round import Federation
from fedsweep.sweep.catalogue import kinds
from fedsweep.sweep.plan import read_plan

NEEDS_OPTIONS = {"dirichlet": 0.5}


def cases():
    for kind in "method", "attack", "heterogeneity":
        for name in kinds()[kind].catalogue():
            yield {kind: NEEDS_OPTIONS.get(name, name)}
    yield from ({"method.before": [name]} for name in kinds()["before"].catalogue())
    yield from ({"method.server": name} for name in kinds()["server"].catalogue())
    yield from ({"model": name} for name in ("mlp", "cnn"))
    yield from ({"local.batch_size": size} for size in (4, 256))
    yield from ({f"local.{key}": 1} for key in ("crop", "flip", "keep_momentum", "clip_norm"))


def second_round(base):
    try:
        plan = read_plan({"base": base})
    except InputError:  # it needs options, or other data
        return None
    federation = Federation(plan.trials[0], *plan.data.values(), LocalPool())
    state = federation.round(federation.initial)[0]
    began = time.perf_counter()
    federation.round(state)
    return 1000 * (time.perf_counter() - began)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cifar", help="cifar10, or the path of a copy")
    cifar = {
        "dataset": workloads.dataset(parser.parse_args().cifar),
        "model": "lenet",
        "proxy_size": 500,
        "eval_every": 9,
    }
    sizes = {"20 clients": cifar | {"train_size": 2500}, "200 clients": cifar | {"train_size": 20500, "clients": 200}}
    torch.set_num_threads(1)
    rows = {str(case): {size: second_round(base | case) for size, base in sizes.items()} for case in cases()}
    table = pd.DataFrame(rows, dtype=float).T.dropna().sort_values("200 clients", ascending=False)
    print(f"milliseconds a round, with 100 images a client, on one core\n{table.round().astype(int).to_string()}")


if __name__ == "__main__":
    main()
