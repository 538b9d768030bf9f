"""`fedsweep.aggregate`: one rule on one matrix."""

from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
import torch
from pydantic import ValidationError

from fedsweep.data.samples import tensor
from fedsweep.errors import InputError
from fedsweep.methods.method import Server, Setting
from fedsweep.options import OptionError, explain
from fedsweep.rules.rule import Rule
from fedsweep.rules.updates import Updates, finite_rows
from fedsweep.training.options import Local

Matrix = TypeVar("Matrix", np.ndarray, torch.Tensor)


def aggregate(rule: str | Mapping[str, Any], matrix: Matrix, *, f: int | None = None, **options: Any) -> Matrix:
    """Apply `rule` to an (n, d) NumPy or torch matrix of updates, and return the (d,) aggregate in the same kind.

    `f`, the number of attackers to withstand, is needed by the rules that read it. `options` are the rule's own, as
    `fedsweep list` shows them. Rows that are not finite are dropped first, as in a sweep.
    """
    rows = matrix if isinstance(matrix, torch.Tensor) else tensor(np.ascontiguousarray(matrix), torch.device("cpu"))
    if rows.dim() != 2 or 0 in rows.shape:
        raise InputError(f"expected a matrix with one update a row, got the shape {tuple(rows.shape)}")
    rows = rows.detach() if rows.is_floating_point() else rows.double()
    try:
        chosen, given = Rule.spelled_out(rule)
        given = {**given, **options} | ({"f": f} if "f" in chosen.options() and f is not None else {})
        if "f" in chosen.options() and given.get("f") is None:
            raise OptionError(f"{chosen.name} needs `f`, the number of attackers to withstand")
        instance = chosen.model_validate(given)
        instance.check(Setting(len(rows), f or 0, 0, Local()))
    except (ValidationError, OptionError) as error:
        keys, message = explain(error)
        raise InputError(f"{keys[0]}: {message}" if isinstance(error, ValidationError) else message) from None
    finite = finite_rows(rows)
    if not finite.any():
        raise InputError("no update is finite")
    updates = Updates.of(rows) if finite.all() else Updates.of(rows)[finite]
    step = instance.aggregate(updates, Server(f or 0)).step
    return step if isinstance(matrix, torch.Tensor) else step.numpy()
