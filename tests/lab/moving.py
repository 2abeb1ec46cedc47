"""Drains and moves on the lab's hosts, which are left as they were found."""

import json

from tests.functional.engine_process import write_conf
from tests.lab.applying import ApplyCase
from tests.unit.service.story import eventually

ZONE = "az3"


def shop(**db):
    usual = {"count": 1, "flavor": "small", "image": "image-a"}
    return {"name": "shop", "groups": {"db": usual | db}}


class MovingCase(ApplyCase):
    zone = ZONE

    def configure(self, **executor):
        self.engine.kill()
        self.engine.sections["executor"] |= executor
        write_conf(self.engine.config, **self.engine.sections)
        self.engine.start()

    def boot(self, name, image_id=None, **more):
        if image_id is None:
            image_id = self.alpha.image.find_image("image-a").id
        server = self.alpha.compute.create_server(
            name=name,
            image_id=image_id,
            flavor_id="small",
            networks="none",
            availability_zone=self.zone,
            **more,
        )
        return self.becomes(server, "ACTIVE")

    def becomes(self, server, status):
        def reached():
            now = self.nova.get_server(server.id)
            return (now.status, now.task_state) == (status, None) and now

        return eventually(reached)

    def service(self, host):
        (service,) = self.nova.services(host=host, binary="nova-compute")
        return service

    def set_service(self, host, **fields):
        path = f"/os-services/{self.service(host).id}"
        return self.nova.put(path, json=fields, microversion="2.53").ok

    def drain(self, host, *words, status=0):
        """Return its document. What it said on the way is in `self.said`."""
        self.addCleanup(self.set_service, host, status="enabled")
        where = "--config-file", self.engine.config, "-f", "json"
        done = self.bayplan("drain", host, "--apply", *words, *where)
        self.said = done.stderr
        self.assertEqual(status, done.returncode, done.stdout + done.stderr)
        return json.loads(done.stdout)

    def awaited(self, plan_id, words):
        """Return the run, once it says that a step waits for these words."""

        def waiting():
            run = self.call("get_run", plan_id=plan_id)
            found = (step["awaits"] for step in run["waiting_steps"])
            return any(words in each for each in found) and run

        return eventually(waiting)
