"""What the service's tests are told with."""

import contextlib
import datetime
import functools
import tempfile
import threading
import time
import uuid
from concurrent import futures
from pathlib import Path

import fixtures
import testtools
from futurist import _thread

from bayplan.conf import opts
from bayplan.formats import snapshot
from bayplan.model.deployment import MEMBER_KEY
from bayplan.service.embedded import Embedded
from bayplan.service.notifications.events import DATA
from bayplan.store import database
from tests.support import lock_guard

FLAVOR = {"vcpus": 4, "ram_mb": 4096, "disk_gb": 10}
ADMIN = {"roles": ["admin"], "project_id": "ops"}
ALPHA = {"roles": ["member"], "project_id": "alpha"}
BETA = {"roles": ["member"], "project_id": "beta"}


def cloud_doc(hosts=4, room=2, **more):
    """Hosts two to a rack, each with room for `room` servers."""
    capacity = {"VCPU": 4 * room, "MEMORY_MB": 4096 * room, "DISK_GB": 10**6}
    return {
        "version": 1,
        "flavors": {"large": FLAVOR},
        "hosts": {
            f"node{n}": {
                "topology": {"zone": "az1", "rack": f"cabinet{n // 2}"},
                "capacity": capacity,
            }
            for n in range(hosts)
        },
        **more,
    }


def manifest(name="shop", count=1, rule=None, level="host", **group):
    return {
        "version": 1,
        "name": name,
        "groups": {"db": {"count": count, "flavor": "large", **group}},
        "rules": [{"type": rule, "level": level, "members": ["db"]}]
        if rule
        else [],
    }


def instance(host, member=None, project="alpha", key=None, state="active"):
    """The payload of one of Nova's instance notifications."""
    flavor = {"name": "large", "vcpus": 4, "memory_mb": 4096, "root_gb": 10}
    flavor |= {"ephemeral_gb": 0, "swap": 0, "extra_specs": {}}
    now = datetime.datetime.now(datetime.UTC)
    return {
        "nova_object.name": "InstanceActionPayload",
        "nova_object.version": "1.9",
        "nova_object.data": {
            "uuid": key or str(uuid.uuid4()),
            "tenant_id": project,
            "host": host,
            "node": host,
            "state": state,
            "task_state": None,
            "image_uuid": "debian",
            "updated_at": f"{now:%Y-%m-%dT%H:%M:%SZ}",
            "metadata": {MEMBER_KEY: member} if member else {},
            "flavor": {
                "nova_object.version": "1.4",
                "nova_object.data": flavor,
            },
        },
    }


def hosts_of(plan):
    return [server["host"] for server in plan["servers"]]


def eventually(probe, seconds=60, pause=0.05):
    """Return the first true value that `probe` gives."""
    deadline = time.monotonic() + seconds
    while not (value := probe()):
        if time.monotonic() > deadline:
            raise AssertionError(f"{probe} did not come true")
        time.sleep(pause)
    return value


def at_once(count, action):
    """Run action(0), action(1)... together, and return the results."""
    ready = threading.Barrier(count)

    def run(number):
        ready.wait()
        return action(number)

    with futures.ThreadPoolExecutor(count) as pool:
        return list(pool.map(run, range(count)))


@functools.cache
def _empty_database():
    """Migrating takes longer than most tests, so they start from a copy."""
    with tempfile.NamedTemporaryFile() as file:
        conf = opts.new_conf()
        database.register_options(conf)
        conf.set_override("connection", f"sqlite:///{file.name}", "database")
        with contextlib.closing(database.Database(conf)) as made:
            made.sync()
        return file.read()


class EngineTest(testtools.TestCase):
    """An embedded engine whose clock stands still until it is moved."""

    def setUp(self):
        super().setUp()
        self.log = self.useFixture(fixtures.FakeLogger())
        self.folder = self.useFixture(fixtures.TempDir()).path
        self.time = datetime.datetime(2026, 1, 31, 12, tzinfo=datetime.UTC)
        self.region = f"test-{uuid.uuid4().hex}"
        self.embedded = None
        # Or each engine's stop waits seconds for its idle threads.
        self.patch(_thread.ThreadWorker, "MAX_IDLE_FOR", 0.02)
        lock_guard.install()
        lock_guard.offences.clear()
        self.addCleanup(self.assertEqual, [], lock_guard.offences)
        self.addCleanup(self.stop)

    def start(self, doc=None, live=None, **settings):
        """Start an engine, on the database of any that ran before."""
        self.stop()
        if not (file := Path(self.folder, "db")).exists():
            file.touch(0o600)
            file.write_bytes(_empty_database())
        settings = {
            "DEFAULT": {"region": self.region},
            "database": {"connection": f"sqlite:///{file}"},
            **settings,
        }
        cloud = snapshot.read(doc or cloud_doc())
        embedded = Embedded(cloud, settings, lambda: self.time, live)
        self.embedded = embedded.__enter__()
        self.engine, self.client = embedded.engine, embedded.client

    def stop(self):
        if self.embedded:
            self.embedded.__exit__()
            self.embedded = None

    def reserve(self, doc=None, context=ADMIN, key=None, **arguments):
        arguments.setdefault("project", "alpha" if context is ADMIN else None)
        return self.client.reserve(
            context,
            doc or manifest(),
            key=key or uuid.uuid4().hex,
            **arguments,
        )

    def boot(self, host, member=None, **more):
        payload = instance(host, member, **more)
        self.embedded.notify("instance.create.end", payload)
        self.engine.reconciler.settle()
        return payload["nova_object.data"]["uuid"]

    def delete(self, host, member, key):
        payload = instance(host, member, key=key, state="deleted")
        self.embedded.notify("instance.delete.end", payload)
        self.engine.reconciler.settle()

    def wait(self, seconds):
        self.time += datetime.timedelta(seconds=seconds)

    def hold(self, decision):
        return self.client.get_hold(ADMIN, decision["hold"]["id"])

    def history(self):
        events = self.client.list_events(ADMIN)
        return [e["event_type"].removeprefix("bayplan.") for e in events]

    def heard(self):
        event = self.embedded.next_event(60)
        return event["event_type"], event["payload"][DATA]
