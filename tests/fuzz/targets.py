"""One function for each reader. It takes bytes, as a file or a call brings.

It returns if they are accepted, and raises `checks.Refused` if they are turned
away properly. Any other exception is a fault in Bayplan.
"""

import contextlib
import dataclasses
import json
import tempfile
from collections.abc import Callable
from typing import NamedTuple

from bayplan.formats import (
    heat,
    loading,
    manifest,
    plan,
    saved_plan,
    snapshot,
    stack_record,
)
from bayplan.formats.heat import environments, stored, summary
from bayplan.formats.heat.language import parsing
from bayplan.formats.text import plans
from bayplan.model.errors import Conflict
from bayplan.model.plan_options import DEFAULT_OPTIONS
from bayplan.model.stack_record import StackPolicy, key_of
from bayplan.planner import planning
from bayplan.planner import saved_plans as revival
from bayplan.planner.capacity import counting
from bayplan.planner.stacks import preview
from bayplan.planner.stacks.grouping import Grouping, StackSettings
from bayplan.tracker.static import StaticSource
from bayplan.tracker.topology import TopologyRules
from bayplan.tracker.tracker import Tracker
from tests.fuzz import checks, corpus, notification_target
from tests.fuzz.checks import Refused, refusable
from tests.unit import builders

CLOUD, SHOP = corpus.cloud(), corpus.shop()
PLAN = planning.plan(CLOUD, SHOP, builders.endless())
FILES = {
    "node.yaml": corpus.example("heat/node.yaml").decode(),
    "boot.sh": "IP",
}
BUNDLE = {
    "template": parsing.parse(corpus.sample("template.yaml").decode(), ""),
    "files": FILES,
    "name": "shop",
}
STACK = heat.read(BUNDLE)


@contextlib.contextmanager
def _opened(data):
    """Give a document, whose faults get a line as they do in a command."""
    with refusable():
        file = loading.parse(data, "file", loading.MANIFEST_LIMITS)
        with file.blamed():
            yield file.doc


def _text(data):
    return data.decode(errors="backslashreplace")


def read_manifest(data):
    with _opened(data) as doc:
        deployment = manifest.read(doc, "alpha", "file")
    checks.manifest_survives(deployment)
    expanded = manifest.expand(deployment)
    checks.printable(plans.expansion(deployment.name, expanded))
    with contextlib.suppress(Refused):
        checks.can_be_planned(CLOUD, deployment)
        with refusable():
            copies = counting.of_deployment(CLOUD, deployment, checks.budget())
        checks.printable(plans.capacity(plan.write_capacity(copies)))


def read_snapshot(data):
    with _opened(data) as doc:
        cloud = snapshot.read(doc, "file")
    checks.cloud_survives(cloud)
    checks.can_be_looked_after(cloud)
    for deployment in (SHOP, *cloud.ledger.deployments.values())[:2]:
        with contextlib.suppress(Refused):
            checks.can_be_planned(cloud, deployment)


def read_both(data):
    """A manifest and a snapshot that change together, as in tests/cases."""
    with _opened(data) as doc:
        case = doc if isinstance(doc, dict) else {}
        cloud = snapshot.read(case.get("cloud"))
        deployment = manifest.read(case.get("request"), cloud.default_project)
    checks.can_be_planned(cloud, deployment)


def read_saved_plan(data):
    with _opened(data) as doc:
        found = saved_plan.read(doc, "file")
    with contextlib.suppress(Conflict):
        revived = revival.restore(CLOUD, SHOP, DEFAULT_OPTIONS, found, PLAN)
        checks.can_be_shown(revived, CLOUD)


def _read_stack(bundle):
    with refusable():
        stack = heat.read(bundle, [each.path for each in STACK.servers])
    again = stored.load(checks.as_json(stored.dump(stack)))
    assert again == stack, "the stack changed on its way"
    checks.printable(summary.as_text("file", summary.write(stack)))
    # On record it is a deployment, in the snapshots of the whole cloud.
    key, setting = (
        key_of("alpha", "shop"),
        StackSettings.of(CLOUD.heat, "alpha"),
    )
    grouped = Grouping(key, stack, stack.servers, setting, {}, {}).deployment
    for doc in checks.as_files(manifest.write(grouped)):
        manifest.read(doc, "alpha")
    with contextlib.suppress(Refused):
        _preview(CLOUD, stack, STACK)


def _preview(cloud, stack, before):
    with refusable():
        budget = checks.budget()
        answer = preview.plan(cloud, "alpha", "shop", stack, before, budget)
    checks.can_be_shown(answer, cloud)


def read_template(data):
    _read_stack(BUNDLE | {"template": _text(data)})


def read_bundle(data):
    """All that `plan_stack` takes: a template with its files and inputs."""
    try:
        bundle = json.loads(data)
    except (RecursionError, ValueError):
        raise Refused("the bus drops what is not JSON") from None
    _read_stack(bundle)


def read_environment(data):
    types = {"count": "number", "zones": "comma_delimited_list"}
    types |= {"extra": "json", "flavor": "string", "large": "boolean"}
    with refusable():
        loaded = [
            ("file", environments.check(parsing.parse(text, "file"), "file"))
            for text in map(_text, (corpus.sample("environment.yaml"), data))
        ]
        merged = environments.merge(loaded, types)
    _read_stack(BUNDLE | {"environment": merged})


def read_rules(data):
    with _opened(data) as doc:
        named = stack_record.read_named_rules(doc, "file")
    cloud = dataclasses.replace(CLOUD, heat=StackPolicy(named))
    checks.cloud_survives(cloud)
    with contextlib.suppress(Refused):
        _preview(cloud, STACK, None)


def read_topology(data):
    with tempfile.NamedTemporaryFile() as file:
        file.write(data)
        file.flush()
        with refusable():
            rules = TopologyRules(file=file.name)
            tracker = Tracker(StaticSource(CLOUD), rules)
        tracker.sync()
    checks.as_json(tracker.status())
    checks.cloud_survives(tracker.snapshot())


class Target(NamedTuple):
    read: Callable[[bytes], None]
    # Each of these is accepted.
    samples: list[bytes]


def _encoded(*docs):
    return list(map(corpus.encoded, docs))


_CASES = corpus.cases()
_INPUTS = {
    "environment": parsing.parse(_text(corpus.sample("environment.yaml")), ""),
    "parameters": {"flavor": "large"},
    "sizes": {"jobs": 3},
    "removed": {"web": ["1"]},
    "ids": {"web/2": "uuid-1"},
}
_NESTED = FILES | {"node.yaml": parsing.parse(FILES["node.yaml"], "")}

TARGETS = {
    "manifest": Target(
        read_manifest,
        [corpus.sample("manifest.yaml"), corpus.example("application.yaml")],
    ),
    "snapshot": Target(
        read_snapshot,
        [corpus.sample("snapshot.yaml"), corpus.example("busy.yaml")],
    ),
    "hardware": Target(read_snapshot, [corpus.sample("hardware.yaml")]),
    "both": Target(
        read_both,
        _encoded(
            *(
                {"cloud": case["cloud"], "request": case["request"]}
                for case in _CASES
                if case.get("request")
            )
        ),
    ),
    "saved-plan": Target(
        read_saved_plan,
        _encoded(plan.write(PLAN), plan.for_tenant(plan.write(PLAN))),
    ),
    "template": Target(
        read_template,
        [corpus.sample("template.yaml"), corpus.sample("cloudformation.json")],
    ),
    "bundle": Target(
        read_bundle, _encoded(BUNDLE | _INPUTS | {"files": _NESTED})
    ),
    "environment": Target(
        read_environment,
        [corpus.sample("environment.yaml"), corpus.example("heat/site.yaml")],
    ),
    "rules": Target(read_rules, [corpus.sample("rules.yaml")]),
    "topology": Target(
        read_topology,
        [
            corpus.sample("topology.yaml"),
            corpus.example("hardware/topology.yaml"),
        ],
    ),
    "notifications": Target(
        notification_target.hear, _encoded(*notification_target.SAMPLES)
    ),
}
