"""Fill a lab with hosts that exist only as records, and time Nova on them."""

import argparse
import statistics
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import sqlalchemy as sa

sys.dont_write_bytecode = True
sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from labctl import LabError, wait_for  # noqa: E402
from labctl.client import Cloud  # noqa: E402
from labctl.processes import cpu_seconds  # noqa: E402
from labctl.provision import FLAVORS  # noqa: E402
from labctl.settings import CONF, ETC, SOURCE, Settings  # noqa: E402
from measure import measured  # noqa: E402
from records import Database, copy_host, join_racks  # noqa: E402

PREFIX = "scale-"
RACK_SIZE = 20


def seed(settings, args):
    """Add hosts until there are COUNT of them, besides the real ones."""
    with sa.create_engine(settings.database_url("nova")).begin() as connection:
        db = Database(connection)
        present = db.ids("nova_api.host_mappings", "host")
        rack_of = {
            name: f"{PREFIX}r{n // RACK_SIZE:04}"
            for n in range(args.count)
            if (name := f"{PREFIX}h{n:05}") not in present
        }
        with measured("seed") as figures:
            copy_host(db, settings.hosts[0].name, list(rack_of))
            join_racks(db, rack_of)
            figures["added"] = len(rack_of)
    (ETC / "nova.conf.d/scale.conf").write_text(
        "[DEFAULT]\nservice_down_time = 315360000\n"
    )
    # For the drop-in, and as the scheduler reads aggregates when it starts.
    subprocess.run(
        [
            sys.executable,
            SOURCE / "lab",
            "restart",
            "--kill",
            "nova-scheduler",
            "nova-api",
        ],
        check=True,
    )


class Scheduler:
    """Calls Nova's scheduler as the conductor does for a new server."""

    def __init__(self, settings):
        from nova import monkey_patch

        monkey_patch.patch(backend="threading")
        from nova import config, context, objects
        from nova.scheduler import rpcapi

        objects.register_all()
        config.parse_args(
            ["scale"],
            default_config_files=[str(CONF / "nova.conf")],
            configure_db=False,
        )
        self.objects, self.rpc = objects, rpcapi.SchedulerAPI()
        self.context = context.RequestContext(
            str(uuid.uuid4()), str(uuid.uuid4()), is_admin=True
        )
        self.placement = Cloud(settings).placement
        self.claims = []

    def report_hosts(self):
        """Report the seeded hosts' (empty) server lists, as real hosts do.

        Until a host has reported twice, the scheduler asks the database for
        that host's servers in every request.
        """
        for provider in (
            self.placement.get("/resource_providers")["resource_providers"] * 2
        ):
            if provider["name"].startswith(PREFIX):
                self.rpc.sync_instance_info(self.context, provider["name"], [])

        def idle():
            before = cpu_seconds("nova-scheduler")
            time.sleep(1)
            return cpu_seconds("nova-scheduler") - before < 0.05

        wait_for("the scheduler to take in the reports", idle, 300)

    def select(self, count):
        """Place `count` servers, anti-affine if several; return seconds."""
        objects, servers = (
            self.objects,
            [str(uuid.uuid4()) for _ in range(count)],
        )
        vcpus, ram, disk = FLAVORS["small"]
        flavor = objects.Flavor(
            id=1,
            flavorid="small",
            name="small",
            vcpus=vcpus,
            memory_mb=ram,
            root_gb=disk,
            ephemeral_gb=0,
            swap=0,
            rxtx_factor=1.0,
            vcpu_weight=0,
            disabled=False,
            is_public=True,
            extra_specs={},
            projects=[],
            description=None,
        )
        group = (
            None
            if count == 1
            else objects.InstanceGroup(
                uuid=str(uuid.uuid4()),
                name="apart",
                policy="anti-affinity",
                policies=["anti-affinity"],
                members=servers,
                hosts=[],
                project_id=self.context.project_id,
                user_id=self.context.user_id,
            )
        )
        image = objects.ImageMeta(
            id=str(uuid.uuid4()), properties=objects.ImageMetaProps()
        )
        spec = objects.RequestSpec.from_components(
            self.context,
            servers[0],
            image,
            flavor,
            None,
            objects.InstancePCIRequests(requests=[]),
            {},
            group,
            None,
        )
        spec.num_instances, spec.is_bfv = count, False
        self.claims += servers
        began = time.perf_counter()
        chosen = self.rpc.select_destinations(
            self.context,
            spec,
            servers,
            return_objects=True,
            return_alternates=True,
        )
        took = time.perf_counter() - began
        if len({choices[0].service_host for choices in chosen}) != count:
            raise LabError("the scheduler did not keep the servers apart")
        return took

    def release(self):
        while self.claims:
            path = f"/allocations/{self.claims.pop()}"
            if self.placement.get(path)["allocations"]:
                self.placement.delete(path)


def schedule(settings, args):
    """Time select_destinations, then release its claims."""
    scheduler = Scheduler(settings)
    if args.report:
        with measured("host reports"):
            scheduler.report_hosts()
    for what, requests, size, parallel in (
        ("warm-up", 1, 1, 1),
        ("single servers", args.singles, 1, args.parallel),
        ("anti-affine tens", args.tens, 10, args.parallel),
    ):
        if not requests:
            continue
        deadline = time.monotonic() + args.seconds

        def request(count, deadline=deadline):
            return time.monotonic() < deadline and scheduler.select(count)

        try:
            with (
                measured(what) as figures,
                ThreadPoolExecutor(parallel) as pool,
            ):
                times = [
                    took
                    for took in pool.map(request, [size] * requests)
                    if took
                ]
                figures.update(
                    requests=len(times),
                    parallel=parallel,
                    median_s=round(statistics.median(times), 3),
                    min_s=round(min(times), 3),
                    max_s=round(max(times), 3),
                )
        finally:
            scheduler.release()


def read(settings, args):
    """Time a full read of the hosts through the REST APIs."""
    cloud = Cloud(settings)
    candidates = (
        "/allocation_candidates?resources=VCPU:1,MEMORY_MB:2048,DISK_GB:20"
    )
    providers = cloud.placement.get("/resource_providers")[
        "resource_providers"
    ]
    cloud.nova.get("/flavors")  # the first request also validates the token
    for api, path, key in (
        (cloud.nova, "/os-services?binary=nova-compute", "services"),
        (cloud.nova, "/os-aggregates", "aggregates"),
        (cloud.nova, "/os-hypervisors/detail", "hypervisors"),
        (cloud.placement, "/resource_providers", "resource_providers"),
        (cloud.placement, candidates, "provider_summaries"),
    ) * args.repeat:
        with measured(path) as figures:
            items, page = [], path
            while page:
                body = api.get(page)
                items += body[key]
                links = body.get(f"{key}_links")
                page = links and links[0]["href"].removeprefix(api.root)
            figures["items"] = len(items)
            if key in ("services", "hypervisors"):
                figures["up"] = sum(item["state"] == "up" for item in items)
    for part in ("inventories", "allocations"):
        with measured(f"/resource_providers/ID/{part}") as figures:
            for provider in providers[:200]:
                cloud.placement.get(
                    f"/resource_providers/{provider['uuid']}/{part}"
                )
            figures["requests"] = len(providers[:200])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    verbs = parser.add_subparsers(required=True)

    def verb(action):
        sub = verbs.add_parser(action.__name__, help=action.__doc__)
        sub.set_defaults(action=action)
        return sub.add_argument

    verb(seed)("count", type=int, metavar="COUNT")
    verb(read)("--repeat", type=int, default=1)
    option = verb(schedule)
    option("--singles", type=int, default=100, help="requests for one server")
    option(
        "--tens",
        type=int,
        default=10,
        help="requests for ten anti-affine servers",
    )
    option("--parallel", type=int, default=1, help="requests in flight")
    option(
        "--seconds",
        type=float,
        default=90,
        help="when a series stops sending requests",
    )
    option(
        "--no-report",
        dest="report",
        action="store_false",
        help="skip the hosts' reports, which last until a scheduler restart",
    )
    args = parser.parse_args()
    try:
        args.action(Settings.load(), args)
    except LabError as error:
        sys.exit(f"scale: {error}")


if __name__ == "__main__":
    main()
