"""Asynchronous executions outlast all their pods, with their state in moto's S3."""

import json
import os
from pathlib import Path

import support
from durable_bench import Api
from kubernetes import HOST, hosted_function, kill_container, run
from support import depth, eventually

ORDERS = int(os.environ.get("EXECUTIONS", "30"))


def test_executions_wait_through_kills_and_a_rollout_and_run_no_step_twice(open_namespace, moto, sqs):
    namespace, notes = open_namespace, []
    location = {"LocationConstraint": support.REGION}
    support.sqs_client(moto, "s3").create_bucket(Bucket=namespace.name, CreateBucketConfiguration=location)
    url, dead = support.queue_with_dead_letters(sqs, namespace.name, 5)

    def executions(*arguments):
        return run(support.BINARY, "executions", arguments[0], "b", *arguments[1:], "-n", namespace.name)

    def listed(status):
        return json.loads(executions("list", f"--status={status}", "--limit=1000", "-o", "json"))

    with support.function(notes.append, HOST) as report_to:
        options = ["--durable", f"--state=s3://{namespace.name}/f"]
        variables = {"REPORT_TO": report_to, "AWS_ENDPOINT_URL_S3": moto, "AWS_EC2_METADATA_DISABLED": "true"}
        variables |= {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy"}
        deployment, service = hosted_function(Path(__file__).parent, "approving_handler.handler", 2, 3, options)
        pod = deployment["spec"]["template"]["spec"]
        pod["containers"][0]["env"] += [{"name": name, "value": value} for name, value in variables.items()]
        pod["terminationGracePeriodSeconds"] = 30
        target = {"service": {"name": "f"}, "routing": "Pods", "invocation": "Event"}
        namespace.apply(deployment, service, support.binding("b", {"queue": {"url": url}, "target": target}))
        namespace.kubectl("rollout", "status", "deployment/f", "--timeout=2m")
        support.send_all(sqs, url, range(ORDERS))
        eventually(lambda: len(notes) == ORDERS and depth(sqs, url) == (0, 0), seconds=300)
        eventually(
            lambda: [each.get("wait", {}).get("what", "")[:8] for each in listed("RUNNING")] == ["callback"] * ORDERS
        )
        print(executions("list", "--limit=3"), executions("show", listed("RUNNING")[0]["messageIds"][0]), sep="\n")

        for pod in namespace.get("pods", "-l", "app=f")["items"]:
            kill_container(pod)
        namespace.kubectl("rollout", "restart", "deployment/f")
        namespace.kubectl("rollout", "status", "deployment/f", "--timeout=3m")
        api = Api(f"http://{namespace.get('service', 'f')['spec']['clusterIP']}")
        for note in list(notes):
            api.approve(note["callback_id"])
        eventually(lambda: len(notes) >= 2 * ORDERS, seconds=300)
        eventually(lambda: len(listed("SUCCEEDED")) == ORDERS)
    assert sorted((int(note["order"]), note["step"]) for note in notes) == [
        (n, step) for n in range(ORDERS) for step in ["ask", "ship"]
    ]
    assert depth(sqs, dead) == (0, 0)
