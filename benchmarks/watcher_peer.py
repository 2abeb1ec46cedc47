"""Run Watcher's consolidation strategies, in a venv that has Watcher.

Reads a snapshot as JSON, and prints each strategy's moves and CPU seconds.
"""

import json
import logging
import sys
import time
import types
import uuid

from watcher.decision_engine.model import element, model_root
from watcher.decision_engine.strategy import strategies

STRATEGIES = (
    strategies.VMWorkloadConsolidation,
    strategies.NodeResourceConsolidation,
)


class Allocations:
    """A data source by which each server uses all that it is allocated."""

    def get_instance_cpu_usage(self, **_):
        return 100

    def get_instance_ram_usage(self, resource, **_):
        return resource.memory

    def get_instance_root_disk_size(self, resource, **_):
        return resource.disk

    def get_host_cpu_usage(self, *_):
        return None

    get_host_ram_usage = get_host_cpu_usage


def _uuid(name):
    return str(uuid.uuid5(uuid.NAMESPACE_DNS, name))


def _model(doc):
    model, nodes = model_root.ModelRoot(), {}
    for name, host in doc["hosts"].items():
        nodes[name] = element.ComputeNode(
            uuid=_uuid(name),
            hostname=name,
            vcpus=host["capacity"]["VCPU"],
            memory=host["capacity"]["MEMORY_MB"],
            disk=1000,
            vcpu_reserved=0,
            memory_mb_reserved=0,
            disk_gb_reserved=0,
            vcpu_ratio=1,
            memory_ratio=1,
            disk_ratio=1,
        )
        model.add_node(nodes[name])
    for server in doc["servers"]:
        flavor = doc["flavors"][server["flavor"]]
        instance = element.Instance(
            uuid=_uuid(server["name"]),
            name=server["name"],
            vcpus=flavor["vcpus"],
            memory=flavor["ram_mb"],
            disk=0,
        )
        model.add_instance(instance)
        model.map_instance(instance, nodes[server["host"]])
    return model


def _planned(kind, doc):
    strategy = kind(types.SimpleNamespace(datasources=None))
    strategy._compute_model = _model(doc)
    strategy._datasource_backend = Allocations()
    strategy.input_parameters = {"host_choice": "specify"}
    began = time.process_time()
    strategy.pre_execute()
    strategy.do_execute()
    moves = [
        (asked["resource_name"], asked["destination_node"])
        for action in strategy.solution.actions
        if "destination_node" in (asked := action["input_parameters"])
    ]
    return moves, time.process_time() - began


if __name__ == "__main__":
    # It would warn of each server that has no disk.
    logging.disable(logging.WARNING)
    cloud = json.load(sys.stdin)
    plans = {kind.get_name(): _planned(kind, cloud) for kind in STRATEGIES}
    json.dump(plans, sys.stdout)
