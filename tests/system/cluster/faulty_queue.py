"""Stands in front of a queue server, and makes chosen queues fail."""

import http.client
import json
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from kubernetes import HOST

HANG = "hang"


class FaultyQueues(ThreadingHTTPServer):
    def __init__(self, sqs):
        super().__init__((HOST, 0), Handler)
        self.sqs, self.closed = sqs, threading.Event()
        # By queue name: an error code for its receives, or HANG.
        self.faults = {}
        self.last_receive = {}

    def url(self, name, fault=None, **attributes):
        self.faults[name] = fault
        self.sqs.create_queue(QueueName=name, Attributes=attributes)
        return f"http://{HOST}:{self.server_port}/000000000000/{name}"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        name, fault = json.loads(body)["QueueUrl"].rsplit("/", 1)[1], None
        if self.headers["X-Amz-Target"].endswith("ReceiveMessage"):
            self.server.last_receive[name], fault = time.monotonic(), self.server.faults.get(name)
        if fault == HANG:
            self.server.closed.wait()
            return
        status, reply = (400, json.dumps({"__type": fault, "message": "no"}).encode()) if fault else self.forward(body)
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply)

    def forward(self, body):
        upstream = http.client.HTTPConnection(self.server.sqs.meta.endpoint_url.removeprefix("http://"), timeout=30)
        upstream.request("POST", "/", body, dict(self.headers))
        response = upstream.getresponse()
        return response.status, response.read()

    def log_message(self, *_):
        pass


@contextmanager
def faulty_queues(sqs):
    with FaultyQueues(sqs) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.closed.set()
            server.shutdown()
