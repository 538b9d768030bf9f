"""A stack's lessons as tables with a row for each step, so that a step needs nothing from the host."""

import numpy as np
import torch

from fedsweep.training.sgd import Lesson

_RESTING = (0.0, 1.0, 0.0, 0.0, 0.0)  # the rates under which a zero gradient changes neither weights nor momentum


class Timetable:
    """`parts` are indexed by step, for k clients and batches padded to b.

    They are: rows of `features` (k, b); each row's share of its batch's loss, 0 for padding (k, b); `Rates` (5, k);
    and the samples that count toward the last epoch's loss (k,). `terms` says which optional rates anyone uses.
    """

    def __init__(self, lessons: list[Lesson]) -> None:
        self.features = torch.cat([lesson.samples.features() for lesson in lessons])
        self.labels = torch.cat([lesson.samples.labels for lesson in lessons])
        self.background = lessons[0].samples.background
        self.steps = max(lesson.steps for lesson in lessons)
        self.terms = [any(rates) for rates in zip(*(lesson.rates[2:] for lesson in lessons), strict=True)]

        shape = self.steps, len(lessons), max(lesson.batch_size for lesson in lessons)
        rows, shares, moves = np.zeros(shape, np.int64), np.zeros(shape, np.float32), np.zeros((*shape, 3), np.int64)
        rates, counted = np.tile(np.array(_RESTING, np.float32), (*shape[:2], 1)), np.zeros(shape[:2], np.float32)
        first_row = 0
        for client, lesson in enumerate(lessons):
            step, place = np.divmod(np.arange(lesson.length), lesson.batch_size)
            sizes = np.bincount(step)
            for epoch, (order, drawn) in enumerate(lesson.epochs()):
                at = epoch * len(sizes) + step, client, place
                rows[at], shares[at], moves[at] = first_row + order, 1 / sizes[step], 0 if drawn is None else drawn
            rates[: lesson.steps, client] = *lesson.rates[:-1], lesson.rates[-1] or np.inf
            counted[lesson.steps - len(sizes) : lesson.steps, client] = sizes
            first_row += len(lesson.samples)

        device = self.features.device
        self.parts = [torch.from_numpy(part).to(device) for part in (rows, shares, rates.swapaxes(1, 2), counted)]
        self.moves = torch.from_numpy(moves).to(device) if moves.any() else None
