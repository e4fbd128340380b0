"""A function of 100 ms that counts its calls, and shuts down as a server should.

GET / gives the counts, and GET /break makes it answer 500 at once from then on.
"""

import json
import os
import signal
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

counts = {"calls": 0, "open": 0, "most_open": 0}
lock, broken, stopping = threading.Lock(), threading.Event(), threading.Event()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def do_GET(self):
        if self.path == "/break":
            broken.set()
        self.reply(200, json.dumps(counts).encode())

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        with lock:
            counts["calls"] += 1
            counts["open"] += 1
            counts["most_open"] = max(counts["most_open"], counts["open"])
        broken.wait(0.1)
        with lock:
            counts["open"] -= 1
        self.reply(500 if broken.is_set() else 200, b"{}")

    def reply(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        if stopping.is_set():
            self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


ThreadingHTTPServer.request_queue_size = 1024
signal.signal(signal.SIGTERM, lambda *_: stopping.set())
threading.Thread(target=ThreadingHTTPServer(("", 8080), Handler).serve_forever, daemon=True).start()
stopping.wait()
# Until kube-proxy has taken the pod out, calls still come.
time.sleep(3)
os._exit(0)
