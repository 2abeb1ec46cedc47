"""Checks that the engine can learn hosts' NUMA cells and PCI devices."""

import contextlib

from bayplan.cmd.checks.installation import Installation
from bayplan.cmd.checks.results import Findings, warning
from bayplan.conf import opts
from bayplan.model.policy import Filter
from bayplan.openstack.cells.database import CellDatabases
from bayplan.openstack.reader import OpenStackSource
from bayplan.tracker.topology import TopologyRules
from bayplan.tracker.tracker import Tracker


def sources(installation: Installation) -> Findings:
    conf = installation.engine
    if not installation.reads_hardware:
        nova = installation.scheduler
        if nova.runs(Filter.NUMA, Filter.PCI) or nova.pci_aliases:
            yield warning(
                "Nova schedules by NUMA cells or PCI devices, and plans that "
                "need them will be unchecked: set [tracker] cell_database, "
                "or describe the hosts in [topology] file"
            )
        return
    rules = TopologyRules(file=conf.topology.file)
    with contextlib.closing(
        CellDatabases(conf.tracker.cell_database)
    ) as cells:
        source = OpenStackSource(installation.cloud)
        tracker = Tracker(source, rules, cells=cells)
        tracker.set_policy(opts.placement_policy(conf))
        tracker.sync()
    for problem in tracker.status()["unknown_hardware"]:
        yield warning(f"Unknown hardware on {problem}")
