"""`openstack bayplan`, over HTTP, to an engine on a fake Nova."""

import json
import os
import pathlib
import pty

import fixtures
import yaml

from bayplan.api import routes
from bayplanclient.osc import options
from tests.unit.api.story import ApiCase, shop
from tests.unit.client import shell


class CommandCase(ApiCase):
    def setUp(self):
        super().setUp()
        self.start_api()
        self.url = self.api.serve()
        self.folder = pathlib.Path(self.useFixture(fixtures.TempDir()).path)
        self.useFixture(
            fixtures.MonkeyPatch("bayplanclient.osc.changes._POLL", 0.02)
        )

    def openstack(self, status, line, *more, token="member", stdin=None):
        with shell.connect(self.url, token) as conn:
            said = shell.run(conn, *line.split(), *more, stdin=stdin)
            conn.session.session.close()
        self.assertEqual(status, said.status, said.out + said.err)
        return said

    def json(self, line, *more, status=0, **named):
        said = self.openstack(status, line, *more, "-f", "json", **named)
        return json.loads(said.out)

    def file(self, doc, name="shop.yaml"):
        (self.folder / name).write_text(yaml.safe_dump(doc))
        return self.folder / name

    def typing(self, answer):
        keyboard, terminal = pty.openpty()
        self.addCleanup(os.close, keyboard)
        os.write(keyboard, f"{answer}\n".encode())
        return self.enterContext(open(terminal))


class DeploymentTest(CommandCase):
    def test_from_preview_to_removal(self):
        file, saved = self.file(shop()), self.folder / "plan.json"
        preview = self.json("deployment plan", file)
        self.assertEqual({}, self.nova.machines)
        # As PowerShell's > would save it.
        saved.write_text(json.dumps(preview), encoding="utf-16")

        made = self.openstack(0, "deployment apply", file, "--plan", saved)

        self.assertIn("shop: planned", made.out)
        self.assertIn("shop: completed", made.out)
        self.assertIn("create shop/db-1", made.err)
        self.assertFalse(self.json("deployment apply", file)["changed"])
        scaled = self.json("deployment scale shop db +2")
        self.assertEqual("completed", scaled["run"]["status"])
        self.openstack(0, "deployment scale shop db -1")
        self.assertEqual(
            [{"Name": "shop", "Servers": 3}],
            self.json("deployment list -c name -c servers"),
        )
        health = self.openstack(0, "deployment show shop -f value -c health")
        self.assertEqual("healthy\n", health.out)
        self.assertIn("db-2", self.openstack(0, "deployment show shop").out)
        self.openstack(2, "deployment show shop", token="stranger")
        self.openstack(2, "deployment delete shop", token="reader")

        self.openstack(0, "deployment delete shop")

        self.assertEqual({}, self.nova.machines)
        self.assertIn("delete shop/", self.openstack(0, "run show shop").out)
        last = self.json("plan list")[0]["ID"]
        self.assertIn("delete", self.openstack(0, "plan show", last).out)
        events = self.json("event list")
        self.assertIn("create shop/db-0", [each["Step"] for each in events])

    def test_a_refusal_reads_as_the_server_words_it(self):
        wanted = shop(3, rule="anti-affinity", level="rack")
        text = self.ask(
            200,
            "POST /v1/plans",
            {"manifest": wanted},
            headers={"Accept": "text/plain"},
        ).text
        file = self.file(wanted)

        self.assertEqual(text, self.openstack(1, "deployment plan", file).out)
        self.assertIn(text, self.openstack(1, "hold create", file).out)
        applied = self.openstack(1, "deployment apply", file).out
        self.assertIn(text, applied)
        self.assertEqual("changed: false", applied.splitlines()[-1])

    def test_a_mistake_is_given_its_file_and_line(self):
        file = self.folder / "shop.yaml"
        text = "name: shop\r\ngroups:\r\n  db:\r\n    flavour: large\r\n"
        file.write_bytes(text.encode("utf-16"))

        said = self.openstack(2, "deployment plan", file)

        self.assertIn(f"bayplan: {file}:4: ", said.err)
        missing = self.openstack(2, "deployment apply", self.folder / "none")
        self.assertIn("No such file", missing.err)
        self.openstack(2, "deployment list -c nothing")

    def test_a_terminal_is_asked_before_servers_are_deleted(self):
        self.deploy()
        line = "deployment delete shop"

        said = self.openstack(1, line, stdin=self.typing("no"))

        self.assertIn("shop/db-1", said.err)
        self.assertIn("nothing was changed", said.err)
        self.assertEqual(2, len(self.nova.machines))
        fewer = "deployment scale shop db 1 --yes"
        self.openstack(0, fewer, stdin=self.typing("no"))
        self.openstack(0, line, stdin=self.typing("yes"))
        self.assertEqual({}, self.nova.machines)

    def test_a_paused_plan_is_resumed_and_rolled_back(self):
        self.nova.bad_images.add("bad")
        file = self.file(shop(1, image="bad"))

        said = self.openstack(4, "deployment apply --on-failure pause", file)

        self.assertIn("'openstack bayplan run resume'", said.out)
        self.assertEqual(
            "paused", self.json("run wait shop", status=4)["status"]
        )
        self.openstack(4, "run resume shop")
        self.assertIn(
            "rolled back", self.openstack(0, "run rollback shop").out
        )
        self.assertEqual({}, self.nova.machines)

    def test_a_wait_for_room_outlasts_the_command_until_it_is_cancelled(self):
        line = "deployment apply --wait-for-room 600 --timeout 0.05"

        plan = self.json(line, self.file(shop(9)), status=3)

        run = self.json("run cancel", plan["run"]["id"])
        self.assertEqual("cancelled", run["status"])

    def test_a_kept_disk_is_listed_and_deleted(self):
        self.deploy(shop(1, disk=1))
        self.openstack(0, "deployment delete shop")
        (orphan,) = self.json("orphan list")
        line = f"orphan delete {orphan['ID']}"
        said = self.openstack(1, line, stdin=self.typing(""))
        self.assertIn("1 GB, of shop/db-0", said.err)

        said = self.openstack(2, "orphan delete unknown", orphan["ID"])

        self.assertIn(f"{orphan['ID']} purged", said.out)
        self.assertEqual([], self.json("orphan list"))


class OtherNounsTest(CommandCase):
    def test_a_hold_is_found_by_its_deployments_name(self):
        made = self.json("hold create --ttl 600", self.file(shop()))

        self.assertEqual(2, self.json("hold list")[0]["Slots"])
        self.assertEqual(made["hold"]["id"], self.json("hold show shop")["id"])
        self.assertIn("released", self.openstack(0, "hold delete shop").out)
        self.openstack(2, "hold show shop")

    def test_a_stack_is_planned_with_the_files_that_it_names(self):
        def template(kind, **more):
            return {
                "heat_template_version": "2018-08-31",
                "parameters": {"size": {"type": "string"}},
                "resources": {"db": {"type": kind, "properties": more}},
            }

        size = {"get_param": "size"}
        data = {"get_file": "boot.sh"}
        server = template(
            "OS::Nova::Server", flavor=size, image="one", user_data=data
        )
        self.file(server, "server.yaml")
        mapped = {"resource_registry": {"My::Server": "server.yaml"}}
        top = self.file(template("My::Server", size=size), "top.yaml")
        words = top, "-e", self.file(mapped, "env.yaml"), "-P", "size=large"
        self.assertIn("boot.sh", self.openstack(2, "stack plan", *words).err)
        (self.folder / "boot.sh").write_text("#!/bin/sh\n")

        self.assertEqual(1, len(self.json("stack plan", *words)["servers"]))

    def test_an_operator_looks_at_hosts_and_starts_a_drain(self):
        self.deploy(shop(1))

        def admin(line):
            return self.json(line, token="admin")

        (host,) = (h["Name"] for h in admin("host list") if h["Servers"])
        self.assertEqual(1, len(admin(f"host show {host}")["consumers"]))
        self.assertEqual([], admin("audit --level rack")["violations"])
        self.assertEqual(7, admin("capacity --flavor large")["at_least"])
        for line in "repair", "rebalance", "campaign --all --max-per rack=1":
            self.assertIsNone(admin(f"maintenance {line}")["run"])
        self.openstack(2, f"maintenance drain {host}")

        plan = admin(f"maintenance drain {host} --apply --no-wait")
        self.assertEqual((1, "drain"), (plan["moves"], plan["run"]["purpose"]))

    def test_the_api_knows_every_option_that_a_command_sends(self):
        known = {name for route in routes.ROUTES for name in route.arguments}

        self.assertEqual(
            {"key", "delegate_credential"}, set(options.SENT) - known
        )
