"""Usage: caller.py TRANSPORT_URL PROJECT_ID"""

import sys
import uuid

import oslo_messaging
from oslo_config import cfg

url, project_id = sys.argv[1:]
transport = oslo_messaging.get_rpc_transport(cfg.CONF, url)
target = oslo_messaging.Target(
    exchange="bayplan", topic="bayplan.RegionOne", version="1.0"
)
engine = oslo_messaging.get_rpc_client(transport, target)
context = {"roles": ["service"], "project_id": project_id}
manifest = {
    "version": 1,
    "name": "shop",
    "groups": {"db": {"count": 2, "flavor": "large"}},
    "rules": [{"type": "anti-affinity", "level": "rack", "members": ["db"]}],
}

plan = engine.call(context, "reserve", manifest=manifest, key=uuid.uuid4().hex)
if not plan["hold"]:
    sys.exit(f"{plan['outcome']}: {plan['refusal'] or plan['undecided']}")
for server in plan["servers"]:
    print(server["id"], "goes to", server["host"])

hold = engine.call(
    context, "release", hold_id=plan["hold"]["id"], key=uuid.uuid4().hex
)
print(hold["state"])
