"""Calls a stand-in engine as a plug-in does, and prints what comes back."""

import oslo_messaging
from oslo_config import cfg

from bayplan import client
from bayplan.model import errors
from bayplan.plugins.connection import EngineConnection


class Engine:
    target = oslo_messaging.Target(version=client.VERSION)

    def get_status(self, context):
        return {"ready": True}

    @oslo_messaging.expected_exceptions(errors.NotFound)
    def get_hold(self, context, **_):
        raise errors.NotFound("no such hold")


def show(connection, call):
    try:
        print(connection.call(call))
    except errors.BayplanError as error:
        print(f"{type(error).__name__}: {error}")


def main():
    conf = cfg.CONF
    connection = EngineConnection(conf)
    conf.set_override("timeout", 1, "bayplan")
    target = oslo_messaging.Target(
        client.EXCHANGE, client.topic(client.DEFAULT_REGION), server="engine"
    )
    transport = oslo_messaging.get_rpc_transport(conf, "fake:/")
    # Two fake transports would not hear each other.
    oslo_messaging.get_rpc_transport = lambda *_: transport
    server = oslo_messaging.get_rpc_server(transport, target, [Engine()])
    server.start()
    show(connection, client.Client.get_status)
    show(connection, lambda engine, context: engine.get_hold(context, "h"))
    server.stop()
    server.wait()
    show(connection, client.Client.get_status)


if __name__ == "__main__":
    main()
