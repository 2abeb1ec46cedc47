"""`lab smoke`: one pass through Heat, Nova, Placement and the bus."""

import json
import secrets
import time

from . import say, wait_for
from .bus import Listener
from .provision import NETWORK
from .scenario import Operator, check, run

EVENTS = (
    "server_group.create",
    "instance.create.end",
    "instance.update",
    "instance.live_migration_post_dest.end",
    "instance.resize_finish.end",
    "instance.resize_confirm.end",
    "instance.rebuild.end",
    "service.update",
    "instance.evacuate",
    "instance.delete.end",
    "server_group.delete",
)


def template(name):
    server = {
        "type": "OS::Nova::Server",
        "properties": {
            "name": f"{name}-%index%",
            "image": "image-a",
            "flavor": "small",
            "networks": [{"network": NETWORK}],
            "scheduler_hints": {"group": {"get_resource": "apart"}},
        },
    }
    return {
        "heat_template_version": "2021-04-16",
        "resources": {
            "apart": {
                "type": "OS::Nova::ServerGroup",
                "properties": {"policies": ["anti-affinity"]},
            },
            "servers": {
                "type": "OS::Heat::ResourceGroup",
                "properties": {"count": 3, "resource_def": server},
            },
        },
        "outputs": {"servers": {"value": {"get_attr": ["servers", "refs"]}}},
    }


def await_stack(heat, path, action):
    def probe():
        stack = heat.get(path + "?resolve_outputs=false")["stack"]
        check(
            stack["stack_status"] != f"{action}_FAILED",
            stack["stack_status_reason"],
        )
        return stack["stack_status"] == f"{action}_COMPLETE"

    wait_for(f"{action}_COMPLETE", probe, 180, 0.5)


def operate(cloud, servers):
    def hosts():
        found = sorted({cloud.host(server) for server in servers})
        check(
            len(found) == 3,
            f"anti-affinity is broken: 3 servers are on {found}",
        )
        return ", ".join(found)

    first, second, third = servers
    say(f"CREATE_COMPLETE on {hosts()}")
    say(f"live migration {cloud.live_migrate(first)}")
    say(
        f"cold migration {cloud.move(second, 'migrate', then='VERIFY_RESIZE')}"
    )
    cloud.act(second, "confirmResize")
    medium = {"flavorRef": "medium"}
    say(f"resize {cloud.move(second, 'resize', medium, 'VERIFY_RESIZE')}")
    cloud.act(second, "confirmResize")
    check(
        cloud.show(second)["flavor"]["original_name"] == "medium",
        "the flavor is unchanged",
    )
    cloud.act(third, "rebuild", {"imageRef": cloud.images["image-b"]})
    check(
        cloud.show(third)["image"]["id"] == cloud.images["image-b"],
        "the image is unchanged",
    )
    say("rebuild")
    with cloud.forced_down(cloud.host(first)):
        say(f"evacuation {cloud.move(first, 'evacuate', {})}")
    say(f"host restarted; servers are on {hosts()}")


def smoke(settings):
    check(len(settings.hosts) >= 6, "the smoke test needs at least 6 hosts")
    check(
        settings.notification_format != "unversioned",
        "versioned notifications are off",
    )
    began = time.monotonic()
    bus, cloud = Listener(settings), Operator(settings)
    before = cloud.providers()
    heat, name = cloud.projects["alpha"].heat, f"smoke-{secrets.token_hex(3)}"
    stack = heat.post(
        "/stacks", {"stack_name": name, "template": json.dumps(template(name))}
    )
    path = f"/stacks/{name}/{stack['stack']['id']}"
    try:
        await_stack(heat, path, "CREATE")
        servers = heat.get(path + "/outputs/servers")["output"]["output_value"]
        operate(cloud, servers)
    finally:
        heat.delete(path)
        await_stack(heat, path, "DELETE")
    check(
        not any(cloud.nova.find(f"/servers/{server}") for server in servers),
        "a server outlived its stack",
    )
    wait_for(
        "Placement to be as it was", lambda: cloud.providers() == before, 20, 1
    )
    say("DELETE_COMPLETE; Placement is as it was")
    for event_type in EVENTS:
        bus.expect(event_type)
    bus.close()
    kinds = {message["event_type"] for message in bus.messages}
    say(f"{len(bus.messages)} versioned notifications of {len(kinds)} kinds")
    say(f"smoke test passed in {time.monotonic() - began:.0f} s")


if __name__ == "__main__":
    run(smoke)
