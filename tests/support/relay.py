"""A loopback relay to one API of the lab, for a test to act mid-request."""

import http.client
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import fixtures


class Relay(fixtures.Fixture):
    """`before(method, path)` may return a status to answer with instead."""

    def __init__(self, target):
        super().__init__()
        self.target = urlsplit(target)
        self.before = lambda method, path: None

    def _setUp(self):
        server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        server.relay = self
        self.url = f"http://127.0.0.1:{server.server_port}{self.target.path}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        self.addCleanup(server.server_close)
        self.addCleanup(server.shutdown)


class _Handler(BaseHTTPRequestHandler):
    def relay(self):
        relay = self.server.relay
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if status := relay.before(self.command, self.path):
            return self.send_error(status)
        link = http.client.HTTPConnection(relay.target.netloc, timeout=60)
        try:
            link.request(self.command, self.path, body, dict(self.headers))
            answer = link.getresponse()
            data = answer.read()
        finally:
            link.close()
        self.send_response_only(answer.status)
        for name, value in answer.getheaders():
            if name.lower() != "transfer-encoding":
                self.send_header(name, value)
        self.end_headers()
        return self.wfile.write(data)

    do_GET = do_POST = do_PUT = do_DELETE = relay

    def log_message(self, *_):
        pass
