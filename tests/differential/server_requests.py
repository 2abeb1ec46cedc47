"""A request for servers, in the words of Nova, Heat and a manifest."""

from dataclasses import dataclass, field

from tests.differential.cloud import PROJECTS, ZONES
from tests.support import heat_lab

_VOLUME_GB = 40


@dataclass(frozen=True)
class Request:
    name: str
    project: str
    flavor: str
    image: str
    count: int = 1
    zone: str | None = None
    group: str | None = None
    from_volume: bool = False
    hints: dict = field(default_factory=dict)

    def manifest(self):
        group = {
            "count": self.count,
            "flavor": self.flavor,
            "image": self.image,
            "zones": self.zone,
            "server_group": self.group,
        }
        if self.from_volume:
            group |= {"boot_from_volume": True, "volume_gb": _VOLUME_GB}
        return {"name": self.name, "groups": {self.name: group}}

    def template(self, cloud):
        more = {"image": self.image, "scheduler_hints": self._hints(cloud)}
        if self.zone:
            more["availability_zone"] = self.zone
        server = heat_lab.server(self.flavor, **more)
        if self.from_volume:
            image = server["properties"].pop("image")
            server["properties"]["block_device_mapping_v2"] = [
                {"image": image, "volume_size": _VOLUME_GB, "boot_index": 0}
            ]
        return heat_lab.template(**{self.name: server})

    def boot(self, cloud):
        """The body of Nova's request for one of the servers."""
        image = cloud.images[self.image]
        server = {
            "name": self.name,
            "flavorRef": cloud.flavors[self.flavor],
            "networks": "none",
        }
        if self.zone:
            server["availability_zone"] = self.zone
        if self.from_volume:
            server["block_device_mapping_v2"] = [
                {
                    "boot_index": 0,
                    "source_type": "image",
                    "destination_type": "volume",
                    "uuid": image,
                    "volume_size": _VOLUME_GB,
                    "delete_on_termination": True,
                }
            ]
        else:
            server["imageRef"] = image
        return {"server": server, "os:scheduler_hints": self._hints(cloud)}

    def _hints(self, cloud):
        if not self.group:
            return self.hints
        return self.hints | {"group": cloud.groups[self.project][self.group]}


def any_image(random, cloud):
    return random.choice(["plain"] * 4 + sorted(cloud.images))


def any_request(random, cloud, name):
    project = random.choice(PROJECTS)
    return Request(
        name,
        project,
        random.choice(sorted(cloud.flavors)),
        any_image(random, cloud),
        zone=random.choice([None, None, *ZONES]),
        group=random.choice([None] * 4 + sorted(cloud.groups[project])),
        from_volume=random.random() < 0.12,
    )
