"""Earlier releases' databases. tests/functional opens them on MariaDB too."""

import threading

import fixtures
import sqlalchemy as sa
import testtools
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from futurist import _thread

from bayplan.model.errors import Conflict
from bayplan.store import tables
from tests import released
from tests.released import dumps
from tests.unit.service.story import ADMIN, eventually


class Upgrade:
    """Mixed into one test case for each set, which is its `folder`."""

    def url(self):
        return f"sqlite:///{self.useFixture(fixtures.TempDir()).path}/db"

    def setUp(self):
        super().setUp()
        self.log = self.useFixture(fixtures.FakeLogger())
        # Or the engine's stop waits seconds for its idle threads.
        self.patch(_thread.ThreadWorker, "MAX_IDLE_FOR", 0.02)
        self.rows = released.load(self.folder / "database.json")
        self.calls = released.load(self.folder / "calls.json")
        self.nova = dumps.load_cloud(released.load(self.folder / "cloud.json"))
        self.thawed = threading.Event()
        self.nova.intercept = lambda *call: self.thawed.wait() and call[-1]()
        self.database = self.url()
        dumps.load_database(self.database, self.rows)
        self.embedded = self.enterContext(
            dumps.engine(self.database, self.nova)
        )
        self.addCleanup(self.thawed.set)
        self.client = self.embedded.client

    def repeat(self, call, **changes):
        arguments = call["arguments"] | changes
        return dumps.call(
            self.embedded, call["context"], call["method"], arguments
        )

    def ended(self, plan_id):
        eventually(lambda: self.client.get_run(ADMIN, plan_id)["ended"])
        return self.client.get_run(ADMIN, plan_id)["status"]

    def test_all_that_was_stored_is_still_told(self):
        with sa.create_engine(
            self.database, poolclass=sa.NullPool
        ).begin() as c:
            context = MigrationContext.configure(c)
            self.assertEqual([], compare_metadata(context, tables.METADATA))

        for call in self.calls["reads"]:
            answer = self.repeat(call)
            if "items" in answer:
                # The last plan began after these were read.
                answer["items"] = [
                    each
                    for each in answer["items"]
                    if each.get("name") != "blog"
                ]
            for each in call["answer"].get("items", ()):
                # A stack now has the status of Heat's operation.
                if each.get("name") == "heat:forum" and "health" in each:
                    each["status"] = "running"
            self.assertEqual(
                [], released.lost(call["answer"], answer), call["method"]
            )
        kept = self.embedded.engine.region.store.delegations.load()
        self.assertEqual(
            [r["document"]["body"] for r in self.rows.get("delegations", ())],
            [vars(each) for each in kept.values()],
        )
        events = [row["document"]["body"] for row in self.rows["events"]]
        told = list(self.client.list_events(ADMIN))
        self.assertEqual([], released.lost(events, told[: len(events)]))

        (region,) = self.rows["regions"]
        unsent = events[region["sent"] :]
        self.assertTrue(unsent)
        for event in unsent:
            heard = self.embedded.next_event(60)
            self.assertEqual(event["message_id"], heard["message_id"])

    def test_an_old_key_is_honoured(self):
        for call in self.calls["keyed"]:
            self.assertEqual(call["id"], self.repeat(call)["id"])

        plans = list(self.client.list_plans(ADMIN))
        self.assertEqual(len(self.rows["plans"]), len(plans))
        first = self.calls["keyed"][0]
        with testtools.ExpectedException(Conflict):
            self.client.apply(
                first["context"], **first["arguments"], force=True
            )

    def test_what_was_under_way_is_finished(self):
        by_status = {
            row["document"]["body"]["status"]: row["id"]
            for row in self.rows["runs"]
        }
        self.assertEqual(self.calls["halfway"], by_status["running"])
        self.thawed.set()

        self.assertEqual("completed", self.ended(by_status["running"]))
        made = [
            body["server"]
            for _, path, body in self.nova.calls
            if path == "/servers"
        ]
        # Its user data is "#cloud-config".
        self.assertEqual(
            [("web-0", "I2Nsb3VkLWNvbmZpZw==")],
            [(server["name"], server["user_data"]) for server in made],
        )

        self.client.resume(ADMIN, by_status["paused"], key="resume")
        self.assertEqual("completed", self.ended(by_status["paused"]))

        self.client.apply_plan(ADMIN, self.calls["proposal"], key="repair")
        self.assertEqual("completed", self.ended(self.calls["proposal"]))
        self.assertEqual([], self.client.audit(ADMIN)["violations"])

        for host in self.nova.compute:
            self.nova.set_service(host, disabled=False)
        self.embedded.engine.tracker.sync()
        self.assertEqual("placed", self.ended(by_status["waiting"]))

        shop = self.calls["keyed"][0]
        again = self.client.apply(
            shop["context"], shop["arguments"]["manifest"], check=True
        )
        self.assertEqual("unchanged", again["outcome"])
        self.assertNotIn("Traceback", self.log.output)


def for_each_set(story, module):
    """Return a test case for each set, by name."""
    cases = {}
    for folder in released.sets():
        name = f"From{folder.name.replace('.', '_')}"
        members = {"folder": folder, "__module__": module}
        cases[name] = type(name, (story, testtools.TestCase), members)
    return cases


globals().update(for_each_set(Upgrade, __name__))


class SetsTest(testtools.TestCase):
    def test_the_newest_set_has_rows_in_each_of_its_tables(self):
        rows = released.load(released.sets()[-1] / "database.json")
        self.assertEqual([], [name for name in rows if not rows[name]])

    def test_a_document_may_gain_keys_but_not_lose_or_change_any(self):
        old = {"a": [{"b": None}], "c": 1}
        more = {"a": [{"b": None, "d": 2}], "c": 1}

        self.assertEqual([], released.lost(old, more))
        self.assertEqual(
            ["/a/0/b: None is now 'gone'", "/c: 1 is now 2"],
            released.lost(old, {"a": [{}], "c": 2}),
        )
