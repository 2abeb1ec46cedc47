"""bayplan-api: serves the HTTP API."""

import signal
import sys
import threading
from collections.abc import Sequence

from cheroot import wsgi

from bayplan.api import loading
from bayplan.model.errors import BayplanError, InvalidInput

_MAX_HEADERS = 64 * 1024
_BACKLOG = 128


def main(argv: Sequence[str] | None = None) -> int:
    try:
        conf = loading.configure(sys.argv[1:] if argv is None else argv)
        server = wsgi.Server(
            (conf.api.bind_host, conf.api.bind_port),
            loading.application(conf),
            numthreads=conf.api.threads,
            server_name="bayplan-api",
            request_queue_size=_BACKLOG,
        )
        server.max_request_header_size = _MAX_HEADERS
        server.prepare()
    except (BayplanError, OSError) as error:
        print(f"bayplan-api: {error}", file=sys.stderr)
        return 2 if isinstance(error, InvalidInput) else 1
    # An exception from a handler could be lost, or leave a lock held.
    stopping = threading.Thread(target=server.stop)

    def stop(*_: object) -> None:
        if stopping.ident is None:
            stopping.start()

    for number in signal.SIGTERM, signal.SIGINT:
        signal.signal(number, stop)
    server.serve()
    return 0


if __name__ == "__main__":
    sys.exit(main())
