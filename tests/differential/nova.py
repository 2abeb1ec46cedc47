"""Asks Nova itself. Each action returns why Nova refused it, or None."""

from tests.unit.service.story import eventually

# The last version in which an evacuation keeps a server's run state.
_VERSION = "2.94"
_PATIENCE = 180


def checked(reply):
    assert reply.ok, f"{reply.request.method} {reply.url}: {reply.text}"
    return reply.json() if reply.content else None


def host_of(server):
    return server["OS-EXT-SRV-ATTR:host"]


def state_of(server):
    return server["OS-EXT-STS:vm_state"]


class Nova:
    def __init__(self, lab):
        self._lab = lab

    def request(self, method, path, body=None, cloud="admin"):
        compute = getattr(self._lab, cloud).compute
        return compute.request(path, method, json=body, microversion=_VERSION)

    def servers(self):
        found = self.request("GET", "/servers/detail?all_tenants=1")
        return sorted(checked(found)["servers"], key=lambda s: s["name"])

    def at_rest(self, uuid):
        def idle():
            server = checked(self.request("GET", f"/servers/{uuid}"))["server"]
            busy = server["OS-EXT-STS:task_state"]
            # Nova records a fault just after it has set the state.
            if state_of(server) == "error":
                return not busy and "fault" in server and server
            return not busy and state_of(server) != "building" and server

        return eventually(idle, _PATIENCE, pause=0.25)

    def await_counts(self):
        """Wait until no host counts a server that has left it."""

        def are_right():
            found = self._lab.admin.compute.get(
                "/os-hypervisors/detail?with_servers=true", microversion="2.87"
            )
            return all(
                each["running_vms"] == len(each["servers"])
                for each in checked(found)["hypervisors"]
            )

        eventually(are_right, _PATIENCE, pause=0.5)

    def boot(self, project, body):
        """Return the new server's UUID, or None and why there is none."""
        reply = self.request("POST", "/servers", body, project)
        if not reply.ok:
            return None, _refusal(reply)
        server = self.at_rest(reply.json()["server"]["id"])
        if state_of(server) == "active":
            return server["id"], None
        self.delete(server["id"])
        return None, server["fault"]["message"]

    def delete(self, uuid):
        path = f"/servers/{uuid}"
        self.request("DELETE", path)
        eventually(
            lambda: self.request("GET", path).status_code == 404,
            _PATIENCE,
            pause=0.25,
        )

    def act(self, uuid, action, arguments=None, cloud="admin"):
        path = f"/servers/{uuid}"
        reply = self.request(
            "POST", f"{path}/action", {action: arguments}, cloud
        )
        if not reply.ok:
            return _refusal(reply)
        server = self.at_rest(uuid)
        if state_of(server) == "error":
            return server["fault"]["message"]
        request = reply.headers["x-openstack-request-id"]
        log = self.request("GET", f"{path}/os-instance-actions/{request}")
        for event in checked(log)["instanceAction"]["events"]:
            if event["result"] == "Error":
                return f"{event['event']}: {event.get('details')}"
        return None

    def resize(self, uuid, flavor):
        """A resize that Nova does is reverted."""
        refusal = self.act(uuid, "resize", {"flavorRef": flavor})
        return self._reverted(uuid, refusal)

    def cold_migrate(self, uuid, host):
        refusal = self.act(uuid, "migrate", {"host": host})
        return self._reverted(uuid, refusal)

    def live_migrate(self, uuid, host):
        source = host_of(self.at_rest(uuid))
        arguments = {"host": host, "block_migration": "auto"}
        refusal = self.act(uuid, "os-migrateLive", arguments)
        return self._moved(uuid, source, refusal)

    def evacuate(self, uuid, host):
        source = host_of(self.at_rest(uuid))
        refusal = self.act(uuid, "evacuate", {"host": host} if host else {})
        return self._moved(uuid, source, refusal)

    def _moved(self, uuid, source, refusal):
        if host_of(self.at_rest(uuid)) == source:
            return refusal or "it stayed on its host"
        return None

    def _reverted(self, uuid, refusal):
        if state_of(self.at_rest(uuid)) != "resized":
            return refusal or "it was not resized"
        self.act(uuid, "revertResize")
        return None

    def set_service(self, host, **fields):
        path = f"/os-services?binary=nova-compute&host={host}"
        (service,) = checked(self.request("GET", path))["services"]
        checked(self.request("PUT", f"/os-services/{service['id']}", fields))


def _refusal(reply):
    # Bad credentials or a wrong path would pass for a refusal.
    assert reply.status_code not in (401, 404, 406), reply.text
    (fault,) = reply.json().values()
    assert "Invalid input for field" not in fault["message"], reply.text
    return f"{reply.status_code} {fault['message']}"
