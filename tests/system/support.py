"""Servers and waiting, shared by the tests that use AWS's own Python libraries."""

import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http import HTTPStatus
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import boto3
from botocore.config import Config

ROOT = Path(__file__).parents[2]
BINARY = os.environ.get("SQS_BRIDGE", ROOT / "target/debug/sqs-bridge")
REGION = "eu-west-1"


def eventually(check, seconds=90):
    """Gives the first true result of `check`, which may also fail by assertion meanwhile."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            result = check()
            assert result, f"still {result!r} after {seconds} s"
            return result
        except AssertionError:
            if time.monotonic() > deadline:
                raise
        time.sleep(0.2)


def sqs_client(endpoint, service="sqs"):
    config = Config(parameter_validation=False, retries={"total_max_attempts": 1}, proxies={})
    keys = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"}
    return boto3.client(service, endpoint_url=endpoint, region_name=REGION, config=config, **keys)


def depth(sqs, url):
    """How many messages are visible, and how many in flight."""
    attributes = sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["All"])["Attributes"]
    return int(attributes["ApproximateNumberOfMessages"]), int(attributes["ApproximateNumberOfMessagesNotVisible"])


def send_all(sqs, url, bodies):
    """A body may also be a whole entry."""
    bodies = list(bodies)
    for start in range(0, len(bodies), 10):
        messages = [
            body if isinstance(body, dict) else {"MessageBody": str(body)} for body in bodies[start : start + 10]
        ]
        entries = [{"Id": str(n)} | message for n, message in enumerate(messages)]
        assert not sqs.send_message_batch(QueueUrl=url, Entries=entries).get("Failed")


@contextmanager
def process(*command, **options):
    with subprocess.Popen(command, text=True, **options) as child:
        try:
            yield child
        finally:
            child.kill()


def keep_draining(log):
    """A server blocks once its log is full."""
    threading.Thread(target=lambda: sum(1 for _ in log), daemon=True).start()


@contextmanager
def embedded_queue(host="127.0.0.1", *options):
    with process(BINARY, "dev", "--queue-only", *options, "--listen", f"{host}:0", stdout=subprocess.PIPE) as child:
        yield child.stdout.readline().rsplit("/", 2)[0]


@contextmanager
def moto(host="127.0.0.1"):
    server = Path(__file__).with_name("serial_moto.py")
    with process(sys.executable, server, "--host", host, "--port", "0", stderr=subprocess.PIPE) as child:
        line = next(line for line in child.stderr if "Running on" in line)
        keep_draining(child.stderr)
        yield line.split()[-1]


def function_server(handler, address):
    """Serves a Lambda-style `handler(event)` over HTTP. It may give an HTTPStatus instead of a reply."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self):
            event = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            result = handler(event)
            reply = json.dumps(result).encode()
            self.send_response(result if isinstance(result, HTTPStatus) else 200)
            self.send_header("Content-Length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply)

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 1024

    return Server(address, Handler)


@contextmanager
def function(handler, host="127.0.0.1"):
    with function_server(handler, (host, 0)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://{host}:{server.server_port}/"
        server.shutdown()


@contextmanager
def recording_proxy(endpoint, intercept=lambda _: None):
    """Gives its URL, and the headers of each request so far. `intercept(request)` may give a status to answer with."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def forward(self):
            requests.append(self.headers)
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, headers, reply = intercept(self), [("Content-Length", "0")], b""
            if not status:
                with closing(HTTPConnection(endpoint.removeprefix("http://"), timeout=60)) as connection:
                    connection.request(self.command, self.path, body, dict(self.headers))
                    response = connection.getresponse()
                    status, headers, reply = response.status, response.getheaders(), response.read()
            self.send_response_only(status)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(reply)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", requests
        server.shutdown()


def binding(name, spec, **metadata):
    return {
        "apiVersion": "sqsbridge.io/v1alpha1",
        "kind": "QueueBinding",
        "metadata": {"name": name, **metadata},
        "spec": spec,
    }


@contextmanager
def bridge(spec, variables=None):
    """Runs one binding with `sqs-bridge run`."""
    command = [BINARY, "run", "-f", "-", "--admin-addr", "127.0.0.1:0"]
    with process(*command, stdin=subprocess.PIPE, env=os.environ | (variables or {})) as child:
        json.dump(binding("test", spec), child.stdin)
        child.stdin.close()
        yield child


def arn_of(sqs, url):
    return sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["QueueArn"])["Attributes"]["QueueArn"]


def queue_with_dead_letters(sqs, name, max_receives, **attributes):
    """The URLs of a new queue and of its dead-letter queue."""
    dead = sqs.create_queue(QueueName=f"{name}-dead")["QueueUrl"]
    attributes["RedrivePolicy"] = json.dumps(
        {"deadLetterTargetArn": arn_of(sqs, dead), "maxReceiveCount": max_receives}
    )
    return sqs.create_queue(QueueName=name, Attributes=attributes)["QueueUrl"], dead


@contextmanager
def load(sqs, url, per_second, body=str):
    """Sends rising numbers at a steady rate. Gives the list of those sent."""
    sent, stop, start = [], threading.Event(), time.monotonic()

    def send():
        while not stop.wait(max(0, start + len(sent) / per_second - time.monotonic())):
            numbers = range(len(sent), len(sent) + 10)
            send_all(sqs, url, map(body, numbers))
            sent.extend(numbers)

    with ThreadPoolExecutor(1) as pool:
        sender = pool.submit(send)
        try:
            yield sent
        finally:
            stop.set()
        sender.result()


@contextmanager
def recording_function(host, seconds):
    """A function that takes this long. Gives its URL, and the list of the numbers that it has had."""
    seen = []

    def handler(event):
        seen.extend(int(record["body"]) for record in event["Records"])
        time.sleep(seconds)

    with function(handler, host) as url:
        yield url, seen
