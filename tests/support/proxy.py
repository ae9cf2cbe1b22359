"""A reverse proxy that serves a server under a prefix. It records what passes, and can refuse, hold or cut a reply."""

import http.client
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

PREFIX = "/some/prefix"


class Handler(BaseHTTPRequestHandler):
    def relay(self):
        proxy = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = self.path.removeprefix(PREFIX)
        proxy.paths.append(self.path)
        if body:
            proxy.bodies.append(json.loads(body))
        if proxy.refusal and path.startswith("/v1/"):
            return self.refuse(*proxy.refusal)
        upstream = http.client.HTTPConnection(proxy.upstream)
        try:
            upstream.request(self.command, path, body or None, dict(self.headers))
            self.pass_on(upstream.getresponse(), is_stream=bool(body))
        except ConnectionError:
            pass  # the browser left
        finally:
            upstream.close()

    do_GET = do_POST = relay

    def refuse(self, status, message):
        """With no status, it hangs up."""
        if status:
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps({"error": {"message": message}}).encode())

    def pass_on(self, response, is_stream):
        self.send_response(response.status)
        for name, value in response.getheaders():
            if name.lower() not in ("connection", "transfer-encoding", "date"):
                self.send_header(name, value)
        self.end_headers()
        if not is_stream:
            self.wfile.write(response.read())
            return
        for line in response:
            if self.server.hold_at and self.server.hold_at in line and not self.server.wait():
                return
            self.wfile.write(line)

    def log_message(self, *_):
        pass


class Proxy(ThreadingHTTPServer):
    def __init__(self, upstream_url):
        super().__init__(("127.0.0.1", 0), Handler)
        self.upstream = urlsplit(upstream_url).netloc
        self.url = f"http://127.0.0.1:{self.server_port}{PREFIX}/"
        self.paths, self.bodies = [], []
        self.refusal = None  # a status and a message, for every request of the API
        self.hold_at = None  # a stream waits before the first line that has these bytes, for release()
        self.released, self.goes_on = threading.Event(), True

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.release(go_on=False)
        self.shutdown()
        self.server_close()

    def wait(self):
        self.released.wait()
        return self.goes_on

    def release(self, go_on=True):
        self.goes_on = go_on
        self.released.set()
