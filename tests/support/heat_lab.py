"""The plug-ins in the lab's Nova and Heat, and stacks through Heat's API."""

import time
from pathlib import Path

import fixtures

import bayplan

SERVICES = "nova-scheduler", "heat-engine"
_FILTERS = (
    "ComputeFilter,ComputeCapabilitiesFilter,ImagePropertiesFilter,"
    "ServerGroupAntiAffinityFilter,ServerGroupAffinityFilter,"
    "AggregateMultiTenancyIsolation"
)


class PlugIns(fixtures.Fixture):
    """They call the engine of `region`, whether or not there is one yet."""

    def __init__(self, lab, region, filters=(), heat_threads=64):
        self._lab, self._region = lab, region
        self._filters = ",".join([_FILTERS, *filters, "BayplanFilter"])
        self._pool = f"[DEFAULT]\nexecutor_thread_pool_size = {heat_threads}\n"

    def _setUp(self):
        lab, etc = self._lab, self._lab.home / "etc"
        (packages,) = lab.bin.parent.glob("lib/python*/site-packages")
        ours = f"[bayplan]\nregion = {self._region}\n"
        files = {
            etc / "heat-engine.conf.d/bayplan.conf": self._pool + ours,
            etc / "heat-plugins/bayplan_plugin.py": (
                "from bayplan.plugins.heat import resource_mapping  # noqa\n"
            ),
            etc / "nova-scheduler.conf.d/bayplan.conf": (
                f"{ours}[filter_scheduler]\n"
                "available_filters = nova.scheduler.filters.all_filters\n"
                "available_filters = "
                "bayplan.plugins.nova_filter.BayplanFilter\n"
                f"enabled_filters = {self._filters}\n"
            ),
        }
        self.addCleanup(lab.run, "restart", *SERVICES)
        # The package alone, so that it runs on the services' own libraries.
        link = packages / "bayplan"
        link.unlink(missing_ok=True)
        link.symlink_to(Path(bayplan.__file__).parent)
        self.addCleanup(link.unlink)
        for path, text in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
            self.addCleanup(path.unlink)
        lab.run("restart", *SERVICES)


def server(flavor="tiny", **more):
    properties = {
        "flavor": flavor,
        "image": "image-a",
        "networks": [{"allocate_network": "none"}],
    }
    return {"type": "OS::Nova::Server", "properties": properties | more}


def group(count, resource):
    properties = {"count": count, "resource_def": resource}
    return {"type": "OS::Heat::ResourceGroup", "properties": properties}


def rule(kind, *members, **more):
    members = [{"get_resource": name} for name in members]
    properties = {"type": kind, "members": members, **more}
    return {"type": "OS::Bayplan::Rule", "properties": properties}


def template(**resources):
    return {"heat_template_version": "2021-04-16", "resources": resources}


class Heat:
    """One project's stacks."""

    def __init__(self, cloud):
        self.api = cloud.orchestration

    def create(self, name, template, **more):
        body = {"stack_name": name, "template": template, "timeout_mins": 5}
        reply = self.api.post("/stacks", json=body | more)
        assert reply.ok, reply.text
        return f"/stacks/{name}/{reply.json()['stack']['id']}"

    def preview(self, template):
        body = {"stack_name": "preview", "template": template}
        return self.api.post("/stacks/preview", json=body)

    def update(self, stack, template, **more):
        return self.api.put(stack, json={"template": template, **more})

    def show(self, stack):
        return self.api.get(stack, params={"resolve_outputs": False}).json()[
            "stack"
        ]

    def wait(self, stack, action="CREATE", seconds=240):
        deadline = time.monotonic() + seconds
        while True:
            shown = self.show(stack)
            status = shown["stack_status"]
            if status.startswith(action) and not status.endswith("PROGRESS"):
                return shown
            assert time.monotonic() < deadline, shown["stack_status_reason"]
            time.sleep(0.2)

    def resources(self, stack):
        found = self.api.get(f"{stack}/resources", params={"nested_depth": 5})
        return found.json()["resources"]

    def events(self, stack):
        return self.api.get(f"{stack}/events").json()["events"]

    def delete(self, stack):
        if self.show(stack)["stack_status"] != "DELETE_COMPLETE":
            self.api.delete(stack)
            assert (
                self.wait(stack, "DELETE")["stack_status"] == "DELETE_COMPLETE"
            )
