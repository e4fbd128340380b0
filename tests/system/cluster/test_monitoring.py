"""A real Prometheus on the cluster's pods, with the chart's PodMonitor, alerts and dashboards."""

import json
import subprocess
import time
import urllib.parse
from contextlib import ExitStack, contextmanager
from http import HTTPStatus
from string import Template

import pytest
import support
import yaml
from hosting import HANDLERS
from kubernetes import HOST, Namespace, binding, fetch, hosted_function, run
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
    ("binding_degraded", ""): "0+0x120",
    ("failed_invoke_events_total", ', reason="TargetFailing"'): "0+0x120",
    ("failed_invoke_events_total", ', reason="TargetRefusing"'): "0+9000x120",
    ("controller_leader", ""): "1+0x120",
}
IDLE = {"number_of_messages_deleted_total": "0+0x120"}
FAILED = 'failed_invoke_events_total, reason="TargetFailing"'
FULL = {"provisioned_pollers": "200+0x120"}
ALERT_CASES = [
    (None, {}),
    ("NothingProcessed", IDLE),
    (None, IDLE | {"approximate_number_of_messages_visible": "0+0x120"}),
    (None, IDLE | {"provisioned_pollers": "0+0x120", AGE: "0+60x120"}),
    ("OldestMessageRising", {AGE: "0+60x120"}),
    (None, {AGE: "9000-60x120"}),
    ("MessageNearRetention", {AGE: "300000+0x120"}),
    (None, {AGE: "250000+0x120"}),
    ("DeadLettersWaiting", {"dead_letters_waiting": "3+0x120"}),
    (None, {"dead_letters_waiting": "0+0x57 3+0x62"}),
    ("AtMaximumPollers", FULL | {"limited_by": "1+0x120"}),
    (None, FULL),
    ("BindingNotReady", {"binding_ready": "0+0x120"}),
    (None, {"binding_ready": "1+0x57 0 0 0 1+0x59"}),
    ("NoController", {"controller_leader": "0+0x120"}),
    (None, {"controller_leader": "1+0x57 0 0 0 1+0x59"}),
    ("BindingDegraded", {"binding_degraded": "0+0x55 1+0x64"}),
    (None, {"binding_degraded": "0+0x57 1+0x62"}),
    ("HighFailureShare", {FAILED: "0+250x120"}),
    (None, {FAILED: "0+150x120"}),
    # A bad deploy five minutes ago, whose failing calls are paced.
    ("HighFailureShare", {"number_of_messages_deleted_total": "0+600x55 33000+0x64", FAILED: "0+0x55 30+30x64"}),
    # One bad message on a quiet queue.
    (None, IDLE | {"approximate_number_of_messages_visible": "0+0x120", FAILED: "0+2x120"}),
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
            {
                "series": f"sqs_bridge_{name}{{{LABELS}{more}}}",
                "values": changes.get(name + more, changes.get(name, values)),
            }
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


def scrape_job(monitor):
    """Debian's Prometheus cannot discover pods, so it gets those that the PodMonitor picks now."""
    [endpoint] = monitor["spec"]["podMetricsEndpoints"]
    selector = ",".join(f"{key}={value}" for key, value in monitor["spec"]["selector"]["matchLabels"].items())
    targets = [
        {
            "targets": [f"{pod['status']['podIP']}:{port['containerPort']}"],
            "labels": {"namespace": pod["metadata"]["namespace"], "pod": pod["metadata"]["name"]},
        }
        for pod in Namespace("default").get("pods", "-A", "-l", selector)["items"]
        for port in pod["spec"]["containers"][0]["ports"]
        if port["name"] == endpoint["port"] and "podIP" in pod["status"]
    ]
    return {"job_name": monitor["metadata"]["name"], "honor_labels": endpoint["honorLabels"], "static_configs": targets}


@contextmanager
def prometheus(chart, folder):
    """Gives a query function."""
    (folder / "rules.yaml").write_text(yaml.safe_dump(chart["PrometheusRule"][0]["spec"]))
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "scrape_configs": [scrape_job(monitor) for monitor in chart["PodMonitor"]],
        "rule_files": ["rules.yaml"],
    }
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


def start_hosted(namespace, name, queue_url, **spec):
    """A binding, and its function `f` under the host."""
    target = {"service": {"name": "f"}, "scale": {"deployment": "f", "minReplicas": 1, "maxReplicas": 1}}
    spec |= {"queue": {"url": queue_url}, "target": target, "limits": {"concurrencyPerEndpoint": 1}}
    function = hosted_function(HANDLERS, "plain.ships", workers=1, replicas=1)
    namespace.apply(*function, support.binding(name, spec))
    namespace.kubectl("rollout", "status", "deployment/f", "--timeout=2m")
    namespace.ready(name)


def test_every_panel_has_data_and_deleted_matches_the_queue(chart, open_namespace, sqs, queue_url, faulty, tmp_path):
    namespace = open_namespace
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
        start_hosted(namespace, "scaled", queue_url)
        namespace.kubectl("wait", "--for=create", "deployment/orders-sqs-poller")
        namespace.kubectl("rollout", "status", "deployment/orders-sqs-poller", "--timeout=2m")
        query = stack.enter_context(prometheus(chart, tmp_path))
        ours = f'namespace="{namespace.name}"'
        with support.load(sqs, url, 100) as sent, support.load(sqs, queue_url, 10, body=order):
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
        deleted = f'sum(sqs_bridge_number_of_messages_deleted_total{{{ours}, binding="orders", reason=~'
        eventually(lambda: query(deleted + '".+"})') == [str(len(sent))])
        assert query(deleted + '"dead_lettered"})') == [str(depth(sqs, dead)[0])] != ["0"]
    for pod in namespace.pollers("orders") + controllers():
        run("promtool", "check", "metrics", stdin=fetch(pod, "/metrics"))


def order(number):
    return json.dumps({"id": number, "sku": "A-1"})


def test_an_incident_is_followed_from_the_alert_to_the_redrive(chart, open_namespace, sqs, tmp_path):
    """With `-s`, it prints the outputs that docs/troubleshooting.md shows."""
    namespace = open_namespace
    url, dead = support.queue_with_dead_letters(sqs, "orders", 5, VisibilityTimeout="2")
    start_hosted(namespace, "orders", url, retry={"maximumAttempts": 2})

    def show(*command):
        output = run(*command, "-n", namespace.name)
        print("$", *command[1:], f"\n{output}")
        return output

    with prometheus(chart, tmp_path) as query, support.load(sqs, url, 10, body=order):
        ours = f'namespace="{namespace.name}"'
        eventually(lambda: query(f'sqs_bridge_number_of_messages_deleted_total{{{ours}, reason="processed"}} > 0'))
        assert not query(f"ALERTS{{{ours}}}")
        namespace.kubectl("set", "env", "deployment/f", "FIELD=SKU")
        deployed = time.monotonic()
        for alert in ["SqsBridgeBindingDegraded", "SqsBridgeHighFailureShare"]:
            eventually(lambda alert=alert: query(f'ALERTS{{{ours}, alertname="{alert}", alertstate="pending"}}'))
            print(f"{alert} is pending after {time.monotonic() - deployed:.0f} s")
        assert "raised KeyError" in show("kubectl", "get", "qb", "-o", "wide")
        namespace.kubectl("rollout", "undo", "deployment/f")
    eventually(lambda: (depth(sqs, url), depth(sqs, dead)) == ((0, 0), (0, 0)))

    [poller] = namespace.pollers("orders")
    namespace.edit("orders", {"logLevel": "debug"})
    namespace.ready("orders")
    wanted, _ = (sqs.send_message(QueueUrl=url, MessageBody=json.dumps({"id": n}))["MessageId"] for n in (41, 42))
    eventually(lambda: depth(sqs, dead) == (2, 0) and depth(sqs, url) == (0, 0))
    lines = [
        line
        for line in namespace.kubectl("logs", poller["metadata"]["name"], "--tail=-1").splitlines()
        if wanted in line
    ]
    print(*lines, sep="\n")
    [request_id] = [line["request_id"] for line in map(json.loads, lines) if line["message"] == "dead-lettered"]
    handler_lines = namespace.kubectl("logs", "deployment/f").splitlines()
    print(*handler_lines[-8:], sep="\n")
    assert any(request_id in line for line in handler_lines)
    assert "'sku'" in show(support.BINARY, "dlq", "peek", "orders", "--message-id", wanted)
    namespace.kubectl("delete", "deployment/f", "--cascade=foreground")
    assert "moved 1 to orders" in show(support.BINARY, "dlq", "redrive", "orders", "--message-id", wanted)
    [left] = sqs.receive_message(QueueUrl=dead, MaxNumberOfMessages=10, WaitTimeSeconds=5)["Messages"]
    assert json.loads(left["Body"]) == {"id": 42}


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
