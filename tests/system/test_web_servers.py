"""Web servers with their stock settings, behind a binding that has only a queue and a target."""

import os
import socket
import sys
from collections import Counter
from contextlib import contextmanager

import pytest
import support
from hosting import HANDLERS
from support import depth, eventually

COUNT = 500


def gunicorn(descriptor):
    return [sys.executable, "-B", "-m", "gunicorn", f"--bind=fd://{descriptor}", "tutorials:flask_app"]


def uvicorn(descriptor):
    return [sys.executable, "-B", "-m", "uvicorn", f"--fd={descriptor}", "tutorials:fastapi_app"]


def express(descriptor):
    packages = os.environ.get("NODE_HANDLERS") or pytest.skip("NODE_HANDLERS is not set")
    return ["node", f"{packages}/tutorial.mjs", str(descriptor)]


@contextmanager
def serving(server, log):
    with socket.create_server(("127.0.0.1", 0)) as listener, open(log, "a") as output:
        options = {"cwd": HANDLERS, "pass_fds": [listener.fileno()], "stdout": output}
        with support.process(*server(listener.fileno()), **options) as child:
            try:
                yield f"http://127.0.0.1:{listener.getsockname()[1]}/"
            finally:
                child.terminate()
                child.wait(60)


def deliver_backlog(target):
    """A message that fails even once stays hidden for longer than the test waits."""
    with support.embedded_queue() as endpoint:
        sqs = support.sqs_client(endpoint)
        url, dead = support.queue_with_dead_letters(sqs, "orders", 3, VisibilityTimeout="900")
        support.send_all(sqs, url, ["x" * 12_000] * COUNT)
        with support.bridge({"queue": {"url": url}, "target": {"url": target}}):
            eventually(lambda: depth(sqs, url) == (0, 0))
        assert depth(sqs, dead) == (0, 0)


@pytest.mark.parametrize("server", [gunicorn, uvicorn, express])
def test_every_message_of_a_backlog_runs_exactly_once(server, tmp_path):
    with serving(server, tmp_path / "log") as url:
        deliver_backlog(url)
    runs = Counter(line for line in (tmp_path / "log").read_text().splitlines() if line.startswith("ran "))
    assert (len(runs), set(runs.values())) == (COUNT, {1})


def test_a_handler_need_not_read_its_request(tmp_path):
    with serving(gunicorn, tmp_path / "log") as url:
        deliver_backlog(url + "unread")
    assert (tmp_path / "log").read_text().count("called") >= COUNT / 10
