"""Edits, upgrades and moves leave a binding's limit whole, and its queue flowing. `pytest -s` shows the figures."""

import os
import threading
import time
from contextlib import contextmanager
from itertools import pairwise

import support
from kubernetes import HOST, binding
from support import depth, eventually

# The long call lasts until the test lets it go, and for at least this many seconds.
LONG_CALL = float(os.environ.get("LONG_CALL", 0))
LIMIT = 20


class Function:
    """Takes 100 ms, and for the message `long` until it is let go."""

    def __init__(self):
        self.lock, self.let_go = threading.Lock(), threading.Event()
        self.open, self.most_open, self.starts, self.seen, self.largest_batch = 0, 0, [], [], 0

    def __call__(self, event):
        bodies = [record["body"] for record in event["Records"]]
        with self.lock:
            self.open += 1
            self.most_open, self.largest_batch = max(self.most_open, self.open), max(self.largest_batch, len(bodies))
            self.starts.append(time.monotonic())
            self.seen += bodies
        time.sleep(LONG_CALL if "long" in bodies else 0.1)
        if "long" in bodies:
            self.let_go.wait(600)
        with self.lock:
            self.open -= 1

    def goes_on(self):
        before = len(self.starts)
        eventually(lambda: len(self.starts) > before + 5 * LIMIT)


@contextmanager
def under_load(namespace, sqs):
    """The binding `b`, with one long call open and more traffic than its limit lets through at first."""
    url, dead = support.queue_with_dead_letters(sqs, namespace.name, 1, VisibilityTimeout="10")
    function = Function()
    with support.function(function, HOST) as address:
        target = {"url": address, "timeout": "11m"}
        namespace.apply(binding("b", url, address, target=target, batchSize=1, limits={"concurrency": LIMIT}))
        namespace.ready("b")
        support.send_all(sqs, url, ["long"])
        eventually(lambda: function.open)
        function.starts.clear()
        try:
            with support.load(sqs, url, 250) as sent:
                eventually(lambda: function.most_open >= LIMIT)
                yield function
                pause = max(later - earlier for earlier, later in pairwise(function.starts))
        finally:
            function.let_go.set()
        eventually(lambda: depth(sqs, url) == (0, 0), seconds=90 + LONG_CALL)
    print(f"{len(sent)} messages, at most {function.most_open} calls, and a longest pause of {pause:.1f} s")
    assert (function.most_open, depth(sqs, dead)) == (LIMIT, (0, 0))
    assert sorted(function.seen) == sorted(["long", *map(str, sent)])


def test_ten_edits_an_upgrade_and_a_deleted_pod(install, namespace, sqs):
    with under_load(namespace, sqs) as function:
        first, delays = namespace.pod_names(), []
        for generation, batch_size in enumerate(range(2, 12), start=2):
            start = time.monotonic()
            namespace.edit("b", {"batchSize": batch_size, "batchingWindow": "1s"})
            eventually(lambda batch_size=batch_size: function.largest_batch == batch_size)
            delays.append(time.monotonic() - start)
            eventually(lambda wanted=generation: namespace.get("qb", "b")["status"]["observedGeneration"] == wanted)
        print(f"an edit took at most {max(delays):.1f} s to reach the function")
        assert namespace.pod_names() == first
        namespace.edit("b", {"batchSize": 1})

        try:
            repeated = "pollers.env[3].name=AWS_EC2_METADATA_DISABLED,pollers.env[3].value=true"
            install("--set", "pollers.defaults.resources.limits.cpu=1", "--set-string", repeated)
            eventually(
                lambda: (
                    [pod["spec"]["containers"][0]["resources"]["limits"] for pod in namespace.pollers("b")]
                    == [{"cpu": "1"}]
                )
            )
            function.goes_on()
            namespace.kubectl("delete", "pod", namespace.pollers("b")[0]["metadata"]["name"], "--wait=false")
            eventually(lambda: len(namespace.pod_names()) == 2 and namespace.pollers("b"))
            function.goes_on()
            assert first < namespace.pod_names()
        finally:
            install()
        namespace.edit("b", {"batchSize": 10})


def test_moves_into_a_pool_to_another_and_out_again(namespace, sqs):
    with under_load(namespace, sqs) as function:
        for pool, deployment in [("one", "one-sqs-pool"), ("two", "two-sqs-pool"), (None, "b-sqs-poller")]:
            namespace.edit("b", {"pods": {"pool": pool}})
            eventually(
                lambda name=deployment: (
                    namespace.kubectl("get", "deployments", "-o", "name").split() == [f"deployment.apps/{name}"]
                )
            )
            namespace.ready("b")
            function.goes_on()
        namespace.edit("b", {"batchSize": 10})
    eventually(lambda: len(namespace.pod_names()) == 1)
