"""`sqs-bridge dev` with a cluster's manifest, used by following what it prints."""

import json
import shlex
import subprocess
from contextlib import contextmanager
from http import HTTPStatus

import pytest
import support
from hosting import python
from support import depth, eventually

EXAMPLE = support.ROOT / "examples/python"


class Dev:
    def __init__(self, queue_url, log):
        self.queue_url, self.log = queue_url, log
        self.sqs = support.sqs_client(queue_url.rsplit("/", 2)[0])

    def command(self, marker):
        """The words of the suggested command that has this in it."""
        lines = eventually(lambda: [line for line in self.log().replace("\\\n", "").splitlines() if marker in line])
        return shlex.split(lines[0])

    def send_as_suggested(self):
        words = self.command("send-message")
        options = dict(zip(words, words[1:], strict=False))
        attributes = json.loads(options.get("--message-attributes", "{}"))
        self.sqs.send_message(
            QueueUrl=options["--queue-url"], MessageBody=options["--message-body"], MessageAttributes=attributes
        )


@contextmanager
def dev(folder, *arguments):
    with open(folder / "log", "w") as log:
        command = [support.BINARY, "dev", "--listen=127.0.0.1:0", *arguments]
        with support.process(*command, cwd=EXAMPLE, stdout=subprocess.PIPE, stderr=log) as child:
            try:
                yield Dev(child.stdout.readline().strip(), (folder / "log").read_text)
                child.terminate()
                assert child.wait(60) == 0
            finally:
                print((folder / "log").read_text())


def test_a_handler_gets_the_suggested_message_and_a_bad_one_becomes_a_dead_letter(tmp_path):
    with dev(tmp_path, "-f", "orders.yaml", "--", *python("app.handler")) as running:
        running.send_as_suggested()
        eventually(lambda: "orders: done in" in running.log())
        running.sqs.send_message(QueueUrl=running.queue_url, MessageBody="not JSON")
        peek = running.command("dlq peek")[3:]
        eventually(lambda: depth(running.sqs, peek[-1]) == (1, 0))
        assert running.log().count("orders: failed in") == 3
        assert "ItemFailed" in subprocess.check_output([support.BINARY, *peek], text=True)


@pytest.mark.parametrize(
    "pattern",
    [
        {"body": {"kind": ["it's"], "total": [{"numeric": [">", 100]}]}},
        {"messageAttributes": {"kind": {"stringValue": [{"prefix": "order"}]}}, "body": ["plain"]},
    ],
)
def test_a_server_gets_a_message_that_passes_the_filters_and_its_error_is_shown(tmp_path, pattern):
    token = {"name": "Authorization", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}
    scale = {"deployment": "f", "maxReplicas": 3, "callsPerPod": 1}
    spec = {
        "queue": {"arn": "arn:aws:sqs:eu-west-1:111122223333:q"},
        "auth": {"serviceAccountName": "f"},
        "target": {"service": {"name": "f"}, "scale": scale, "headers": [token]},
        "filters": [{"pattern": json.dumps(pattern)}],
        "suspend": True,
    }
    (tmp_path / "b.json").write_text(json.dumps(support.binding("b", spec)))
    replies = iter([HTTPStatus(500), {"errorMessage": "no \x1b[2J stock"}, None])
    with (
        support.function(lambda _: next(replies)) as url,
        dev(tmp_path, "-f", tmp_path / "b.json", "--target", url) as running,
    ):
        running.send_as_suggested()
        eventually(lambda: "b: done in" in running.log())
        assert "answered 500" in running.log() and r"no \u{1b}[2J stock" in running.log()
