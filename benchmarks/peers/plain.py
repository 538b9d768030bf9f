"""Hand-written FedAvg, in one process for each core."""

import multiprocessing
import sys

import torch
from common import CORES, Clock, Workload, count_correct, flat, load


class Worker:
    def __init__(self, workload, rank, workers, weights, total):
        self.workload, self.rank, self.workers, self.weights, self.total = workload, rank, workers, weights, total
        self.model = workload.model()

    def train(self, round):
        """The largest clients first, each to the worker with the least so far."""
        cohort, loads = self.workload.rounds[round], [0] * self.workers
        samples = sum(map(len, cohort))
        self.total.zero_()
        for rows in sorted(cohort, key=len, reverse=True):
            rank = loads.index(min(loads))
            loads[rank] += len(rows)
            if rank == self.rank:
                load(self.model, self.weights)
                self.workload.train_epoch(self.model, rows)
                self.total.add_(flat(self.model), alpha=len(rows) / samples)

    def score(self):
        load(self.model, self.weights)
        return count_correct(self.model, *(part.chunk(self.workers)[self.rank] for part in self.workload.test_set))

    def serve(self, pipe):
        for method, *arguments in iter(pipe.recv, None):
            pipe.send(getattr(self, method)(*arguments))


def main():
    torch.set_num_threads(1)
    workload, clock, pipes = Workload(sys.argv[1]), Clock(), []
    workload.warm_up()  # before the fork, so that the imports are paid once
    weights = workload.initial[0].clone().share_memory_()
    totals = torch.zeros(CORES, len(weights)).share_memory_()
    for rank, total in enumerate(totals):
        ours, theirs = multiprocessing.Pipe()
        worker = Worker(workload, rank, CORES, weights, total)
        multiprocessing.get_context("fork").Process(target=worker.serve, args=(theirs,), daemon=True).start()
        pipes.append(ours)

    def everyone(*message):
        for pipe in pipes:
            pipe.send(message)
        return [pipe.recv() for pipe in pipes]

    clock.tick()
    for round in range(len(workload.rounds)):
        trial, rounds_in = divmod(round, len(workload.rounds) // len(workload.initial))
        if not rounds_in:
            weights.copy_(workload.initial[trial])
        everyone("train", round)
        weights.copy_(totals.sum(0))
        accuracy = sum(everyone("score")) / len(workload.test[1])
        clock.tick()
    load(model := workload.model(), weights)
    clock.report("plain", workload, accuracy, model)


if __name__ == "__main__":
    main()
