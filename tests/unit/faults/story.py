"""A history that is written by hand, one second to a record."""

import copy
import datetime

HOSTS = {"h1": "r1", "h2": "r1", "h3": "r2"}


def manifest(name="shop", *rules, db=2, web=0, **more):
    group = {"flavor": "half", "image": "a", "metadata": {"release": "0"}}
    return {
        "name": name,
        "groups": {
            "db": group | {"count": db} | more,
            "web": group | {"count": web},
        },
        "rules": list(rules),
    }


class Story:
    """A host has room for two servers. Plans are named as their keys are."""

    def __init__(self, queues="classic"):
        self.records, self.sequence = [], 0
        self.cloud = {"servers": {}, "ports": {}, "volumes": {}}
        hosts = {
            name: {"rack": rack, "capacity": {"VCPU": 2}}
            for name, rack in HOSTS.items()
        }
        flavors = {"half": {"VCPU": 1}}
        self.add("setup", queues=queues, hosts=hosts, flavors=flavors)
        self.look()

    @property
    def now(self):
        return len(self.records)

    def add(self, kind, **facts):
        self.records.append({"kind": kind, "at": self.now, **facts})

    def look(self):
        used = {}
        for server in self.cloud["servers"].values():
            if server["host"]:
                used.setdefault(server["host"], {"VCPU": 0})["VCPU"] += 1
        cloud = copy.deepcopy(self.cloud) | {"used": used}
        self.add("look", began=self.now - 0.1, cloud=cloud)

    def event(self, what, heard=True, **data):
        self.sequence += 1
        marks = {"sequence": self.sequence, "message_id": f"m{self.sequence}"}
        event = marks | {
            "event_type": f"bayplan.{what}",
            "timestamp": _text(self.now),
            "payload": {"bayplan_object.data": data},
        }
        self.add("stored", event=event)
        if heard:
            self.add("heard", **marks)

    def answer(self, method, subject, key, plan=None, hold=None):
        hold = hold and {"id": hold}
        answer = {"id": plan or key, "outcome": "planned", "hold": hold}
        self.add(
            "call", method=method, subject=subject, key=key, answer=answer
        )

    def decide(self, name, key, plan=None, hold=None, steps=()):
        servers = [{"id": s["server"], "flavor": "half"} for s in steps]
        plan = plan or key
        self.event(
            "plan.decided",
            request_id=key,
            plan_id=plan,
            outcome="planned",
            hold_id=hold,
            plan={
                "id": plan,
                "deployment": name,
                "steps": steps,
                "servers": servers,
            },
        )

    def reserve(self, name, *hosts, ttl=1000):
        """The hold is named as the deployment is."""
        self.decide(name, f"reserve-{name}", hold=name)
        hold = {
            "id": name,
            "deployment": name,
            "expires_at": _text(self.now + ttl),
            "slots": [{"host": host, "flavor": "half"} for host in hosts],
        }
        self.event("hold.created", hold_id=name, hold=hold)
        self.answer("reserve", manifest(name), f"reserve-{name}", hold=name)

    def end_hold(self, name, how="released"):
        self.event(f"hold.{how}", hold_id=name)

    def begin(self, subject, key, **hosts):
        """`hosts` are those of the servers to create, such as db_0."""
        steps = [
            {
                "id": number,
                "action": "create",
                "server": f"{subject['name']}/{server.replace('_', '-')}",
                "host": host,
                "final": False,
            }
            for number, (server, host) in enumerate(hosts.items(), 1)
        ]
        self.decide(subject["name"], key, steps=steps)
        self.event("plan.started", plan_id=key, run={"ended": False})
        self.answer("apply", subject, key)
        return steps

    def create(self, plan, step):
        mark = f"{plan}.{step['id']}"
        self.event("step.started", plan_id=plan, step=step)
        self.build(mark, step["server"], step["host"], mark=f"bayplan:{mark}")
        self.event("step.completed", plan_id=plan, step=step | {"uuid": mark})

    def end(self, plan, status="completed"):
        what = f"plan.{status.replace('-', '_')}"
        self.event(what, plan_id=plan, run={"ended": True})
        self.add("told", plan=plan, status=status)
        self.look()

    def apply(self, subject, key="first", **hosts):
        for step in self.begin(subject, key, **hosts):
            self.create(key, step)
        self.end(key)

    def build(self, uuid, member, host, **more):
        self.cloud["servers"][uuid] = {
            "member": member,
            "host": host,
            "state": "active",
            "flavor": "half",
            "image": "a",
            "user_data": None,
            "release": "0",
            "mark": None,
        } | more
        self.cloud["ports"][f"port-{uuid}"] = {"name": "", "server": uuid}
        self.look()

    def delete(self, *uuids):
        for uuid in uuids:
            del self.cloud["servers"][uuid]
            del self.cloud["ports"][f"port-{uuid}"]
        self.look()

    def close(self, holds=(), held=0):
        self.look()
        held = {"h1": {"VCPU": held}}
        self.add("final", began=self.now, holds=holds, held=held)


def _text(seconds):
    return datetime.datetime.fromtimestamp(seconds, datetime.UTC).isoformat()
