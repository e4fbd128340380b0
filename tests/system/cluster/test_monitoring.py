"""A real Prometheus on the cluster's pods, with the chart's PodMonitor, alerts and dashboards."""

import json
import subprocess
import urllib.parse
from contextlib import ExitStack, contextmanager
from http import HTTPStatus
from string import Template

import pytest
import support
import yaml
from kubernetes import HOST, Namespace, binding, fetch, python_deployment, run, service
from support import depth, eventually

LABELS = 'namespace="shop", binding="orders"'
AGE = "approximate_age_of_oldest_message_seconds"
# Two hours of a healthy binding, a sample a minute.
HEALTHY = {
    ("number_of_messages_deleted_total", ', reason="processed"'): "0+600x120",
    ("approximate_number_of_messages_visible", ""): "50+0x120",
    (AGE, ""): "5+0x120",
    ("message_retention_seconds", ""): "345600+0x120",
    ("dead_letters_waiting", ""): "0+0x120",
    ("provisioned_pollers", ""): "10+0x120",
    ("maximum_pollers", ""): "200+0x120",
    ("limited_by", ', cause="Pollers"'): "0+0x120",
    ("binding_ready", ""): "1+0x120",
    ("controller_leader", ""): "1+0x120",
}
IDLE = {"number_of_messages_deleted_total": "0+0x120"}
FULL = {"provisioned_pollers": "200+0x120"}
ALERT_CASES = [
    (None, {}),
    ("NothingProcessed", IDLE),
    (None, IDLE | {"approximate_number_of_messages_visible": "0+0x120"}),
    (None, IDLE | {"provisioned_pollers": "0+0x120", AGE: "0+60x120"}),
    ("OldestMessageRising", {AGE: "0+60x120"}),
    (None, {AGE: "9000-60x120"}),
    ("MessageNearRetention", {AGE: "300000+0x120"}),
    ("DeadLettersWaiting", {"dead_letters_waiting": "3+0x120"}),
    ("AtMaximumPollers", FULL | {"limited_by": "1+0x120"}),
    (None, FULL),
    ("BindingNotReady", {"binding_ready": "0+0x120"}),
    (None, {"binding_ready": "1+0x57 0 0 0 1+0x59"}),
    ("NoController", {"controller_leader": "0+0x120"}),
]


@pytest.fixture(scope="module")
def chart():
    """The chart's monitoring objects, by kind."""
    switches = "monitoring.podMonitor.enabled=true,monitoring.alerts.enabled=true"
    rendered = run(
        "helm", "template", support.ROOT / "charts/sqs-bridge", "--set", switches, "-s", "templates/monitoring.yaml"
    )
    objects = list(yaml.safe_load_all(rendered))
    return {kind: [each for each in objects if each["kind"] == kind] for kind in {each["kind"] for each in objects}}


def test_each_alert_fires_when_it_should_and_only_then(chart, tmp_path):
    def case(alert, changes):
        series = [
            {"series": f"sqs_bridge_{name}{{{LABELS}{more}}}", "values": changes.get(name, values)}
            for (name, more), values in HEALTHY.items()
        ]
        firing = [{"labels": f'{{alertname="SqsBridge{alert}"}}', "value": 1}] if alert else []
        check = {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": "1h", "exp_samples": firing}
        return {"interval": "1m", "input_series": series, "promql_expr_test": [check]}

    rules = chart["PrometheusRule"][0]["spec"]
    runbooks = {rule["alert"]: rule["annotations"]["runbook"] for rule in rules["groups"][0]["rules"]}
    assert set(runbooks) == {f"SqsBridge{alert}" for alert, _ in ALERT_CASES if alert}
    assert all(alert in (support.ROOT / "docs/monitoring.md").read_text() for alert in runbooks)
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(rules))
    tests = {"rule_files": ["rules.yaml"], "tests": [case(*each) for each in ALERT_CASES]}
    (tmp_path / "tests.yaml").write_text(yaml.safe_dump(tests))
    run("promtool", "test", "rules", tmp_path / "tests.yaml")


@contextmanager
def prometheus(monitor, folder):
    """Gives a query function. Debian's build cannot discover pods, so it gets those that the PodMonitor picks now."""
    [endpoint] = monitor["podMetricsEndpoints"]
    selector = ",".join(f"{key}={value}" for key, value in monitor["selector"]["matchLabels"].items())
    targets = [
        {
            "targets": [f"{pod['status']['podIP']}:{port['containerPort']}"],
            "labels": {"namespace": pod["metadata"]["namespace"]},
        }
        for pod in Namespace("default").get("pods", "-A", "-l", selector)["items"]
        for port in pod["spec"]["containers"][0]["ports"]
        if port["name"] == endpoint["port"] and "podIP" in pod["status"]
    ]
    job = {"job_name": "pods", "scrape_interval": "1s", "honor_labels": endpoint["honorLabels"]}
    config = {"scrape_configs": [job | {"static_configs": targets}]}
    (folder / "config.yaml").write_text(yaml.safe_dump(config))

    def query(expression):
        try:
            reply = fetch(
                {"status": {"podIP": "127.0.0.1"}},
                "/api/v1/query?" + urllib.parse.urlencode({"query": expression}),
                19091,
            )
        except OSError as error:
            raise AssertionError(expression) from error
        return [each["value"][1] for each in json.loads(reply)["data"]["result"] if each["value"][1] != "NaN"]

    options = ["--config.file=config.yaml", "--storage.tsdb.path=data", "--web.listen-address=127.0.0.1:19091"]
    with support.process("prometheus", *options, cwd=folder, stderr=subprocess.DEVNULL):
        yield query


def controllers():
    return Namespace("sqs-bridge").get("pods")["items"]


def scaled_function(queue_url):
    """The binding `scaled`, and a function that stays at zero pods."""
    target = {"service": {"name": "f"}, "scale": {"deployment": "f", "maxReplicas": 1, "callsPerPod": 1}}
    return (
        python_deployment("f", "counting_handler.py", replicas=0),
        service("f", selector={"app": "f"}, ports=[{"port": 80}]),
        support.binding("scaled", {"queue": {"url": queue_url}, "target": target}),
    )


def test_every_panel_has_data_and_deleted_matches_the_queue(chart, namespace, sqs, queue_url, faulty, tmp_path):
    url, dead = support.queue_with_dead_letters(sqs, namespace.name, 5, VisibilityTimeout="5")

    def handler(event):
        hopeless = [record for record in event["Records"] if int(record["body"]) % 50 == 1]
        if any(
            int(each["body"]) % 200 == 2 and each["attributes"]["ApproximateReceiveCount"] == "1"
            for each in event["Records"]
        ):
            return HTTPStatus(500)
        return {"batchItemFailures": [{"itemIdentifier": each["messageId"], "retryable": False} for each in hopeless]}

    with support.function(handler, HOST) as function, ExitStack() as stack:
        filters = [{"pattern": '{"messageId": [{"anything-but": {"suffix": "0"}}]}'}]
        namespace.apply(
            binding("orders", faulty.url(namespace.name), function, filters=filters, pods={"minReplicas": 2})
        )
        namespace.apply(*scaled_function(queue_url))
        namespace.kubectl("wait", "--for=create", "deployment/orders-sqs-poller")
        namespace.kubectl("rollout", "status", "deployment/orders-sqs-poller", "--timeout=2m")
        query = stack.enter_context(prometheus(chart["PodMonitor"][0]["spec"], tmp_path))
        ours = f'namespace="{namespace.name}"'
        with support.load(sqs, url, 100) as sent:
            eventually(lambda: len(sent) > 500)
            faulty.faults[namespace.name] = "AccessDenied"
            eventually(lambda: query(f'sqs_bridge_binding_ready{{{ours}, reason="AccessDenied"}}') == ["0"])
            faulty.faults.clear()
            for config_map in chart["ConfigMap"]:
                [dashboard] = config_map["data"].values()
                for target in (target for panel in json.loads(dashboard)["panels"] for target in panel["targets"]):
                    name = (
                        "scaled"
                        if "sqs_bridge_function_" in target["expr"] and "replicas" in target["expr"]
                        else "orders"
                    )
                    expression = Template(target["expr"]).substitute(
                        namespace=namespace.name, binding=name, __rate_interval="1m"
                    )
                    eventually(lambda expression=expression: query(expression) or refuse(expression))
        eventually(lambda: depth(sqs, url) == (0, 0))
        deleted = f"sum(sqs_bridge_number_of_messages_deleted_total{{{ours}, reason=~"
        eventually(lambda: query(deleted + '".+"})') == [str(len(sent))])
        assert query(deleted + '"dead_lettered"})') == [str(depth(sqs, dead)[0])] != ["0"]
    for pod in namespace.pollers("orders") + controllers():
        run("promtool", "check", "metrics", stdin=fetch(pod, "/metrics"))


def refuse(expression):
    raise AssertionError(f"no data for {expression}")


def test_the_series_of_deleted_bindings_go_away(namespace):
    def series():
        return sum(fetch(pod, "/metrics").count(f'namespace="{namespace.name}"') for pod in controllers())

    # They stall, and so start no pod.
    queue = {"arn": "arn:aws:sqs:eu-west-1:1:q", "region": "us-east-1"}
    bindings = [support.binding(f"b{n}", {"queue": queue, "target": {"url": "http://f/"}}) for n in range(500)]
    namespace.apply(*bindings, options=["--server-side"])
    eventually(lambda: series() == 1000)
    run("kubectl", "delete", "--raw", f"/apis/sqsbridge.io/v1alpha1/namespaces/{namespace.name}/queuebindings")
    eventually(lambda: series() == 0)
