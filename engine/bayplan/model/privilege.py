"""What it takes more than membership of a project to be trusted with."""

import enum


class Privilege(enum.StrEnum):
    """Each has the policy rule of its name."""

    CHOOSE_ADDRESSES = "choose_addresses"
    OVERRIDE_LOCKS = "override_locks"
    USE_ENGINE_KEYS = "use_engine_keys"
    USE_EXTERNAL_NETWORKS = "use_external_networks"
    USE_TENANT_IMAGES = "use_tenant_images"
    USE_ZERO_DISK_FLAVORS = "use_zero_disk_flavors"
