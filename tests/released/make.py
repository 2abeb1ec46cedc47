"""Write this release's set: python -m tests.released.make

The real engine lives through a story on a fake Nova, and is caught halfway
through its last plan, with events that it has yet to send.
"""

import contextlib
import shutil
import tempfile
import threading
from unittest import mock

from bayplan.formats import (
    dumping,
    loading,
    manifest,
    move_plan,
    plan,
    snapshot,
    stack_record,
)
from bayplan.model.delegation import Delegation
from bayplan.model.deployment import DeploymentKey
from bayplan.model.stack_record import StackPolicy
from bayplan.planner import moves, planning
from bayplan.service.notifications.outbox import Outbox
from bayplan.store.database import Database
from bayplan.store.delegations import DelegationStore
from bayplan.store.service_records import ServiceRecords
from tests import released
from tests.fuzz import corpus
from tests.released import dumps
from tests.support.fake_nova import FakeNova
from tests.unit import builders
from tests.unit.service import story
from tests.unit.service.heat import test_stacks
from tests.unit.service.story import eventually

ADMIN = story.ADMIN | {"user_id": "operator"}
ALPHA = story.ALPHA | {"user_id": "owner"}
SERVICE = test_stacks.SERVICE


def app(name, count=1, rule=None, **group):
    return story.manifest(name, count, rule, **{"image": "one"} | group)


def with_own_resources():
    """Return a template that fills the optional fields of a stack's record."""

    def of_type(sort, **properties):
        return {"type": sort, "properties": properties}

    hints = {"different_host": {"get_resource": "a"}, "query": "[]"}
    member = test_stacks.server(
        flavor={"get_resource": "size"}, scheduler_hints=hints
    )
    members = of_type(
        "OS::Heat::ResourceGroup",
        resource_def=member,
        removal_policies=[{"resource_list": ["0"]}],
    )
    return test_stacks.template(
        size=of_type("OS::Nova::Flavor", vcpus=1, ram=512, disk=1),
        rack=of_type("OS::Nova::HostAggregate", name="r", hosts=["node5"]),
        quota=of_type("OS::Nova::Quota", project="alpha", cores=-1),
        a=test_stacks.server(availability_zone="az1:node5")
        | {"deletion_policy": "Retain"},
        w=members | {"update_policy": {"rolling_update": {}}},
    )


def with_cells(cloud):
    """Add a host that takes only pinned servers, and their flavor."""
    sample = loading.load_file(corpus.SAMPLES / "hardware.yaml")
    host = {key: sample["hosts"]["h1"][key] for key in ("numa", "pci")}
    capacity = {"PCPU": 8, "MEMORY_MB": 8192}
    cloud["hosts"]["gpu0"] = host | {"capacity": capacity}
    cloud["flavors"]["pinned"] = sample["flavors"]["large"]
    return cloud | {"pci_aliases": sample["pci_aliases"]}


class Story:
    def __init__(self, embedded, nova):
        self.embedded, self.nova = embedded, nova
        self.keyed, self.reads = [], []

    def ask(self, context, method, **arguments):
        answer = dumps.call(self.embedded, context, method, arguments)
        return {
            "context": context,
            "method": method,
            "arguments": arguments,
            "answer": answer,
        }

    def do(self, context, method, **arguments):
        key = f"key-{len(self.keyed)}"
        call = self.ask(context, method, key=key, **arguments)
        answer = call.pop("answer")
        self.keyed.append(call | {"id": answer["id"]})
        return answer

    def run(self, status, context, method, **arguments):
        plan_id = self.do(context, method, **arguments)["id"]
        client = self.embedded.client
        eventually(lambda: client.get_run(ADMIN, plan_id)["status"] == status)
        self.reads.append(("get_run", {"plan_id": plan_id}))
        return plan_id

    def deploy(self):
        shop = app("shop", 2, "anti-affinity", disk=2, user_data="#!/bin/sh")
        shop["groups"]["db"] |= {
            "networks": [{"name": "net", "addresses": "192.0.2.10-192.0.2.11"}]
        }
        shop["groups"]["web"] = {"flavor": "large", "image": "one", "max": 3}
        self.run("completed", ALPHA, "apply", manifest=shop)
        self.run(
            "completed", ALPHA, "scale", deployment="shop", group="web", by=1
        )
        self.nova.bad_images.add("bad")
        failing = app("wiki", image="bad")
        self.run("rolled-back", ALPHA, "apply", manifest=failing)
        self.run(
            "paused", ALPHA, "apply", manifest=failing, on_failure="pause"
        )

    def reserve(self):
        for each in app("edge", flavor="pinned"), app("mail"), app("news"):
            answer = self.do(ALPHA, "reserve", manifest=each)
            self.reads.append(("get_plan", {"plan_id": answer["id"]}))
            self.reads.append(("get_hold", {"hold_id": answer["hold"]["id"]}))
        self.do(ALPHA, "release", hold_id=answer["hold"]["id"])
        # One more than there are hosts in service.
        wide = app("wide", 6, "anti-affinity")
        self.run(
            "waiting", ALPHA, "reserve", manifest=wide, wait_for_room=3600
        )
        self.do(
            SERVICE,
            "reserve_stack",
            stack=test_stacks.template(
                a=test_stacks.server(),
                b=test_stacks.server(),
                apart=test_stacks.rule("anti-affinity", "a", "b"),
            ),
            stack_id="stack-1",
            name="forum",
            project="alpha",
        )
        self.do(
            SERVICE,
            "reserve_stack",
            stack=with_own_resources(),
            stack_id="stack-2",
            name="router",
            project="alpha",
            roles=["admin"],
        )

    def drain(self):
        (machine,) = self.nova.of("shop/db-0")
        self.run("completed", ADMIN, "drain", hosts=[machine.host], apply=True)
        self.embedded.engine.tracker.sync()

    def propose(self):
        """Plans that are stored, to be carried out later."""
        for answer in (
            self.do(ADMIN, "maintain", all_hosts=True, within="rack"),
            self.do(ADMIN, "rebalance", aim="room", flavor="large"),
        ):
            self.reads.append(("get_plan", {"plan_id": answer["id"]}))

    def break_a_rule(self):
        """The rule monitor finds it, and a repair is proposed."""
        (first,), (second,) = map(self.nova.of, ("shop/db-0", "shop/db-1"))
        client = self.embedded.client
        before = len(list(client.list_plans(ADMIN)))
        first.host = second.host
        self.embedded.engine.tracker.sync()
        eventually(lambda: len(list(client.list_plans(ADMIN))) > before)
        proposal = next(client.list_plans(ADMIN))["id"]
        self.reads.append(("get_plan", {"plan_id": proposal}))
        return proposal

    def answers(self):
        reads = [*self.reads, ("list_deployments", {}), ("list_holds", {})]
        return [self.ask(ADMIN, method, **more) for method, more in reads]

    @contextlib.contextmanager
    def halfway(self):
        """Nova has made the second of three servers, and not yet said so."""
        caught, freed = threading.Event(), threading.Event()

        def intercept(method, path, body, do):
            answer = do()
            if path == "/servers" and body["server"]["name"] == "app-0":
                caught.set()
                freed.wait()
            return answer

        blog = app("blog", user_data="#cloud-config")
        for name, needs in ("app", "db"), ("web", "app"):
            blog["groups"][name] = blog["groups"]["db"] | {"depends_on": needs}
        eventually(
            lambda: not self.embedded.client.get_status(ADMIN)["unsent_events"]
        )
        self.nova.intercept = intercept
        with mock.patch.object(Outbox, "flush"):
            try:
                plan_id = self.do(ALPHA, "apply", manifest=blog)["id"]
                eventually(caught.is_set)
                yield plan_id
            finally:
                freed.set()


def live(url):
    """Return the files that tell of an engine, by name."""
    cloud = with_cells(story.cloud_doc(6, room=8, policy={"fill": "spread"}))
    nova = FakeNova(snapshot.read(cloud), instant=True)
    nova.project_resources.add_network("net", "192.0.2.0/24", owner="alpha")
    with dumps.engine(url, nova) as embedded:
        with contextlib.closing(Database(embedded.conf)) as database:
            ServiceRecords(database).heartbeat(dumps.REGION, "engine-1", 1)
            # A set has its documents unpacked, so no key is needed.
            database.encrypts = True
            DelegationStore(database, dumps.REGION, database.writing).put(
                DeploymentKey("alpha", "shop"),
                Delegation("credential", "secret", "owner"),
            )
        told = Story(embedded, nova)
        told.deploy()
        told.drain()
        told.reserve()
        told.propose()
        calls = {"proposal": told.break_a_rule(), "reads": told.answers()}
        with told.halfway() as plan_id:
            return {
                "calls.json": calls
                | {"halfway": plan_id, "keyed": told.keyed},
                "database.json": dumps.dump_database(url),
                "cloud.json": dumps.dump_cloud(nova),
            }


def documents():
    """Return what this release makes of the samples, by file name."""
    cloud, shop, budget = corpus.cloud(), corpus.shop(), builders.endless()
    rules = loading.load_file(corpus.SAMPLES / "rules.yaml")
    hardware = loading.load_file(corpus.SAMPLES / "hardware.yaml")
    return {
        "manifest.json": manifest.write(shop),
        "snapshot.json": snapshot.write(cloud),
        "hardware.json": snapshot.write(snapshot.read(hardware)),
        "rules.json": stack_record.write_policy(
            StackPolicy(stack_record.read_named_rules(rules, "rules"))
        ),
        "plan.json": plan.write(planning.plan(cloud, shop, budget)),
        "moves.json": move_plan.write(moves.repair(cloud, budget)),
        "audit.json": move_plan.write_audit(moves.audit(cloud, budget)),
    }


def main():
    with (
        tempfile.TemporaryDirectory() as scratch,
        mock.patch("socket.gethostname", return_value="controller"),
    ):
        files = live(f"sqlite:///{scratch}/db")
    folder = released.HOME / files["database.json"]["revision"]
    # A second set at one revision is 0006.2, and so on.
    if earlier := len(list(released.HOME.glob(f"{folder.name}*/"))):
        folder = folder.with_name(f"{folder.name}.{earlier + 1}")
    shutil.copytree(corpus.SAMPLES, folder / "documents")
    shutil.copy(corpus.EXAMPLES / "heat/node.yaml", folder / "documents")
    files |= {f"documents/{name}": doc for name, doc in documents().items()}
    for name, doc in files.items():
        (folder / name).write_text("".join(dumping.as_json(doc)))
    print(folder)


if __name__ == "__main__":
    main()
