"""The Ansible module, in ansible-playbook, over RabbitMQ and over HTTP."""

import base64
import json
import os
import pathlib
import re
import runpy
import subprocess
import sys

import fixtures
import testtools
import yaml

from tests.functional.engine_process import BIN, EngineProcess
from tests.support import paths, services
from tests.unit.api.story import ApiCase
from tests.unit.service import story

MODULE = "bayplan.cloud.deployment"
SECRET = "hunter2"


class ActingEngine(EngineProcess):
    def command(self, program, *words):
        usual = super().command(program, *words)
        if program != "bayplan-engine":
            return usual
        return [
            sys.executable,
            "-m",
            "tests.functional.fake_engine",
            *usual[1:],
        ]


def shop(**web):
    usual = {"count": 2, "flavor": "large", "image": "one", "disk": 1}
    group = usual | {"user_data": f"password: {SECRET}"} | web
    return {"name": "shop", "groups": {"web": group}}


class AnsibleCase(testtools.TestCase):
    python_path = (str(paths.ROOT / "engine"),)

    def setUp(self):
        super().setUp()
        self.folder = pathlib.Path(self.useFixture(fixtures.TempDir()).path)
        home = self.folder / ".ansible/collections/ansible_collections/bayplan"
        home.mkdir(parents=True)
        (home / "cloud").symlink_to(paths.ROOT / "ansible")

    def ansible(self, program, *words):
        done = subprocess.run(
            [BIN / program, *words],
            cwd=self.folder,
            env={
                "HOME": str(self.folder),
                "PATH": os.environ["PATH"],
                "LC_ALL": "C.UTF-8",
                "ANSIBLE_HOME": str(self.folder / ".ansible"),
                "ANSIBLE_PIPELINING": "true",
                "ANSIBLE_LOCAL_TEMP": str(self.folder / "tmp"),
                "ANSIBLE_REMOTE_TEMP": str(self.folder / "tmp"),
            },
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=300,
        )
        self.assertEqual(0, done.returncode, done.stdout + done.stderr)
        return done

    def play(self, *tasks):
        """Return the tasks' results. What Ansible printed is in `said`."""
        usual = {"delay": 0.1} | self.connection
        steps = [
            {
                "check_mode": task.pop("check_mode", False),
                MODULE: usual | task,
                "register": f"result{number}",
                "ignore_errors": True,
            }
            for number, task in enumerate(map(dict, tasks))
        ]
        names = ", ".join(step["register"] for step in steps)
        report = {"msg": f"RESULTS {{{{ [{names}] | to_json | b64encode }}}}"}
        play = {
            "hosts": "localhost",
            "connection": "local",
            "gather_facts": False,
            "vars": {"ansible_python_interpreter": sys.executable},
            "environment": {"PYTHONPATH": os.pathsep.join(self.python_path)},
            "tasks": [*steps, {"ansible.builtin.debug": report}],
        }
        (self.folder / "play.yaml").write_text(yaml.safe_dump([play]))
        done = self.ansible("ansible-playbook", "play.yaml", "--diff", "-vvv")
        self.said = done.stdout + done.stderr
        results = base64.b64decode(re.search('RESULTS ([^"]+)', self.said)[1])
        self.everything = self.said + results.decode()
        self.assertNotIn(SECRET, self.everything)
        return json.loads(results)


class PlaybookTest(AnsibleCase):
    def setUp(self):
        super().setUp()
        self.url = self.useFixture(services.RabbitMQ()).transport_url
        cloud = self.folder / "cloud.json"
        cloud.write_text(json.dumps(story.cloud_doc()))
        self.useFixture(
            fixtures.EnvironmentVariable("PYTHONPATH", str(paths.ROOT))
        )
        engine = ActingEngine(
            DEFAULT={"transport_url": self.url, "snapshot_file": cloud},
            database={"connection": f"sqlite:///{self.folder}/db"},
        )
        self.engine = self.useFixture(engine)
        engine.start()
        self.connection = {"project": "alpha", "transport_url": self.url}

    def play(self, *tasks):
        results = super().play(*tasks)
        everything = self.everything + self.engine.log.read_text()
        self.assertNotIn(SECRET, everything)
        self.assertNotIn(self.url.partition("@")[0], everything)
        return results

    def test_a_deployment_from_its_check_to_its_removal(self):
        inline = {"manifest": shop()}
        checked, made = self.play(inline | {"check_mode": True}, inline)

        self.assertEqual(
            (True, None), (checked["changed"], checked["deployment"])
        )
        self.assertIn('+            "count": 2,', self.said)
        self.assertIn("2 to create", self.said)
        shown = made["deployment"]
        self.assertEqual((True, "healthy"), (made["changed"], shown["health"]))
        self.assertTrue(shown["outputs"]["servers"]["shop/web-1"]["volume"])

        (self.folder / "shop.yaml").write_text(yaml.safe_dump(shop()))
        again, refused, failed, removed = self.play(
            {"src": "shop.yaml"},
            {"manifest": shop(count=9)},
            {"manifest": shop(image="bad", disk=None), "name": "wiki"},
            {"name": "shop", "state": "absent", "remove_storage": True},
        )

        self.assertEqual(
            (False, shown), (again["changed"], again["deployment"])
        )
        for result, cause in (refused, "refused"), (failed, "It broke"):
            self.assertEqual(
                (True, False), (result["failed"], result["changed"])
            )
            self.assertIn(cause, result["msg"])
        self.assertEqual(
            (True, None), (removed["changed"], removed["deployment"])
        )
        actions = {step["action"] for step in removed["plan"]["steps"]}
        self.assertIn("delete-volume", actions)


class CloudTest(AnsibleCase, ApiCase):
    def setUp(self):
        super().setUp()
        self.start_api()
        # Its database is in our folder, which would be removed first.
        self.addCleanup(self.stop)
        self.nova.bad_images.add("bad")
        auth = {"endpoint": f"{self.api.serve()}/v1", "token": "member"}
        clouds = {"mine": {"auth_type": "admin_token", "auth": auth}}
        (self.folder / "clouds.yaml").write_text(
            json.dumps({"clouds": clouds})
        )
        self.connection = {"cloud": "mine"}
        (self.folder / "lib").mkdir()
        (self.folder / "lib/bayplan.py").write_text("raise ImportError")
        self.python_path = str(self.folder / "lib"), str(paths.ROOT / "client")

    def test_a_tenant_needs_neither_the_broker_nor_the_engines_package(self):
        text = yaml.safe_dump(shop())
        (self.folder / "shop.yaml").write_text(text, encoding="utf-16")

        checked, made, refused, failed, removed, unknown = self.play(
            {"src": "shop.yaml", "check_mode": True},
            {"src": "shop.yaml", "name": "1.10"},
            {"manifest": shop(count=9)},
            {"manifest": shop(image="bad", disk=None)},
            {"name": "1.10", "state": "absent"},
            {"name": "shop", "cloud": "theirs"},
        )

        self.assertEqual(
            (True, None), (checked["changed"], checked["deployment"])
        )
        self.assertIn("2 to create", self.said)
        self.assertIn('+            "count": 2,', self.said)
        shown = made["deployment"]
        self.assertEqual(("1.10", "healthy"), (shown["name"], shown["health"]))
        for result, cause in (
            (refused, "refused"),
            (failed, "the build ended in ERROR"),
            (unknown, "theirs was not found"),
        ):
            self.assertEqual(
                (True, False), (result["failed"], result["changed"])
            )
            self.assertIn(cause, result["msg"])
        self.assertEqual((True, {}), (removed["changed"], self.nova.machines))


class DocumentationTest(AnsibleCase):
    def test_ansible_doc_gives_the_options_that_the_module_takes(self):
        found = json.loads(
            self.ansible("ansible-doc", "--json", MODULE).stdout
        )
        path = paths.ROOT / "ansible/plugins/modules/deployment.py"
        taken = runpy.run_path(str(path))["ARGUMENTS"]

        def facts(options):
            keys = "type", "default", "choices"
            return {n: list(map(o.get, keys)) for n, o in options.items()}

        self.assertEqual(facts(taken), facts(found[MODULE]["doc"]["options"]))
