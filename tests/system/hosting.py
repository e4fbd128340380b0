"""Runs `sqs-bridge host`, and calls it."""

import http.client
import json
import os
import re
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
import support
from support import eventually

HANDLERS = Path(__file__).with_name("handlers")


def python(handler):
    return [sys.executable, "-B", "-m", "awslambdaric", handler]


def node(handler, folder=None):
    """Its packages are in a folder that `scripts/test` fills."""
    packages = os.environ.get("NODE_HANDLERS") or pytest.skip("NODE_HANDLERS is not set")
    client, folder = f"{packages}/node_modules/.bin/aws-lambda-ric", folder or packages
    return ["env", "-C", folder, f"LAMBDA_TASK_ROOT={folder}", f"_HANDLER={handler}", client]


def rust(_):
    return [Path(support.BINARY).with_name("examples") / "rust-handler"]


class Host:
    def __init__(self, child, log):
        self.child, self.log = child, log
        self.url = eventually(lambda: re.search(r"taking calls at (\S+)", log()))[1]
        admin = re.search(r"serving Lambda's API at (\S+)", log())
        self.admin_url = admin and admin[1]

    def request(self, method, path, body=None, headers=None):
        connection = http.client.HTTPConnection(self.url.split("/")[2], timeout=90)
        connection.request(method, path, body, headers or {})
        response = connection.getresponse()
        return response, response.read().decode()

    def is_ready(self):
        return self.request("GET", "/readyz")[0].status == 200

    def call(self, event, **headers):
        """The status, or the marked error; and the body."""
        response, body = self.request(
            "POST", "/", json.dumps(event), {key.replace("_", "-"): value for key, value in headers.items()}
        )
        return response.headers.get("X-Amz-Function-Error", response.status), json.loads(body)

    def metric(self, start):
        lines = re.sub(r'function="\w+",?', "", self.request("GET", "/metrics")[1]).splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(f"sqs_bridge_host_{start}"))


@contextmanager
def host(command, *options, folder=HANDLERS, env=None, ready=True, listen="127.0.0.1:0", workers=None):
    """A variable set to None is left out."""
    env = {name: str(value) for name, value in (os.environ | (env or {})).items() if value is not None}
    with tempfile.NamedTemporaryFile("a") as log:
        options += (f"--workers={workers}",) if workers else ()
        arguments = ["host", f"--listen={listen}", *options, "--", *command]
        with support.process(support.BINARY, *arguments, cwd=folder, env=env, stdout=log, stderr=log) as child:
            try:
                running = Host(child, Path(log.name).read_text)
                eventually(lambda: not ready or running.is_ready())
                yield running
            finally:
                print(Path(log.name).read_text())
