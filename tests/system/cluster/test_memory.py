"""The worst that a queue and a function can send, under the smallest memory limit and a real cgroup."""

import json

import pytest
import support
from kubernetes import HOST, binding
from support import depth, eventually

MIB = 2**20
PODS = {"resources": {"limits": {"memory": "64Mi"}}}
LARGEST_REPLY = {"padding": "x" * (6 * MIB - 100)}

# Each operator looks at every element, and the last filter lets every message pass.
WORST_FILTERS = [
    *[{"body": {"a": [{"wildcard": "*a*b*c*"}, {"numeric": [">", number]}], "b": [number]}} for number in range(9)],
    {"messageId": [{"exists": True}]},
]


def filled(unit, start="", end=""):
    return start + unit * ((MIB - len(start + end)) // len(unit.encode())) + end


BODIES = {
    "quotes": filled('"'),
    "small objects": filled('{"a":1},', "[", "{}]"),
    "distinct keys": "{" + ",".join(f'"{number:x}":0' for number in range(110_000)) + "}",
    "nested arrays": "[" * (MIB // 2) + "]" * (MIB // 2),
    "escapes": filled("\\u0061", '{"a":"', '"}'),
    "wide characters": filled("é"),
}


def drain(namespace, sqs, url, handler, **spec):
    with support.function(handler, HOST) as function:
        namespace.apply(binding("small", url, function, pods=PODS, **spec))
        eventually(lambda: depth(sqs, url) == (0, 0), seconds=300)
    (pod,) = namespace.pollers("small")
    assert pod["spec"]["containers"][0]["resources"]["limits"]["memory"] == "64Mi"
    assert pod["status"]["containerStatuses"][0]["restartCount"] == 0
    print("resident MiB:", namespace.metric("small", "process_resident_memory_bytes") / MIB)


@pytest.mark.parametrize("fails", [False, True])
def test_the_largest_bodies_with_the_worst_filters_and_the_largest_replies(fails, namespace, sqs):
    url, dead = support.queue_with_dead_letters(sqs, namespace.name, 1, VisibilityTimeout="300")
    count = 0
    for name, body in BODIES.items():
        for _ in range(30 if name == "quotes" else 3):
            count += bool(sqs.send_message(QueueUrl=url, MessageBody=body))

    def handler(event):
        hopeless = [{"itemIdentifier": record["messageId"], "retryable": False} for record in event["Records"] if fails]
        return {"padding": LARGEST_REPLY["padding"][1000:], "batchItemFailures": hopeless}

    filters = [{"pattern": json.dumps(pattern)} for pattern in WORST_FILTERS if not fails]
    drain(namespace, sqs, url, handler, filters=filters, unwrapSns=True, scaling={"minimumPollers": 50})
    assert depth(sqs, dead) == (count * fails, 0)


def test_many_calls_with_the_largest_replies(namespace, sqs, queue_url):
    support.send_all(sqs, queue_url, range(30))
    drain(namespace, sqs, queue_url, lambda _: LARGEST_REPLY, batchSize=1, limits={"concurrency": 30})


def test_a_smaller_limit_is_refused(namespace, queue_url, function):
    namespace.apply(binding("tiny", queue_url, function, pods={"resources": {"limits": {"memory": "32Mi"}}}))
    assert "64Mi or more" in namespace.shows("tiny", "Ready", "False", "InvalidSpec")
