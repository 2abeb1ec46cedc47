"""Ways to servers on loopback that can be made to go wrong."""

import contextlib
import http.client
import http.server
import socket
import socketserver
import threading
import time
import urllib.parse

import fixtures

LOOPBACK = "127.0.0.1"


class _Proxy(fixtures.Fixture):
    """`url` leads through it."""

    def __init__(self, url):
        self._real = urllib.parse.urlsplit(url)

    def _listen(self, handler):
        server = _Server((LOOPBACK, 0), handler)
        server.proxy = self
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.addCleanup(server.server_close)
        self.addCleanup(server.shutdown)
        account, at, _ = self._real.netloc.rpartition("@")
        netloc = f"{account}{at}{LOOPBACK}:{server.server_address[1]}"
        self.url = self._real._replace(netloc=netloc).geturl()


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128


class Link(_Proxy):
    """TCP, as to the broker or the database."""

    def _setUp(self):
        self._sockets, self._cut, self._muted = set(), False, False
        self.addCleanup(self._reset)
        self._listen(lambda near, *_: self._carry(near))

    @contextlib.contextmanager
    def cut(self):
        """Close every connection, and each new one."""
        self._cut = True
        self._reset()
        try:
            yield
        finally:
            self._cut = False

    @contextlib.contextmanager
    def muted(self):
        """Requests arrive and their replies do not. Then connections close."""
        self._muted = True
        try:
            yield
        finally:
            self._reset()
            self._muted = False

    def _carry(self, near):
        with contextlib.suppress(OSError):
            far = socket.create_connection((LOOPBACK, self._real.port))
            self._sockets.add(near)
            if self._cut:
                _hang_up(near)
            back = threading.Thread(
                target=self._pump, args=(far, near, True), daemon=True
            )
            back.start()
            self._pump(near, far, False)
            back.join()
            self._sockets.discard(near)
            far.close()

    def _pump(self, source, sink, replies):
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
                if not (replies and self._muted):
                    sink.sendall(data)
        _hang_up(sink)

    def _reset(self):
        for connection in list(self._sockets):
            _hang_up(connection)


def _hang_up(connection):
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


class Gateway(_Proxy):
    """HTTP, as a load balancer in front of an API."""

    def _setUp(self):
        self._trouble = None
        self._listen(_Request)

    def slow(self, seconds):
        """Half of the delay comes first, and half makes the answer stale."""

        def trouble(_, forward):
            time.sleep(seconds / 2)
            reply = forward()
            time.sleep(seconds / 2)
            return reply

        return self._having(trouble)

    def failing(self, status):
        """Requests get no further."""
        return self._having(lambda *_: (status, [], b""))

    def failing_changes(self, status):
        def trouble(method, forward):
            return forward() if method == "GET" else (status, [], b"")

        return self._having(trouble)

    def losing_replies(self, status, lost):
        """A change is made, and its caller gets `status`, or is hung up on.

        A POST, which is not safe to repeat, releases the semaphore `lost`.
        """

        def trouble(method, forward):
            reply = forward()
            if method == "GET":
                return reply
            if method == "POST":
                lost.release()
            return status and (status, [], b"")

        return self._having(trouble)

    def holding_changes(self, held, go_on):
        """A change releases `held`, and waits for the event `go_on`."""

        def trouble(method, forward):
            if method != "GET":
                held.release()
                go_on.wait()
            return forward()

        return self._having(trouble)

    @contextlib.contextmanager
    def _having(self, trouble):
        self._trouble = trouble
        try:
            yield
        finally:
            self._trouble = None

    def answer(self, method, path, headers, body):
        def forward():
            # The Host header stays ours, so that links in answers lead here.
            far = http.client.HTTPConnection(LOOPBACK, self._real.port, 120)
            with contextlib.closing(far):
                far.request(method, path, body, headers)
                reply = far.getresponse()
                return reply.status, reply.getheaders(), reply.read()

        trouble = self._trouble
        return trouble(method, forward) if trouble else forward()


class _Request(http.server.BaseHTTPRequestHandler):
    _FRAMING = ("connection", "content-length", "transfer-encoding")

    def _serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        # Either end may go away, and the other then learns it as it would.
        with contextlib.suppress(OSError, http.client.HTTPException):
            if reply := self.server.proxy.answer(
                self.command, self.path, dict(self.headers), body
            ):
                self._send(*reply)

    do_GET = do_POST = do_PUT = do_DELETE = _serve

    def _send(self, status, headers, body):
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() not in self._FRAMING:
                self.send_header(name, value)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
