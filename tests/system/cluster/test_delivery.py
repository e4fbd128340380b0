"""The delivery guarantees that only real pods can show."""

import json
import threading
import time

import pytest
import support
from kubernetes import HOST, binding, fetch
from support import depth, eventually


def test_rollouts_and_edits_under_load_repeat_nothing(namespace, sqs):
    url, dead = support.queue_with_dead_letters(sqs, namespace.name, 1, VisibilityTimeout="10")
    with support.recording_function(HOST, 0.2) as (function, seen):
        namespace.apply(binding("busy", url, function, pods={"minReplicas": 2}))
        namespace.ready("busy")
        assert namespace.get("poddisruptionbudget", "busy-sqs-poller")["spec"]["maxUnavailable"] == 1
        with support.load(sqs, url, 200) as sent:
            old = namespace.pod_names()
            namespace.kubectl("rollout", "restart", "deployment/busy-sqs-poller")
            eventually(lambda: not old & namespace.pod_names())
            namespace.edit("busy", {"batchSize": 50, "batchingWindow": "3s"})
            namespace.ready("busy")
            namespace.edit("busy", {"limits": {"concurrency": 5}, "pods": {"minReplicas": 1}})
            eventually(lambda: len(namespace.pod_names()) == 1)
            namespace.ready("busy")
        eventually(lambda: depth(sqs, url) == (0, 0))
    assert (sorted(seen), depth(sqs, dead)) == (sent, (0, 0))


def test_suspend_holds_through_toggles_and_needs_no_new_pod(namespace, sqs, queue_url):
    with support.recording_function(HOST, 0) as (function, seen):
        support.send_all(sqs, queue_url, range(5))
        namespace.apply(binding("pause", queue_url, function, suspend=True))
        namespace.shows("pause", "Ready", "True", "Suspended")
        eventually(lambda: namespace.get("qb", "pause")["status"].get("backlog") == 5)
        assert not seen

        for toggle in range(21):
            namespace.edit("pause", {"suspend": toggle % 2 == 1})
        namespace.ready("pause")
        eventually(lambda: sorted(seen) == list(range(5)))

        (pod,) = namespace.pollers("pause")
        unplaceable = {"pods": {"nodeSelector": {"node": "none"}}}
        invalid = {"pods": {"resources": {"limits": {"memory": "1Mi"}}}}
        for edit, reason in [(unplaceable, "PodsCannotStart"), (invalid, "InvalidSpec")]:
            for suspend in [True, False]:
                namespace.edit("pause", edit | {"suspend": suspend})
                namespace.shows("pause", "Ready", "False", reason)
                pollers = 0 if suspend else 2
                eventually(
                    lambda pollers=pollers: json.loads(fetch(pod, "/status"))["bindings"][0]["pollers"] == pollers
                )


def test_a_suspended_binding_resumes_under_a_full_pod_quota(namespace, sqs, queue_url, function):
    namespace.kubectl("create", "quota", "one-pod", "--hard=pods=1")
    namespace.apply(binding("pause", queue_url, function, suspend=True))
    namespace.shows("pause", "Ready", "True", "Suspended")
    support.send_all(sqs, queue_url, range(5))
    namespace.edit("pause", {"suspend": False, "limits": {"concurrency": 1}})
    eventually(lambda: depth(sqs, queue_url) == (0, 0))
    namespace.edit("pause", {"pods": {"labels": {"needs": "a-new-pod"}}})
    eventually(lambda: [pod for pod in namespace.pollers("pause") if "needs" in pod["metadata"]["labels"]])


@pytest.mark.slow
def test_a_backlog_of_the_largest_messages_fits_the_default_memory_limit(namespace, sqs, queue_url):
    for _ in range(600):
        sqs.send_message(QueueUrl=queue_url, MessageBody="x" * 2**20)
    one_at_a_time = threading.Lock()

    def slow(_):
        with one_at_a_time:
            time.sleep(0.1)

    with support.function(slow, HOST) as function:
        namespace.apply(binding("large", queue_url, function, scaling={"minimumPollers": 50}))
        eventually(lambda: depth(sqs, queue_url) == (0, 0), seconds=240)
    (pod,) = namespace.pollers("large")
    assert pod["spec"]["containers"][0]["resources"]["limits"]["memory"] == "512Mi"
    assert pod["status"]["containerStatuses"][0]["restartCount"] == 0
    assert namespace.metric("large", "number_of_messages_received_total") == 600
    print("resident MiB:", namespace.metric("large", "process_resident_memory_bytes") / 2**20)
