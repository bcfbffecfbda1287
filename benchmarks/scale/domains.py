"""10 domains and 100 in one store: the services, a rank, a broker and training."""

import itertools
import os
import statistics
import subprocess
import sys
import time
import uuid
from contextlib import ExitStack, closing
from functools import partial

import numpy as np
from common import (
    SCHEMA,
    Figures,
    Uplink,
    compare,
    milliseconds,
    model,
    new_store,
    options,
    private_broker,
    rank_variables,
    resting_orchestrator,
    rows,
    shard,
    stream,
    wait_for,
)

import ams
from ams.data.stats import Stats
from ams.rabbit.address import Address
from ams.rabbit.control import RabbitControl
from ams.rabbit.topology import Topology
from ams.store.writer import StoreWriter
from ams.transport.frame import FrameId
from ams.transport.messages import Report, RowsMessage
from ams_deploy.broker.private import PrivateBroker
from ams_stage.writer import ShardWriter

FRAMES, FRAME_ROWS = 10, 24  # of each domain, in a stager's batch
TRAINING_ROWS = 3000
IDLE_SECONDS = 2.0


def services(store_writer: StoreWriter, names: list[str]) -> Figures:
    writer, orchestrator = ShardWriter(store_writer.root), resting_orchestrator(store_writer)
    ids = map(partial(FrameId, uuid.uuid4().hex), itertools.count(1))
    batches, surveys = [], []
    for calls in range(1, 6):
        messages = [RowsMessage(next(ids), stream(n), rows(FRAME_ROWS)) for n in names * FRAMES]
        messages += [Report(next(ids), stream(name), Stats(calls=calls)) for name in names]
        batches.append(milliseconds(partial(writer.write, [each.encode() for each in messages])))
        surveys.append(milliseconds(orchestrator.schedule_rounds))
    return {
        "stager: a batch with rows of every domain, ms": statistics.median(batches),
        "orchestrator: the survey after it, ms": statistics.median(surveys),
        "orchestrator: a survey with nothing new, ms": milliseconds(
            orchestrator.schedule_rounds, 9
        ),
    }


def rank(store_writer: StoreWriter, names: list[str]) -> Figures:
    os.environ.update(AMS_STORE=str(store_writer.root), AMS_BROKER="")
    ins, outs, delays = [np.ones((1, SCHEMA.n_inputs))], [np.ones((1, SCHEMA.n_outputs))], []

    def has_model(executor: ams.Executor) -> bool:
        executor.execute(lambda *_: time.sleep(1e-3), ins, outs=outs)
        return bool(executor.stats().models)

    with ExitStack() as stack:
        executors = {name: stack.enter_context(ams.Executor(name, rtol=1e-3)) for name in names}
        for executor in executors.values():
            has_model(executor)
        began = time.process_time()
        time.sleep(IDLE_SECONDS)
        idle = (time.process_time() - began) / IDLE_SECONDS
        for name in names[:: len(names) // 5 or 1]:
            store_writer.publish(name, store_writer.add_model(name, model(), {}))
            delays.append(milliseconds(partial(wait_for, partial(has_model, executors[name]), 0)))
    return {
        "rank: its background thread when idle, % of a core": 100 * idle,
        "rank: a model published, until in use, ms": statistics.median(delays),
    }


def through_broker(broker: PrivateBroker, store_writer: StoreWriter, names: list[str]) -> Figures:
    credentials, namespace = str(broker.credentials), uuid.uuid4().hex
    for name in names:
        store_writer.publish(name, store_writer.add_model(name, model(), {}))
    os.environ.update(rank_variables(broker, namespace, store_writer))

    def follow() -> None:
        uplink = Uplink()
        stack.callback(uplink.close, 0)
        wait_for(lambda: all(list(map(uplink.latest, names))), 0.005)

    with ExitStack() as stack:
        control = RabbitControl(Address.of(credentials), Topology(namespace), {})
        stack.enter_context(closing(control)).connect(must=True)
        orchestrator = resting_orchestrator(store_writer, control)
        first = milliseconds(lambda: (orchestrator.schedule_rounds(), follow()))
        return {
            "broker: first models, until a rank has all, ms": first,
            "broker: until a late rank has all, ms": milliseconds(follow),
        }


def training(store_writer: StoreWriter, names: list[str]) -> Figures:
    os.environ.update(AMS_BROKER="")
    store_writer.commit_shards([shard(name, n, TRAINING_ROWS) for n, name in enumerate(names)])
    words = ["orchestrate", "--store", store_writer.root, "--scheduler", "local", "--cores", "2"]
    command = [sys.executable, "-m", "ams_deploy", *words, "--until-trained"]
    taken = milliseconds(partial(subprocess.run, command, check=True))
    if lacking := [name for name in names if not store_writer.model_in_use(name)]:
        sys.exit(f"{len(lacking)} of {len(names)} domains got no model")
    return {"until all have a model, on two cores, s": taken / 1e3}


def measure(part, count: int) -> Figures:
    names = [f"domain {n}" for n in range(count)]
    with new_store(names) as store_writer:
        return part(store_writer, names)


def main() -> None:
    sizes, repeats = options(__doc__, 10)

    def run(part, times: int) -> None:
        compare("Domains", sizes, [[measure(part, size) for size in sizes] for _ in range(times)])

    run(services, repeats)
    run(rank, repeats)
    with private_broker() as broker:
        run(partial(through_broker, broker), repeats)
    run(training, 1)  # it is the sum of many rounds already


if __name__ == "__main__":
    main()
