"""The ClientApp. It has a module of its own, so that each Ray actor keeps the data and the model between messages."""

import functools

import torch
from common import Workload
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

app = ClientApp()


@functools.cache
def resident(path):
    torch.set_num_threads(1)
    workload = Workload(path)
    workload.warm_up()
    return workload, workload.model()


@app.query()
def warm(message, context):
    resident(message.content["config"]["path"])
    return Message(RecordDict(), reply_to=message)


@app.train()
def train(message, context):
    config = message.content["config"]
    workload, model = resident(config["path"])
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    rows = workload.rounds[config["server-round"] - 1][int(context.node_config["partition-id"])]
    workload.train_epoch(model, rows)
    content = {"arrays": ArrayRecord(model.state_dict()), "metrics": MetricRecord({"num-examples": len(rows)})}
    return Message(RecordDict(content), reply_to=message)
