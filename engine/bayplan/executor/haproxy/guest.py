"""How a configuration reaches a guest: user data first, then metadata."""

import base64
import gzip
import hashlib
import importlib.resources
import zlib

import yaml

from bayplan.executor.driver_api import StepFailed
from bayplan.executor.haproxy import refresh

PREFIX = refresh.PREFIX
# Nova's default quota is 128 keys, and the server has others.
MAX_PARTS = 100
_PART = 255

SCRIPT = "/usr/local/sbin/bayplan-haproxy-refresh"
FIRST_CONFIG = "/var/lib/bayplan/haproxy.cfg"
_CONFIG = "/etc/haproxy/haproxy.cfg"
_SERVICE = "bayplan-haproxy-refresh.service"
_UNIT = f"""\
[Unit]
Description=Keep HAProxy's configuration as Bayplan has set it
Wants=network-online.target
After=network-online.target haproxy.service

[Service]
ExecStart=/usr/bin/env python3 {SCRIPT} \\
    --url http://169.254.169.254/openstack/latest/meta_data.json \\
    --file {_CONFIG} \\
    --reload "systemctl reload-or-restart haproxy"
Restart=always
RestartSec=5

[Install]
WantedBy=multi-user.target
"""
_APT = "apt-get -qy -o Acquire::Retries=5 -o DPkg::Lock::Timeout=300"
# Not cloud-init's `packages`, which needs a mirror even if HAProxy is there.
_INSTALL = (
    f"command -v haproxy || {{ {_APT} update; "
    f"DEBIAN_FRONTEND=noninteractive {_APT} install haproxy; }}"
)


def metadata(config: str) -> dict[str, str]:
    """Return the Nova metadata from which a guest takes a configuration."""
    packed = _packed(config)
    parts = [packed[at : at + _PART] for at in range(0, len(packed), _PART)]
    digest = hashlib.sha256(packed.encode()).hexdigest()
    return {
        refresh.HEAD: f"{len(parts)} {digest}",
        **{f"{PREFIX}{number}": part for number, part in enumerate(parts)},
    }


def configuration(found: dict[str, str]) -> str:
    """Return the configuration in a server's metadata, or "" if corrupt."""
    try:
        return refresh.assemble(found).decode()
    except (KeyError, ValueError, zlib.error):
        return ""


def user_data(config: str) -> str:
    """Return the cloud-config that makes a server a balancer."""
    # What fits in the metadata fits here too, with room for the script.
    _packed(config)
    script = importlib.resources.files(__package__) / "refresh.py"
    first = base64.b64encode(gzip.compress(config.encode(), mtime=0)).decode()
    doc = {
        "write_files": [
            {"path": FIRST_CONFIG, "encoding": "gz+b64", "content": first},
            {"path": SCRIPT, "content": script.read_text("utf-8")},
            {"path": f"/etc/systemd/system/{_SERVICE}", "content": _UNIT},
        ],
        "runcmd": [
            _INSTALL,
            # Only now, or the package would find its file changed, and ask.
            f"install -m 644 {FIRST_CONFIG} {_CONFIG}",
            "systemctl daemon-reload",
            f"systemctl enable haproxy {_SERVICE}",
            f"systemctl restart haproxy {_SERVICE}",
        ],
    }
    return "#cloud-config\n" + yaml.safe_dump(doc, sort_keys=False)


def _packed(config: str) -> str:
    packed = base64.b64encode(zlib.compress(config.encode(), 9)).decode()
    if len(packed) > MAX_PARTS * _PART:
        raise StepFailed(
            f"the balancer's configuration needs {-(-len(packed) // _PART)} "
            f"keys of Nova metadata, and the limit is {MAX_PARTS}; share its "
            "listeners or members among several balancers"
        )
    return packed
