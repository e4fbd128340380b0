"""A function that takes as many seconds as its message says, and tells the URL in its argument of each call.

It ends at once on SIGTERM, so a pod that is removed with a call open makes that message run again.
"""

import json
import os
import signal
import socket
import sys
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def tell(event, record):
    note = {"event": event, "id": record["messageId"], "pod": socket.gethostname()}
    note["receives"] = int(record["attributes"]["ApproximateReceiveCount"])
    urllib.request.urlopen(sys.argv[1], json.dumps(note).encode(), timeout=30).close()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        [record] = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["Records"]
        tell("start", record)
        time.sleep(float(record["body"]))
        tell("end", record)
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_):
        pass


signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
ThreadingHTTPServer.request_queue_size = 1024
ThreadingHTTPServer(("", 8080), Handler).serve_forever()
