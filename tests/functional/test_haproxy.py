"""What Bayplan writes for a balancer, under the real HAProxy."""

import concurrent.futures
import contextlib
import functools
import subprocess
import threading
from pathlib import Path

import fixtures
import hypothesis
import testtools
from hypothesis import strategies as st

from bayplan.executor.haproxy import guest
from bayplan.executor.haproxy.config import Backend, render
from bayplan.formats import balancer
from tests.functional import balancer_rig as rig
from tests.support import services
from tests.unit.formats.test_balancer import balancers

HOSTILE = (
    "web\nlisten stolen\n  bind 127.0.0.1:1",
    "a\" b' #c \\ ${HOME} $PATH %[src]",
    ".if 0",
    "\N{RIGHT-TO-LEFT OVERRIDE}\0\udc80",
    "x" * 5000,
    "",
)
# Each starts a process.
EXAMPLES = hypothesis.settings().max_examples // 2
_names = st.text() | st.sampled_from(HOSTILE)
_backends = st.lists(st.builds(Backend, _names, st.ip_addresses().map(str)))


class _Story(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.haproxy = services.program("haproxy")
        self.address = rig.own_address()
        self.http, self.tcp = rig.free_ports(self.address, 2)
        self.first = self.useFixture(rig.Member("web-0"))

    def member(self, name):
        return self.useFixture(rig.Member(name, self.first.port))

    def config(self, *members, group="web", **keys):
        to = {"members": [group], "member_port": self.first.port}
        listeners = [
            {"port": self.http, "protocol": "http", **to},
            {"port": self.tcp, "protocol": "tcp", **to},
        ]
        return render(
            balancer.parse({"listeners": listeners, **keys}),
            {group: [Backend(each.name, each.address) for each in members]},
            bind=[self.address],
            user=None,
        )

    def boot(self, config):
        return self.useFixture(rig.Guest(self.haproxy, config))

    def answers(self, source=None):
        """Who answers a few requests, at either listener."""
        ports = [self.http, self.tcp] * 6
        return {rig.ask_once(self.address, port, source) for port in ports}


class Configuration(_Story):
    def test_haproxy_accepts_whatever_the_manifest_may_say(self):
        file = Path(self.useFixture(fixtures.TempDir()).path, "haproxy.cfg")

        @hypothesis.settings(max_examples=EXAMPLES)
        @hypothesis.given(balancers(), st.data())
        def check(drawn, data):
            members = {name: data.draw(_backends) for name in drawn.members}
            file.write_text(render(drawn, members))
            # With -c it binds and sends nothing. -dW fails on warnings too.
            argv = [self.haproxy, "-c", "-dW", "-f", file]
            done = subprocess.run(argv, capture_output=True, text=True)
            self.assertEqual(0, done.returncode, done.stderr)

        check()

    def test_hostile_names_and_paths_stay_text(self):
        members = [self.member(f"web-{n}") for n in range(len(HOSTILE))]
        path = "/up'\"#${HOME}\\x41%20%[src]"
        plain = self.config(*members, monitor={"path": "/up"})
        renamed = [
            Backend(name, each.address)
            for name, each in zip(HOSTILE, members, strict=True)
        ]
        config = self.config(*renamed, group='"#$', monitor={"path": path})
        self.boot(config)

        self.assertEqual(
            [len(line.split()) for line in plain.splitlines()],
            [len(line.split()) for line in config.splitlines()],
        )
        self.assertEqual({each.name for each in members}, self.answers())
        rig.wait_until(lambda: path in members[0].paths)

    def test_a_listener_without_members_turns_requests_away(self):
        self.boot(self.config())
        self.assertEqual({503, "refused"}, self.answers())

    def test_only_allowed_sources_are_let_in(self):
        sources = ["127.1.0.0/16", "127.3.3.3", "::/0"]
        self.boot(self.config(self.first, allowed_sources=sources))
        self.assertEqual({"web-0"}, self.answers("127.1.2.3"))
        self.assertEqual({"web-0"}, self.answers("127.3.3.3"))
        self.assertEqual({"refused"}, self.answers("127.3.3.4"))

    def test_ipv6_ranges_admit_no_ipv4_client(self):
        self.boot(self.config(self.first, allowed_sources=["::/0"]))
        self.assertEqual({"refused"}, self.answers())

    def test_a_member_leaves_and_returns_at_the_thresholds(self):
        monitor = {
            "path": "/up",
            "interval": 1,
            "timeout": 60,
            "unhealthy_threshold": 2,
            "healthy_threshold": 1,
        }
        # HAProxy starts by trusting a member only as far as one failure.
        checks = [200, 500, 500, 200, 200]
        before_each_check = []

        def check(path):
            if path == "/":
                return 200, "up"
            before_each_check.append(rig.ask_once(self.address, self.http))
            return (checks.pop(0) if checks else 200), ""

        self.first.answer = check
        self.boot(self.config(self.first, monitor=monitor))
        rig.wait_until(lambda: not checks)
        self.assertEqual(["up", "up", "up", 503, "up"], before_each_check[:5])


class Refreshing(_Story):
    def setUp(self):
        super().setUp()
        self.nova = self.useFixture(rig.Metadata())
        self.original = self.config(self.first)
        self.guest = self.boot(self.original)

    def publish(self, *members):
        """Change the members, and wait for the guest's HAProxy to follow."""
        loads = self.guest.loads()
        self.nova.keys = self.nova.keys | guest.metadata(self.config(*members))
        rig.wait_until(lambda: self.guest.loads() > loads)

    def settle(self):
        rig.wait_until(lambda: len(self.guest.workers()) == 1)

    @contextlib.contextmanager
    def traffic(self):
        """Clients of both listeners, one of which keeps its connection."""
        answers, over = [], threading.Event()
        kept = rig.connect(self.address, self.http)
        self.addCleanup(kept.close)

        def client(request):
            for _ in range(20_000):
                answers.append(request())
                if over.wait(0.002):
                    break

        with concurrent.futures.ThreadPoolExecutor() as pool:
            clients = [
                pool.submit(client, functools.partial(*request))
                for request in (
                    (rig.ask, kept),
                    (rig.ask_once, self.address, self.http),
                    (rig.ask_once, self.address, self.tcp),
                )
            ]
            try:
                yield answers
            finally:
                over.set()
        for each in clients:
            each.result()

    def test_every_request_succeeds_while_all_members_are_replaced(self):
        self.guest.follow(self.nova)
        serving = [self.first, self.member("web-1")]
        self.publish(*serving)
        with self.traffic() as answers:
            rig.wait_until(lambda: {"web-0", "web-1"} <= set(answers))
            for name in ("web-2", "web-3", "web-4"):
                serving.append(self.member(name))
                self.publish(*serving)
                rig.wait_until(lambda: serving[-1].name in answers)
                leaver = serving.pop(0)
                self.publish(*serving)
                self.settle()
                leaver.stop()

        self.assertEqual({f"web-{n}" for n in range(5)}, set(answers))
        self.assertEqual({"web-3", "web-4"}, self.answers())

    def test_a_request_outlives_its_members_leaving(self):
        self.guest.follow(self.nova)
        with concurrent.futures.ThreadPoolExecutor() as pool:
            slow = pool.submit(
                rig.ask_once, self.address, self.http, path="/slow"
            )
            rig.wait_until(lambda: "/slow" in self.first.paths)
            self.publish(self.member("web-1"))
            rig.wait_until(lambda: self.answers() == {"web-1"})
            self.first.proceed.set()
            self.assertEqual("web-0", slow.result())

    def test_faults_leave_the_configuration_alone_until_they_end(self):
        second = self.member("web-1")
        good = guest.metadata(self.config(second))
        part = guest.PREFIX + "0"
        self.guest.follow(self.nova)
        for status, keys in (
            (200, {}),
            (200, good | {part: guest.metadata(self.original)[part]}),
            (200, {key: good[key] for key in good.keys() - {part}}),
            (200, guest.metadata("frontend broken\n  no such words\n")),
            (503, good),
        ):
            self.nova.status = status
            self.nova.keys = keys
            self.nova.wait_until_handled()
            self.assertEqual(self.original, self.guest.file.read_text())
        self.assertEqual(1, self.guest.loads())
        self.assertIn("does not match its digest", self.guest.said())

        self.nova.keys = good | {guest.PREFIX + "99": "left over"}
        self.nova.status = 200
        rig.wait_until(lambda: self.answers() == {"web-1"})

    def test_a_failed_reload_puts_the_file_back(self):
        self.nova.keys = guest.metadata(self.config())
        self.guest.follow(self.nova, reload="false")
        rig.wait_until(lambda: "false failed" in self.guest.said())
        self.nova.keys = {}
        self.nova.wait_until_handled()
        self.assertEqual(self.original, self.guest.file.read_text())

    def test_unchanged_metadata_causes_no_more_reloads(self):
        self.guest.follow(self.nova)
        self.publish(self.first)
        self.nova.wait_until_handled()
        self.assertEqual(1, self.guest.said().count("reloaded"))
