"""`target.scale`. With `ROUNDS=10 pytest -s`, the first test gives the figures of docs/performance.md."""

import json
import os
import statistics
import subprocess
import threading
import time
from contextlib import contextmanager

import pytest
import support
from kubernetes import HOST, python_deployment, refusal, service
from support import depth, eventually

ROUNDS = int(os.environ.get("ROUNDS", "1"))


class Function:
    """The Deployment `f`, its binding `b`, and what its pods have told of their calls."""

    def __init__(self, namespace, queue_url, notes):
        self.namespace, self.queue_url, self.notes = namespace, queue_url, notes

    def binding(self, calls_per_pod=1, **scale):
        scale = {"deployment": "f", "maxReplicas": 4, "idleAfter": "3s"} | scale
        spec = {
            "queue": {"url": self.queue_url},
            "target": {"service": {"name": "f"}, "scale": scale, "timeout": "10m"},
            "batchSize": 1,
            "limits": {"concurrencyPerEndpoint": calls_per_pod},
        }
        return support.binding("b", spec)

    def replicas(self):
        return self.namespace.get("deployment", "f")["spec"]["replicas"]

    def pods(self):
        return [pod["metadata"]["name"] for pod in self.namespace.get("pods", "-l", "app=f")["items"]]

    def calls(self, event):
        return [note for note in self.notes if note["event"] == event]

    def falls_asleep(self):
        eventually(lambda: not self.pods() and self.replicas() == 0)
        self.namespace.ready("b")


@pytest.fixture
def f(open_namespace, queue_url):
    notes = []
    with support.function(lambda note: notes.append(note | {"time": time.monotonic()}), HOST) as url:
        deployment = python_deployment("f", "timed_handler.py", url)
        del deployment["spec"]["replicas"]
        open_namespace.apply(
            deployment, service("f", selector={"app": "f"}, ports=[{"port": 80, "targetPort": "http"}])
        )
        yield Function(open_namespace, queue_url, notes)


@contextmanager
def watching(namespace, path):
    """Gives a growing list of each change's time and object."""
    changes = []
    command = ["kubectl", "get", "--raw", path.format(namespace.name)]
    with support.process(*command, stdout=subprocess.PIPE) as child:
        lines = ((time.monotonic(), json.loads(line)["object"]) for line in child.stdout)
        reader = threading.Thread(target=lambda: [changes.append(change) for change in lines])
        reader.start()
        yield changes
        child.kill()
        reader.join()


def is_ready(pod):
    return any(each["type"] == "Ready" and each["status"] == "True" for each in pod["status"].get("conditions", []))


def test_a_message_wakes_the_function_and_is_done_on_its_first_receive(f, sqs):
    f.namespace.apply(f.binding())
    to_scale, to_finish = [], []
    with (
        watching(f.namespace, "/apis/apps/v1/namespaces/{}/deployments?watch&fieldSelector=metadata.name=f") as sizes,
        watching(f.namespace, "/api/v1/namespaces/{}/pods?watch&labelSelector=app=f") as pods,
    ):
        for number in range(ROUNDS):
            f.falls_asleep()
            sent = time.monotonic()
            sqs.send_message(QueueUrl=f.queue_url, MessageBody="0")
            [end] = eventually(lambda number=number: f.calls("end")[number:])
            assert end["receives"] == 1
            to_scale.append(next(at for at, each in sizes if at > sent and each["spec"]["replicas"]) - sent)
            to_finish.append(end["time"] - next(at for at, pod in pods if at > sent and is_ready(pod)))
    for name, times in [("message to scale write", to_scale), ("pod ready to message done", to_finish)]:
        print(f"{name}: median {statistics.median(times):.3f} s, worst {max(times):.3f} s of {ROUNDS}")

    f.falls_asleep()
    eventually(lambda: f.namespace.kubectl("get", "qb", "-o", "wide", "--no-headers").split().count("Idle"))
    eventually(lambda: "scaled f from 0 to 1" in f.namespace.kubectl("events", "--for", "queuebinding/b"))
    f.namespace.edit("b", {"target": {"scale": None}})
    eventually(lambda: f.replicas() == 1)


def test_a_burst_goes_to_the_maximum_and_back_to_zero_and_each_message_runs_once(f, sqs):
    f.namespace.apply(f.binding(calls_per_pod=30))
    f.falls_asleep()
    start = time.monotonic()
    support.send_all(sqs, f.queue_url, [1] * 2000)
    eventually(lambda: f.replicas() == 4)
    eventually(lambda: depth(sqs, f.queue_url) == (0, 0), seconds=180)
    print(f"2,000 done after {time.monotonic() - start:.0f} s")
    f.falls_asleep()
    print(f"no pod after {time.monotonic() - start:.0f} s")
    assert len(f.calls("start")) == len({note["id"] for note in f.calls("end")}) == 2000


def test_scaling_in_never_removes_the_pod_with_an_open_call(f, sqs):
    for _ in range(ROUNDS):
        f.namespace.apply(f.binding(minReplicas=4))
        eventually(lambda: f.namespace.get("deployment", "f")["status"].get("readyReplicas") == 4)
        f.namespace.ready("b")
        f.notes.clear()
        seconds = 180 if ROUNDS > 1 else 15
        sqs.send_message(QueueUrl=f.queue_url, MessageBody=str(seconds))
        [start] = eventually(lambda: f.calls("start"))
        f.namespace.apply(f.binding())
        eventually(lambda start=start: f.pods() == [start["pod"]])
        [end] = eventually(lambda: f.calls("end"), seconds=seconds + 90)
        assert (end["pod"], end["receives"], len(f.calls("start"))) == (start["pod"], 1, 1)


def test_a_deployment_with_an_hpa_or_outside_the_service_is_not_scaled(f):
    namespace = f.namespace
    namespace.kubectl("autoscale", "deployment", "f", "--min=1", "--max=3")
    namespace.apply(f.binding(minReplicas=2))
    assert "HorizontalPodAutoscaler f" in namespace.shows("b", "Ready", "False", "ScaleRefused")
    namespace.kubectl("set", "selector", "service", "f", "app=other")
    namespace.kubectl("delete", "hpa", "f")
    eventually(lambda: "does not select" in namespace.shows("b", "Ready", "False", "ScaleRefused"))
    assert f.replicas() == 1
    namespace.kubectl("set", "selector", "service", "f", "app=f")
    eventually(lambda: f.replicas() == 2)

    namespace.kubectl("create", "role", "r", "--verb=*", "--resource=queuebindings.sqsbridge.io,deployments")
    namespace.kubectl("create", "rolebinding", "r", "--role=r", "--user=author")
    options = ["--dry-run=server", "--as", "author"]
    eventually(lambda: "Deployment's scale" in refusal(lambda: namespace.apply(f.binding(), options=options)))
