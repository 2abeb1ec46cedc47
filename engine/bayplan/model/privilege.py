"""Operations that need more than membership of a project."""

import enum


class Privilege(enum.StrEnum):
    """Each is guarded by the policy rule of the same name."""

    CHOOSE_ADDRESSES = "choose_addresses"
    NAME_HOSTS = "name_hosts"
    OVERRIDE_LOCKS = "override_locks"
    USE_ADMIN_RESOURCES = "use_admin_resources"
    USE_ENGINE_KEYS = "use_engine_keys"
    USE_EXTERNAL_NETWORKS = "use_external_networks"
    USE_TENANT_IMAGES = "use_tenant_images"
    USE_ZERO_DISK_FLAVORS = "use_zero_disk_flavors"
