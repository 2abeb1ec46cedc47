"""A Neutron mechanism driver for a cloud that has no switches."""

from neutron.services.qos.drivers.openvswitch import driver as ovs_qos
from neutron.services.segments import db as segments
from neutron_lib import constants
from neutron_lib.api.definitions import portbindings
from neutron_lib.callbacks import events, registry, resources
from neutron_lib.plugins.ml2 import api
from neutron_lib.services.qos import base as qos
from oslo_config import cfg

# With any, a physical network reaches the hosts whose names start with its.
cfg.CONF.register_opt(cfg.ListOpt("hosts", default=[]), group="lab")


class AlwaysBind(api.MechanismDriver):
    """Binds any port on any host and declares it active at once."""

    connectivity = portbindings.CONNECTIVITY_L2

    def initialize(self):
        if cfg.CONF.lab.hosts:
            registry.subscribe(
                _map_segment, resources.SEGMENT, events.PRECOMMIT_CREATE
            )
            self._qos = qos.DriverBase(
                "lab",
                [portbindings.VIF_TYPE_OTHER],
                portbindings.VNIC_TYPES,
                ovs_qos.SUPPORTED_RULES,
            )

    def responsible_for_ports_allocation(self, context):
        return True

    def bind_port(self, context):
        segment = context.segments_to_bind[0]
        context.set_binding(
            segment[api.ID],
            portbindings.VIF_TYPE_OTHER,
            {portbindings.CAP_PORT_FILTER: True},
            status=constants.PORT_STATUS_ACTIVE,
        )


def _map_segment(resource, event, trigger, payload):
    """Tell Neutron which hosts a new segment has, as their agents would."""
    segment = payload.latest_state
    if name := segment.physical_network:
        hosts = [host for host in cfg.CONF.lab.hosts if host.startswith(name)]
        segments.map_segment_to_hosts(payload.context, segment.id, hosts)
