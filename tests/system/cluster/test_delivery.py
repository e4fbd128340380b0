"""The delivery guarantees that only real pods can show."""

import threading
import time

import support
from kubernetes import HOST, binding
from support import depth, eventually


def test_rollouts_and_edits_under_load_repeat_nothing(namespace, sqs):
    url, dead = support.queue_with_dead_letters(sqs, namespace.name, 1, VisibilityTimeout="10")
    with support.recording_function(HOST, 0.2) as (function, seen):
        namespace.apply(binding("busy", url, function, pods={"minReplicas": 2}))
        namespace.ready("busy")
        with support.load(sqs, url, 200) as sent:
            for change in [
                lambda: namespace.kubectl("rollout", "restart", "deployment/busy-sqs-poller"),
                lambda: namespace.edit("busy", {"batchSize": 50, "batchingWindow": "3s"}),
                lambda: namespace.edit("busy", {"limits": {"concurrency": 5}, "pods": {"minReplicas": 1}}),
                lambda: namespace.kubectl("rollout", "restart", "deployment/busy-sqs-poller"),
            ]:
                old = pod_names(namespace)
                change()
                eventually(lambda old=old: not old & pod_names(namespace))
                namespace.ready("busy")
        eventually(lambda: depth(sqs, url) == (0, 0))
    assert (sorted(seen), depth(sqs, dead)) == (sent, (0, 0))


def pod_names(namespace):
    """Those that are draining included."""
    return set(namespace.kubectl("get", "pods", "-o", "name").split())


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

        namespace.edit("pause", {"suspend": True, "pods": {"nodeSelector": {"node": "none"}}})
        namespace.shows("pause", "Ready", "False", "PodsCannotStart")
        assert [pod["status"]["phase"] for pod in namespace.get("pods")["items"]] == ["Pending"]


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
