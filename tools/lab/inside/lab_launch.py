"""Run one OpenStack program, confined to loopback.

python -m lab_launch CONSOLE-SCRIPT [ARGUMENTS]
python -m lab_launch WSGI.MODULE[:FACTORY]@PORT [ARGUMENTS]
"""

import errno
import functools
import gc
import importlib
import importlib.metadata
import ipaddress
import os
import signal
import socket
import sys

DISTRIBUTIONS = {"heat": "openstack-heat", "placement": "openstack-placement"}


def is_loopback(host):
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def confine_to_loopback():
    """Make Python's sockets refuse every other destination.

    This is a net for a stray URL in a template or a default, not a sandbox.
    """

    def confined(method):
        def checked(sock, *arguments):
            address = arguments[-1]
            if sock.family in (
                socket.AF_INET,
                socket.AF_INET6,
            ) and not is_loopback(address[0]):
                raise OSError(
                    errno.ENETUNREACH,
                    f"the lab stays on loopback: {address[0]}",
                )
            return method(sock, *arguments)

        return checked

    for name in ("connect", "connect_ex", "sendto"):
        setattr(socket.socket, name, confined(getattr(socket.socket, name)))


def announce_rpc_servers():
    """Log a line when an RPC server has its queues; `lab` waits for it."""
    from oslo_messaging.server import MessageHandlingServer

    start = MessageHandlingServer.start

    @functools.wraps(
        start
    )  # the class finds its states through these attributes
    def start_and_announce(server, *args, **kwargs):
        result = start(server, *args, **kwargs)
        if target := getattr(server, "_target", None):
            print(f"lab: serving RPC topic <{target.topic}>", flush=True)
        return result

    MessageHandlingServer.start = start_and_announce


def run_script(name):
    if name == "nova-compute":
        import nova.virt  # Nova loads drivers from this package only

        nova.virt.__path__.append(
            os.path.join(os.path.dirname(__file__), "virt")
        )
    project = name.split("-")[0]
    package = DISTRIBUTIONS.get(project, project)
    (script,) = (
        point
        for point in importlib.metadata.distribution(package).entry_points
        if (point.group, point.name) == ("console_scripts", name)
    )
    main = script.load()  # first, because this picks threading or eventlet
    if not name.endswith("-manage"):
        announce_rpc_servers()
    sys.exit(main())


def serve_wsgi(target, port):
    name, _, factory = target.partition(":")
    module = importlib.import_module(name)
    application = getattr(module, factory)() if factory else module.application
    from cheroot import wsgi

    # Idle connections stay open: closing one races with its next request.
    server = wsgi.Server(
        ("127.0.0.1", port),
        application,
        numthreads=16,
        request_queue_size=256,
        timeout=3600,
    )
    server.keep_alive_conn_limit = None
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    server.start()


def main():
    confine_to_loopback()
    # The services keep many objects, and the default walks them too often.
    gc.set_threshold(50_000)
    del sys.argv[0]
    target, _, port = sys.argv[0].partition("@")
    if port:
        sys.argv[0] = target.split(".")[0] + "-api"
        serve_wsgi(target, int(port))
    else:
        run_script(target)


if __name__ == "__main__":
    main()
