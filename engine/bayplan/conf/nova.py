"""Reads the options of Nova's that decide placement, from its own files.

Only those options are looked up, so no secret is ever kept or shown.
"""

import dataclasses
import enum
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from oslo_config import cfg

from bayplan.conf import pci_aliases, sources
from bayplan.model.errors import InvalidInput
from bayplan.model.policy import PlacementPolicy

_STOCK = PlacementPolicy()
_CLASS_NAME = re.compile(r"\w+")
_SECTIONS = {
    "DEFAULT": ["allow_resize_to_same_host", "default_schedule_zone"],
    "cinder": ["cross_az_attach"],
    "compute": ["pack_numa_cells"],
    "filter_scheduler": [
        "filters",
        "weight_classes",
        "max_instances_per_host",
        "max_io_ops_per_host",
        "isolated_hosts",
        "isolated_images",
        "restrict_isolated_hosts_to_isolated_images",
        "aggregate_image_properties_isolation_namespace",
        "aggregate_image_properties_isolation_separator",
        "image_properties_default_architecture",
        "pci_in_placement",
    ],
    "pci": ["live_migratable_aliases"],
    "quota": [
        "quota_driver",
        "count_usage_from_placement",
        "unified_limits_resource_strategy",
        "unified_limits_resource_list",
    ],
    "scheduler": [
        "isolated_aggregates",
        "limit_tenants_to_placement_aggregate",
        "placement_aggregate_required_for_tenants",
        "query_placement_for_image_type_support",
        "query_placement_for_routed_network_aggregates",
        "image_metadata_prefilter",
    ],
    "workarounds": [
        "disable_fallback_pcpu_query",
        "skip_hypervisor_version_check_on_lm",
        "unified_limits_count_pcpu_as_vcpu",
    ],
}
# Nova's name for each field of the policy that has another.
_RENAMED = {
    "filters": "enabled_filters",
    "isolated_aggregates": "enable_isolated_aggregate_filtering",
    "live_migratable_aliases": "alias",
    "pack_numa_cells": "packing_host_numa_cells_allocation_strategy",
    "quota_driver": "driver",
}
# Names in [DEFAULT] that Ussuri still reads, and later releases ignore.
_FORMER = {name: name for name in _SECTIONS["filter_scheduler"]} | {
    "filters": "scheduler_default_filters",
    "weight_classes": "scheduler_weight_classes",
}


class Option(NamedTuple):
    section: str
    name: str
    field: str

    def __str__(self) -> str:
        return f"[{self.section}] {self.name}"

    def text(self, policy: PlacementPolicy) -> str:
        """Write its value as nova.conf would have it."""
        value = getattr(policy, self.field)
        if isinstance(value, frozenset):
            return ",".join(sorted(value))
        return str(value).lower() if isinstance(value, bool) else str(value)


OPTIONS = [
    Option(section, _RENAMED.get(field, field), field)
    for section, fields in _SECTIONS.items()
    for field in fields
]


def read(paths: Sequence[str], base: PlacementPolicy) -> PlacementPolicy:
    """Return `base` with Nova's options from these files and directories."""
    conf = sources.Conf()
    # default_schedule_zone may refer to it.
    conf.register_opt(cfg.StrOpt("default_availability_zone", default="nova"))
    conf.register_opts([cfg.StrOpt(name) for name in _FORMER.values()])
    for option in OPTIONS:
        conf.register_opt(_declared(option), option.section)
    try:
        with sources.reading():
            sources.parse_files(conf, paths)
            values = dict(_values(conf))
            _reject_former_names(conf)
    except InvalidInput as error:
        raise InvalidInput(f"Nova's {error}") from None
    return dataclasses.replace(
        base, ignore_unknown_extra_specs=False, **values
    )


def _values(conf: cfg.ConfigOpts) -> Iterator[tuple[str, Any]]:
    for option in OPTIONS:
        stock = getattr(_STOCK, option.field)
        try:
            value = conf[option.section][option.name]
            if option.name == "alias":
                # An extract that has none may just have left them out.
                if aliases := pci_aliases.read(value):
                    yield "pci_aliases", aliases
                value = pci_aliases.live_migratable(aliases)
        except (cfg.Error, ValueError):
            # oslo.config would quote the value, and an indented line after
            # it, which may be a password, is a part of that.
            raise _invalid(option) from None
        if isinstance(value, list):
            value = frozenset(filter(None, value))
        if "\n" in "".join(value if isinstance(value, frozenset) else ""):
            raise _invalid(option)
        if option.field == "filters" and not all(
            map(_CLASS_NAME.fullmatch, value)
        ):
            raise _invalid(option)
        yield option.field, stock if value is None else type(stock)(value)


def _reject_former_names(conf: cfg.ConfigOpts) -> None:
    """Whether Nova reads one depends on its release, which no file tells."""
    for option in OPTIONS:
        if (former := _FORMER.get(option.field)) and conf[former]:
            source = conf.get_location(option.name, option.section)
            if source and source.location is cfg.Locations.opt_default:
                raise InvalidInput(
                    f"[DEFAULT] {former} is read only by old releases: write "
                    f"it as {option}, or remove it"
                )


def _invalid(option: Option) -> InvalidInput:
    stock = getattr(_STOCK, option.field)
    match stock:
        case _ if option.name == "alias":
            expected = (
                "a JSON object with a name, and at most one valid "
                "numa_policy for each name"
            )
        case bool():
            expected = "true or false"
        case int():
            expected = "a whole number, 0 or more"
        case enum.Enum():
            expected = " or ".join(type(stock))
        case frozenset():
            expected = "a list of names, with commas between"
        case _:
            expected = "one line of text"
    return InvalidInput(
        f"{option} must be {expected}, with no comment after it and no "
        "indented line below it"
    )


def _declared(option: Option) -> cfg.Opt:
    stock, name = getattr(_STOCK, option.field), option.name
    match stock:
        case _ if name == "alias":
            return cfg.MultiStrOpt(
                name,
                default=[],
                deprecated_name="pci_alias",
                deprecated_group="DEFAULT",
            )
        case bool():
            return cfg.BoolOpt(name, default=stock)
        case int():
            return cfg.IntOpt(name, default=stock, min=0)
        case enum.Enum():
            choices = list(map(str, type(stock)))
            return cfg.StrOpt(name, default=str(stock), choices=choices)
        case frozenset():
            return cfg.ListOpt(name, default=sorted(stock))
    return cfg.StrOpt(name, default=stock, regex=r"\A.*\Z")
