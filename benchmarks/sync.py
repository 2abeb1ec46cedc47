"""The first sync of a real cloud, beside its own API calls made alone."""

import itertools
import re
import signal
import threading
import time
from concurrent import futures

import requests
from keystoneauth1 import identity, session

from bayplan.openstack import nodes, reader
from bayplan.tracker.source import PARALLEL_READS
from benchmarks import lab
from benchmarks.rig import PATIENCE, timed
from benchmarks.rows import Row, duration, require

MOST_TIMES = 1.5
TURN_SECONDS = 10

# The engine logs each request that it makes, at some cost to itself.
_LINE = "%(created)f %(threadName)s %(message)s"
_LOGGING = {
    "default_log_levels": "urllib3.connectionpool=DEBUG",
    "logging_default_format_string": _LINE,
    "logging_context_format_string": _LINE,
    "logging_debug_format_suffix": "",
}
_REQUEST = re.compile(r'^\S+ (\S+) (http://\S+) "GET (\S+) HTTP', re.M)
_MOMENT = re.compile(r"^(\S+) .*?(?:Serving|Ready, with (\d+) hosts)", re.M)
# The log does not show headers.
_NOVA_MICROVERSIONS = {
    "/servers": reader.PINNED_ZONES,
    "/os-hypervisors": nodes.HYPERVISOR_MICROVERSION,
}


def run(hosts=10_000):
    with lab.seeded(hosts) as cloud, cloud.engine(**_LOGGING) as engine:
        replay = _replayer(engine.sections["nova"])
        engine.launch()
        log, pauses, calls, alone = engine.wait_for("Serving"), [], [], 0
        while "Ready, with" not in log:
            time.sleep(TURN_SECONDS)
            log = engine.wait_for("Serving")
            new = _REQUEST.findall(log)[len(calls) :]
            # Take turns, but not while an API works on a long list for it.
            if "Ready, with" not in log and new and _was_pooled(new[-1]):
                engine.process.send_signal(signal.SIGSTOP)
                began = time.time()
                alone += replay(new)
                pauses.append((began, time.time() - began))
                engine.process.send_signal(signal.SIGCONT)
                calls += new
        engine.kill()
        serving, ready = _MOMENT.finditer(log)
        new = _REQUEST.findall(log[: ready.end()])[len(calls) :]
        alone += replay(new)
        calls += new
    require(int(ready[2]) == hosts, f"the engine found {ready[2]} hosts")
    require(len(calls) > hosts, "the engine's requests were not logged")
    end = float(ready[1])
    paused = sum(seconds for began, seconds in pauses if began < end)
    ours = end - float(serving[1]) - paused
    yield Row(
        f"first sync of {hosts:,} hosts",
        duration(ours),
        f"its {len(calls):,} API calls alone: {duration(alone)}",
        ours / alone,
        f"at most {MOST_TIMES} times",
        ours <= MOST_TIMES * alone,
    )


def _replayer(login):
    """Return what times calls, made as the engine did but never parsed."""
    account = {
        name: value
        for name, value in login.items()
        if name.startswith(("auth_url", "user", "password", "project"))
    }
    token = session.Session(identity.Password(**account)).get_token()
    local = threading.local()

    def get(call):
        _, server, path = call
        if not hasattr(local, "http"):
            local.http = requests.Session()
            local.http.trust_env = False
        nova = next(
            (v for part, v in _NOVA_MICROVERSIONS.items() if part in path),
            reader.NOVA_MICROVERSION,
        )
        headers = {
            "Accept": "application/json",
            "X-Auth-Token": token,
            "OpenStack-API-Version": (
                f"compute {nova}, placement {reader.PLACEMENT_MICROVERSION}"
            ),
        }
        answer = local.http.get(
            server + path, headers=headers, timeout=PATIENCE
        )
        answer.raise_for_status()

    def replay(calls):
        for pooled, some in itertools.groupby(calls, _was_pooled):
            threads = PARALLEL_READS if pooled else 1
            with futures.ThreadPoolExecutor(threads) as pool:
                list(pool.map(get, some))

    return lambda calls: timed(lambda: replay(calls))[0]


def _was_pooled(call):
    return call[0].startswith("bayplan-read")
