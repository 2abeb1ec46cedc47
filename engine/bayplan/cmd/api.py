"""bayplan-api: serves the HTTP API."""

import contextlib
import signal
import sys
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
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):
        server.serve()
    server.stop()
    return 0


if __name__ == "__main__":
    sys.exit(main())
