"""An unchanged Lambda handler in a pod, with the host as its PID 1."""

import json

import support
from kubernetes import hosted_function
from support import depth, eventually


def test_the_python_example_serves_a_binding_through_a_rollout(open_namespace, sqs):
    namespace = open_namespace
    url, dead = support.queue_with_dead_letters(sqs, namespace.name, 1, VisibilityTimeout="5")
    target = {"service": {"name": "f"}, "routing": "Pods"}
    namespace.apply(
        *hosted_function(support.ROOT / "examples/python", "app.handler", workers=2),
        support.binding("b", {"queue": {"url": url}, "target": target, "limits": {"concurrencyPerEndpoint": 2}}),
    )
    namespace.ready("b")
    support.send_all(sqs, url, ["not JSON"])
    with support.load(sqs, url, 100, body=lambda number: json.dumps({"id": number})) as sent:
        eventually(lambda: len(sent) > 200)
        namespace.kubectl("rollout", "restart", "deployment/f")
        namespace.kubectl("rollout", "status", "deployment/f", "--timeout=2m")
    eventually(lambda: (depth(sqs, url), depth(sqs, dead)) == ((0, 0), (1, 0)))
    assert "shipping order" in namespace.kubectl("logs", "-l", "app=f")
