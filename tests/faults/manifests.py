"""Deployments that compete for one zone of the lab: four hosts, two racks."""

import copy

_ZONE = "az1"
_NETWORK = "shared"
_FLAVORS = ("medium", "medium", "large", "large", "xlarge")
_RULES = (
    [{"type": "anti-affinity", "members": ["db"]}],
    [{"type": "anti-affinity", "members": ["db", "web"]}],
    [{"type": "anti-affinity", "level": "rack", "members": ["db"]}],
    [
        {"type": "anti-affinity", "members": ["db"]},
        {"type": "apart", "members": ["db", "web"]},
    ],
    [
        {"type": "anti-affinity", "members": ["db"]},
        {"type": "affinity", "level": "rack", "members": ["db", "web"]},
    ],
    [{"type": "exclusive", "members": ["db"]}],
)


def plain(rng, name):
    def group(count):
        return {
            "count": count,
            "flavor": rng.choice(_FLAVORS),
            "image": "image-a",
            "zones": [_ZONE],
            "networks": [_NETWORK],
            "metadata": {"release": "0"},
        }

    return {
        "name": name,
        "groups": {"db": group(2), "web": group(1)},
        "rules": rng.choice(_RULES),
    }


def furnished(rng, name):
    """Its database has reserved ports and persistent disks."""
    manifest = plain(rng, name)
    manifest["groups"]["db"] |= {
        "networks": [{"name": _NETWORK, "addresses": "reserved"}],
        "disk": 1,
    }
    return manifest


def unprotected(rng, name):
    """Let a removal delete servers that were booted into a hold."""
    manifest = plain(rng, name)
    for group in manifest["groups"].values():
        group["protected"] = False
    return manifest


def absent(manifest):
    return {"name": manifest["name"], "state": "absent"}


def updated(rng, manifest):
    manifest = copy.deepcopy(manifest)
    group = manifest["groups"][rng.choice(["db", "web"])]
    release = str(int(group["metadata"]["release"]) + 1)
    group["metadata"]["release"] = release
    group |= rng.choice(
        [
            {},
            {"count": group["count"] % 3 + 1},
            {"count": group["count"] - 1 or 2},
            {"image": "image-b"},
            {"user_data": f"release {release}"},
            # Nova chooses the host of a resize, and may break a rule by it.
            {"flavor": rng.choice(_FLAVORS), "update": {"replace": True}},
        ]
    )
    return manifest


def doomed(rng, manifest):
    """Its first replacement fails its check, so it is rolled back."""
    manifest = copy.deepcopy(manifest)
    manifest["groups"][rng.choice(["db", "web"])] |= {
        "user_data": "doomed",
        "health": {"probe": "tcp", "port": 9, "timeout": 1},
    }
    return manifest
