"""Makes four of the lab's hosts unlike each other, and short of room."""

import uuid

import fixtures

from tests.differential.nova import checked

HOSTS = "az1-r1-h1", "az1-r2-h1", "az2-r1-h1", "az2-r2-h1"
ZONES = "az1", "az2"
PROJECTS = "alpha", "beta"

_PLACEMENT = "1.28"
_TRAITS = "CUSTOM_GOLD", "CUSTOM_SSD"
_TPM_TRAITS = (
    "COMPUTE_SECURITY_TPM_2_0",
    "COMPUTE_SECURITY_TPM_TIS",
    "COMPUTE_SECURITY_TPM_SECRET_SECURITY_USER",
)
_EXTRA_SPECS = (
    *[{}] * 6,
    {"trait:CUSTOM_GOLD": "required"},
    {"trait:CUSTOM_SSD": "forbidden"},
    {"aggregate_instance_extra_specs:tier": "fast"},
    {"aggregate_instance_extra_specs:tier": "<or> slow <or> archive"},
    {"tier": "fast"},
    {"capabilities:hypervisor_type": "fake"},
    {"capabilities:hypervisor_type": "QEMU"},
    {"resources:VCPU": "3"},
    {"hw:tpm_version": "2.0"},
)
_IMAGES = {
    "plain": {},
    "other": {},
    "hungry": {"min_ram": 4096},
    "bulky": {"min_disk": 30},
    "on-ssd": {"trait:CUSTOM_SSD": "required"},
    "windows": {"os_distro": "windows"},
    "arm": {"hw_architecture": "aarch64"},
    "vhd": {"disk_format": "vhd"},
    "e1000": {"hw_vif_model": "e1000"},
}
_GROUPS = {
    "together": {"policy": "affinity"},
    "apart": {"policy": "anti-affinity"},
    "pairs": {"policy": "anti-affinity", "rules": {"max_server_per_host": 2}},
}


class Cloud(fixtures.Fixture):
    """`flavors`, `images` and each project's `groups` map names to ids."""

    def __init__(self, lab, nova, random, unified_limits):
        self._lab, self._nova, self._random = lab, nova, random
        self._unified_limits = unified_limits

    def _setUp(self):
        found = self._placement("GET", "/resource_providers")
        self._providers = {
            each["name"]: f"/resource_providers/{each['uuid']}"
            for each in found["resource_providers"]
        }
        for host in self._providers.keys() - set(HOSTS):
            self.addCleanup(self._nova.set_service, host, status="enabled")
            self._nova.set_service(host, status="disabled")
        self._add_traits()
        self._take_room()
        self.flavors = dict(map(self._flavor, enumerate(_EXTRA_SPECS)))
        self.images = dict(map(self._image, _IMAGES.items()))
        self.groups = {
            project: {name: self._group(project, name) for name in _GROUPS}
            for project in PROJECTS
        }
        self._add_aggregates()
        if self._unified_limits:
            self._set_limits()
        else:
            self._set_quota()
        self.addCleanup(self._delete_servers)

    def vcpus_used(self):
        return {
            host: self._placement("GET", f"{self._providers[host]}/usages")[
                "usages"
            ]["VCPU"]
            for host in HOSTS
        }

    def _placement(self, method, path, body=None):
        api = self._lab.admin.placement
        return checked(
            api.request(path, method, json=body, microversion=_PLACEMENT)
        )

    def _compute(self, method, path, body=None, cloud="admin"):
        return checked(self._nova.request(method, path, body, cloud))

    def _some_hosts(self, least, most):
        return self._random.sample(HOSTS, self._random.randint(least, most))

    def _add_traits(self):
        for trait in _TRAITS:
            self._placement("PUT", f"/traits/{trait}")
            self.addCleanup(self._placement, "DELETE", f"/traits/{trait}")
        # Older releases lack some of these, and their Nova asks for none.
        known = self._placement("GET", "/traits")["traits"]
        tpm = [trait for trait in _TPM_TRAITS if trait in known]
        for traits in (*[[trait] for trait in _TRAITS], tpm):
            for host in self._some_hosts(2, 3):
                self._change_traits(host, set.union, traits)
                self.addCleanup(
                    self._change_traits, host, set.difference, traits
                )

    def _change_traits(self, host, change, traits):
        path = f"{self._providers[host]}/traits"
        now = self._placement("GET", path)
        now["traits"] = sorted(change(set(now["traits"]), traits))
        self._placement("PUT", path, now)

    def _take_room(self):
        """Allocations fill a host faster than servers would."""
        for host in HOSTS:
            resources = {
                "VCPU": self._random.randint(1, 10),
                "MEMORY_MB": 1024 * self._random.randint(2, 22),
                "DISK_GB": self._random.randint(100, 400),
            }
            provider = self._providers[host].rpartition("/")[2]
            path = f"/allocations/{uuid.uuid4()}"
            body = {
                "allocations": {provider: {"resources": resources}},
                "consumer_generation": None,
                "project_id": "other",
                "user_id": "other",
            }
            self._placement("PUT", path, body)
            self.addCleanup(self._placement, "DELETE", path)

    def _flavor(self, numbered):
        number, specs = numbered
        choice, name = self._random.choice, f"f{number}"
        flavor = {
            "name": name,
            "vcpus": choice([1, 1, 2, 2, 4, 6]),
            "ram": 1024 * choice([1, 2, 4, 4, 8]),
            "disk": choice([0, 10, 20, 20, 40, 40, 40, 80]),
            "OS-FLV-EXT-DATA:ephemeral": choice([0, 0, 0, 10]),
            "swap": choice([0, 0, 0, 512]),
        }
        made = self._compute("POST", "/flavors", {"flavor": flavor})["flavor"]
        path = f"/flavors/{made['id']}"
        self.addCleanup(self._compute, "DELETE", path)
        if specs:
            body = {"extra_specs": specs}
            self._compute("POST", f"{path}/os-extra_specs", body)
        return name, made["id"]

    def _image(self, named):
        name, properties = named
        glance = self._lab.admin.image
        usual = {
            "name": name,
            "visibility": "public",
            "disk_format": "raw",
            "container_format": "bare",
        }
        made = checked(glance.post("/images", json=usual | properties))
        path = f"/images/{made['id']}"
        self.addCleanup(glance.delete, path)
        # Glance recognises a VHD by these first bytes.
        data = b"conectix" if name == "vhd" else b""
        checked(
            glance.put(
                f"{path}/file",
                data=data.ljust(1024, b"\0"),
                headers={"Content-Type": "application/octet-stream"},
            )
        )
        return name, made["id"]

    def _group(self, project, name):
        body = {"server_group": {"name": name, **_GROUPS[name]}}
        made = self._compute("POST", "/os-server-groups", body, project)
        group = made["server_group"]["id"]
        self.addCleanup(self._compute, "DELETE", f"/os-server-groups/{group}")
        return group

    def _add_aggregates(self):
        """All of them exist always, whether or not Nova heeds them."""
        types = self._random.sample(sorted(self.flavors), 8)
        for metadata, most in (
            ({"tier": "fast"}, 3),
            ({"tier": "slow"}, 1),
            ({"filter_tenant_id": self._lab.alpha.current_project_id}, 2),
            ({"trait:CUSTOM_GOLD": "required"}, 1),
            ({"instance_type": ",".join(types)}, 1),
            ({"os_distro": "ubuntu"}, 3),
            ({"max_instances_per_host": "2"}, 2),
        ):
            body = {"aggregate": {"name": uuid.uuid4().hex}}
            made = self._compute("POST", "/os-aggregates", body)["aggregate"]
            path = f"/os-aggregates/{made['id']}"
            self.addCleanup(self._compute, "DELETE", path)
            action = "POST", f"{path}/action"
            self._compute(*action, {"set_metadata": {"metadata": metadata}})
            for host in self._some_hosts(1, most):
                member = {"host": host}
                self._compute(*action, {"add_host": member})
                self.addCleanup(
                    self._compute, *action, {"remove_host": member}
                )

    def _set_quota(self):
        path = f"/os-quota-sets/{self._lab.beta.current_project_id}"
        limits = {"instances": 4, "cores": 12, "server_group_members": 2}
        self.addCleanup(self._compute, "DELETE", path)
        self._compute("PUT", path, {"quota_set": limits})

    def _set_limits(self):
        """Memory has no registered limit, and so no limit at all.

        Nor have groups' members, as Nova would count the deleted ones too.
        """
        keystone = self._lab.admin.identity
        where = {
            "service_id": next(keystone.services(type="compute")).id,
            "region_id": self._lab.credentials()["region_name"],
        }
        for name, default, of_beta in (
            ("servers", 20, 4),
            ("class:VCPU", 40, 12),
            ("class:DISK_GB", 1000, 120),
            ("server_metadata_items", 128, None),
        ):
            limit = where | {"resource_name": name}
            made = keystone.create_registered_limit(
                **limit, default_limit=default
            )
            self.addCleanup(keystone.delete_registered_limit, made)
            if of_beta:
                project = self._lab.beta.current_project_id
                made = keystone.create_limit(
                    **limit, project_id=project, resource_limit=of_beta
                )
                self.addCleanup(keystone.delete_limit, made)

    def _delete_servers(self):
        for server in self._nova.servers():
            self._nova.delete(server["id"])
