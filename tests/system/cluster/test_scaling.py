"""Pods follow demand, and calls follow the function's pods."""

import json
import time

import pytest
import support
from kubernetes import HOST, binding, fetch, python_deployment, service
from support import depth, eventually


@pytest.mark.slow
def test_the_deployment_grows_under_a_steady_load_and_shrinks_after_it(namespace, sqs):
    url, dead = support.queue_with_dead_letters(sqs, namespace.name, 1)

    def status():
        return namespace.get("qb", "steady")["status"]

    def is_settled():
        now = status()
        assert 360 <= now["eventsPerSecond"] <= 440 and 4 <= now["pollers"] <= 8, now
        assert len(namespace.pollers("steady")) == now["replicas"] >= 2, now
        return now

    with support.recording_function(HOST, 0.1) as (function, seen):
        namespace.apply(binding("steady", url, function, scaling={"pollersPerPod": 2}))
        namespace.ready("steady")
        with support.load(sqs, url, 400, body=lambda number: f"{number:<3000}") as sent:
            eventually(lambda: len(sent) > 12_000)
            print(eventually(is_settled, seconds=240))
            watch = ["get", "qb", "steady", "--watch-only", "-o", "name", "--request-timeout=30s"]
            assert len(namespace.kubectl(*watch).split()) <= 4, "status is written at most every 10 s"
        eventually(lambda: len(namespace.get("pods")["items"]) == 1 and status()["pollers"] == 2, seconds=240)
    assert (sorted(seen), depth(sqs, url), depth(sqs, dead)) == (sent, (0, 0), (0, 0))


class Shop:
    """A binding whose target is a Deployment that counts its calls."""

    def __init__(self, namespace, queue_url, replicas, routing, **spec):
        self.namespace = namespace
        target = {"service": {"name": "f"}, "routing": routing}
        namespace.apply(
            python_deployment("f", "counting_handler.py", replicas=replicas),
            service("f", selector={"app": "f"}, ports=[{"name": "web", "port": 80, "targetPort": "http"}]),
            support.binding("b", {"queue": {"url": queue_url}, "target": target, "batchSize": 1} | spec),
        )
        self.rolled_out()

    def rolled_out(self):
        self.namespace.kubectl("rollout", "status", "deployment/f", "--timeout=2m")

    def scale(self, replicas):
        self.namespace.kubectl("scale", "deployment/f", f"--replicas={replicas}")
        self.rolled_out()

    def pods(self):
        pods = self.namespace.get("pods", "-l", "app=f")["items"]
        return [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]

    def counts(self, name):
        return [json.loads(fetch(pod, "/", 8080))[name] for pod in self.pods()]

    def shares(self, calls):
        """Each pod's part of the next calls."""
        before = self.counts("calls")

        def since():
            counts = [now - then for now, then in zip(self.counts("calls"), before, strict=True)]
            return sum(counts) >= calls and [count / sum(counts) for count in counts]

        return eventually(since)


@pytest.mark.parametrize("routing", ["Service", "Pods"])
def test_a_target_grows_from_zero_and_rolls_with_no_failed_message(open_namespace, sqs, routing):
    url, dead = support.queue_with_dead_letters(sqs, open_namespace.name, 1, VisibilityTimeout="5")
    shop = Shop(open_namespace, url, 0, routing)
    open_namespace.shows("b", "Ready", "True", "NoEndpoints")
    sqs.send_message(QueueUrl=url, MessageBody="first")
    eventually(lambda: open_namespace.metric("b", "wanted_concurrency") == 1)
    open_namespace.shows("b", "Degraded", "True", "TargetUnreachable")
    open_namespace.shows("b", "Ready", "True", "NoEndpoints")

    shop.scale(1)
    eventually(lambda: depth(sqs, url) == (0, 0))
    with support.load(sqs, url, 150) as sent:
        shop.shares(100)
        shop.scale(5)
        start = time.monotonic()
        eventually(lambda: min(shop.shares(100)) >= 0.1)
        print(f"fair shares {time.monotonic() - start:.1f} s after the pods were ready")
        open_namespace.kubectl("rollout", "restart", "deployment/f")
        shop.rolled_out()
        eventually(lambda: len(open_namespace.get("pods", "-l", "app=f")["items"]) == 5)
    eventually(lambda: depth(sqs, url) == (0, 0))
    assert depth(sqs, dead) == (0, 0)
    assert open_namespace.metric("b", "number_of_messages_received_total") == len(sent) + 1


def test_each_pod_has_one_call_through_a_rollout_and_a_broken_one_gets_few(open_namespace, sqs, queue_url):
    shop = Shop(open_namespace, queue_url, 5, "Pods", limits={"concurrencyPerEndpoint": 1})
    support.send_all(sqs, queue_url, range(5000))
    assert min(shop.shares(100)) > 0
    open_namespace.edit("b", {"target": {"timeout": "20s"}})
    open_namespace.ready("b")
    fetch(shop.pods()[0], "/break", 8080)
    assert shop.shares(400)[0] < 0.05
    assert shop.counts("most_open") == [1] * 5

    open_namespace.edit("b", {"target": {"routing": "Service"}, "limits": None})
    eventually(lambda: "subjects" not in open_namespace.get("rolebinding", "b-sqs-poller"))
