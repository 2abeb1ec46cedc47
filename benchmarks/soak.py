"""An engine's memory and rows late in steady traffic, beside early in it."""

import contextlib
import statistics
import sys
import threading
import time
import uuid
from collections import Counter
from concurrent import futures

import sqlalchemy as sa

from bayplan.model.errors import InvalidInput, TooLarge
from bayplan.store import tables
from benchmarks import clouds
from benchmarks.rig import OPERATOR, PATIENCE, Engine, Rig
from benchmarks.rows import Row, require
from benchmarks.traffic import Traffic

MOST_MEMORY = 1.1
MOST_ROWS = 1.25
SERVICE = {"roles": ["service"]}
_MOST_BYTES = 2**16


class SoakedEngine(Engine):
    def command(self, program, *words):
        usual = super().command(program, *words)
        if program != "bayplan-engine":
            return usual
        return [sys.executable, "-m", "benchmarks.soak_engine", *usual[1:]]

    def require_no_fault(self):
        fault = self.log.read_text().partition("Traceback")[2]
        require(not fault, f"the engine logged a fault: {fault[:9000]}")


class Tenants:
    """Each errand is by a new project, and leaves nothing that should last."""

    def __init__(self, client, hosts):
        self._client = client
        self._hosts = list(map(clouds.host_name, range(hosts)))

    def plan(self):
        plan = self._client.plan(self._member(), self._manifest(10))
        require(len(plan["servers"]) == 10, "some servers are not placed")

    def reserve(self):
        member, client = self._member(), self._client
        plan = client.reserve(member, self._manifest(10), key=_name())
        require(len(list(client.list_holds(member))) == 1, "nothing is held")
        client.release(member, plan["hold"]["id"], key=_name())

    def abandon(self):
        manifest = self._manifest(2)
        plan = self._client.reserve(self._member(), manifest, key="k", ttl=5)
        require(plan["hold"], "nothing is held")

    def apply(self):
        member, manifest = self._member(), self._manifest(2)
        for state in "present", "absent":
            wanted = manifest | {"state": state}
            plan = self._client.apply(member, wanted, key=_name())
            while not (run := self._client.get_run(member, plan["id"]))[
                "ended"
            ]:
                time.sleep(0.2)
            require(run["status"] == "completed", f"{run['failure']}")

    def wait_in_vain(self):
        manifest = self._manifest(len(self._hosts) + 1)
        plan = self._client.reserve(
            self._member(), manifest, key="k", wait_for_room=5
        )
        require(plan["run"]["status"] == "waiting", "it does not wait")

    def heat(self):
        stack, project, client = _name(), _name(), self._client
        server = {"flavor": "small", "image": "one", "networks": [{}]}
        template = {
            "heat_template_version": "2021-04-16",
            "resources": {
                "a": {"type": "OS::Nova::Server", "properties": server}
            },
        }
        plan = client.reserve_stack(
            SERVICE,
            {"template": template},
            stack_id=stack,
            name=stack,
            key="k",
            project=project,
        )
        require(plan["hold"], "the stack has no hold")
        size = {"name": "small", "vcpus": 1, "ram_mb": 2048}
        client.filter_hosts(
            SERVICE,
            server=_name(),
            project=project,
            size=size,
            hosts=self._hosts,
        )
        client.end_stack(SERVICE, stack, key="k", complete=True, deleted=True)

    def blunder(self):
        for kind, size in (InvalidInput, 1), (TooLarge, _MOST_BYTES):
            try:
                self._client.plan(self._member(), {_name(): "x" * size})
            except InvalidInput as error:
                require(type(error) is kind, repr(error))
            else:
                require(False, "a bad manifest was planned")

    def _member(self):
        return {"roles": ["member"], "project_id": _name(), "user_id": _name()}

    def _manifest(self, count):
        group = f"g{_name()[:8]}"
        apart = {"type": "anti-affinity", "level": "host", "max": 1}
        return {
            "version": 1,
            "name": f"d{_name()}",
            "groups": {
                group: {"flavor": "small", "image": "one", "count": count}
            },
            "rules": [apart | {"members": [group]}],
        }


def run(minutes=15, hosts=200):
    """The first fifth warms up. The second is early, and the last late."""
    with Rig() as rig, contextlib.ExitStack() as undo:
        engine, client = rig.engine(
            clouds.snapshot(hosts, with_servers=False),
            kind=SoakedEngine,
            tracker={"sync_interval": 30},
            limits={"max_call_size": _MOST_BYTES},
            events={"topics": "soak"},
        )
        undo.callback(engine.require_no_fault)
        heard = rig.bus.listen("bayplan", "soak")
        database = sa.create_engine(engine.sections["database"]["connection"])
        undo.callback(database.dispose)
        traffic = Traffic(rig.broker.amqp_url, hosts)
        undo.callback(traffic.close)
        tenants = Tenants(client, hosts)

        def notify():
            traffic.send(traffic.story())

        # With the seconds between one and the next.
        errands = {
            tenants.plan: 0.25,
            tenants.reserve: 0.5,
            tenants.abandon: 2,
            tenants.apply: 2,
            tenants.wait_in_vain: 5,
            tenants.heat: 2,
            tenants.blunder: 2,
            notify: 2,
        }
        done, samples = _soak(
            errands,
            minutes * 60,
            lambda: (engine.megabytes(), _rows(database)),
        )
        status = client.get_status(OPERATOR)

    notifications = sum(status["tracker"]["notifications"].values())
    require(
        notifications and heard.qsize(), "notifications or events did not flow"
    )
    work = ", ".join(f"{count:,} {name}" for name, count in done.items())
    print(
        f"Did {work}: {notifications:,} notifications, "
        f"{heard.qsize():,} events"
    )
    fifth = len(samples) // 5
    measures = ("memory", "MB", MOST_MEMORY), ("database", "rows", MOST_ROWS)
    for (name, unit, most), series in zip(
        measures, zip(*samples, strict=True), strict=True
    ):
        fifths = [
            statistics.median(series[n * fifth :][:fifth]) for n in range(5)
        ]
        ratio = fifths[-1] / fifths[1]
        yield Row(
            f"{name} in the last fifth of a soak of {minutes:g} minutes",
            f"{fifths[-1]:,.0f} {unit}",
            f"in the second: {fifths[1]:,.0f} {unit} (all five: "
            f"{'; '.join(f'{each:,.0f}' for each in fifths)})",
            ratio,
            f"at most {most} times",
            ratio <= most,
        )


def _soak(errands, seconds, sample):
    """Repeat each errand on its own thread, until one fails or time is up."""
    over, done, samples = threading.Event(), Counter(), []

    def repeat(work, interval):
        due = time.monotonic()
        try:
            while not over.wait(due - time.monotonic()):
                due = max(due + interval, time.monotonic())
                work()
                done[work.__name__] += 1
        finally:
            over.set()

    with futures.ThreadPoolExecutor(len(errands)) as threads:
        running = [threads.submit(repeat, *each) for each in errands.items()]
        try:
            while len(samples) < 100 and not over.wait(seconds / 100):
                samples.append(sample())
        finally:
            over.set()
        for each in running:
            each.result(PATIENCE)
    return done, samples


def _rows(database):
    with database.connect() as connection:
        return sum(
            connection.scalar(sa.select(sa.func.count()).select_from(table))
            for table in tables.METADATA.tables.values()
        )


def _name():
    return uuid.uuid4().hex
