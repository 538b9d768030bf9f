"""Flower's FedAvg on its Ray simulation engine: one actor for each core, a node for each place in the cohort."""

import sys
import time
from unittest import mock

import flwr_client
import ray._private.services
import torch
from common import CORES, Clock, Workload, count_correct, require_isolation
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.simulation import run_simulation

require_isolation()
workload, clock, accuracies, server = Workload(sys.argv[1]), Clock(), [], ServerApp()
model, cohort = workload.model(), len(workload.rounds[0])


def checked(replies):
    """Flower would go on without a failed client, and look faster."""
    replies = list(replies)
    errors = [reply.error.reason for reply in replies if reply.has_error()]
    if errors or len(replies) != cohort:
        raise RuntimeError(f"{len(replies)} replies, errors: {errors[:1]}")
    return replies


class EveryoneOrFail(FedAvg):
    def aggregate_train(self, server_round, replies):
        return super().aggregate_train(server_round, checked(replies))


def score(round, arrays):
    if round:
        model.load_state_dict(arrays.to_torch_state_dict())
        accuracies.append(count_correct(model, *workload.test_set) / len(workload.test[1]))
    clock.tick()
    return MetricRecord({"accuracy": accuracies[-1]}) if round else None


@server.main()
def main(grid, context):
    torch.set_num_threads(CORES)  # the actors are idle while the server scores
    config = ConfigRecord({"path": workload.path})
    while len(nodes := list(grid.get_node_ids())) < cohort:
        time.sleep(0.01)
    # So that starting Ray and loading data in the actors count as start-up, not as round 1.
    hello = [Message(RecordDict({"config": config}), dst_node_id=node, message_type="query") for node in nodes]
    checked(grid.send_and_receive(hello, timeout=300))
    strategy = EveryoneOrFail(fraction_evaluate=0.0, min_train_nodes=cohort, min_available_nodes=cohort)
    strategy.start(grid, ArrayRecord(model.state_dict()), len(workload.rounds), train_config=config, evaluate_fn=score)


ray_options = {"address": "local", "num_cpus": CORES, "num_gpus": 0, "resources": {"TPU": 0}}
backend = {
    "client_resources": {"num_cpus": 1, "num_gpus": 0.0},
    "init_args": ray_options | {"include_dashboard": False, "log_to_driver": False},
}
# Ray's API server asks cloud metadata addresses even with usage statistics and the dashboard off, so it never starts.
with mock.patch.object(ray._private.services, "start_api_server", return_value=(None, None)):
    run_simulation(server, flwr_client.app, cohort, backend_config=backend)
clock.report("flwr", workload, accuracies[-1], model)
