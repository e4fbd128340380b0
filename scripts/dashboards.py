"""Builds the chart's Grafana dashboards with Grafana's own SDK. `scripts/generate` runs it."""

import re
import sys
from pathlib import Path
from typing import Any

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as kinds
from grafana_foundation_sdk.models import dashboard as parts
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

Panels = list[stat.Panel | table.Panel | timeseries.Panel]

SOURCE = kinds.DataSourceRef(type_val="prometheus", uid="${datasource}")
REFUSED = 'reason=~"TargetRefusing|TargetUnreachable"'
FAILED = REFUSED.replace("=~", "!~")
EACH = "by (namespace, binding)"
ROLLOUTS = 'kube_replicaset_created{namespace=~"$namespace", replicaset!~".*-sqs-(poller|pool)-.*"}'
NAME = "{{namespace}}/{{binding}}"


def metric(name: str, matcher: str = "") -> str:
    return f'sqs_bridge_{name}{{namespace=~"$namespace", binding=~"$binding"{matcher and ", " + matcher}}}'


def rate(name: str, by: str = "", matcher: str = "") -> str:
    return f"sum {by} (rate({metric(name, matcher)}[$__rate_interval]))"


def total(name: str, by: str = "") -> str:
    return f"sum {by} ({metric(name)})"


def most(name: str, by: str = "") -> str:
    """For what every pod reports of the same queue, which must not be summed."""
    return f"max {by} ({metric(name)})"


def failure_share(by: str = "") -> str:
    failed = rate("failed_invoke_events_total", by, FAILED)
    processed = rate("number_of_messages_deleted_total", by, 'reason="processed"')
    return f"{failed} / ({failed} + {processed})"


def of_pollers(expression: str) -> str:
    """A process's own metrics name no binding, so they are picked by the pod that they come from."""
    return f"{expression} and on (instance) {metric('provisioned_pollers')}"


def quantiles(name: str) -> dict[str, str]:
    return {f"p{n}": f"histogram_quantile({n / 100}, {rate(name + '_bucket', 'by (le)')})" for n in (50, 90, 99)}


def query(expression: str, position: int = 0) -> prometheus.Dataquery:
    return (
        prometheus.Dataquery().datasource(SOURCE).ref_id(chr(ord("A") + position)).expr(re.sub(" +", " ", expression))
    )


def graph(title: str, unit: str, description: str, lines: dict[str, str]) -> timeseries.Panel:
    legend = common.VizLegendOptions().show_legend(True).display_mode(kinds.LegendDisplayMode.LIST)
    panel = timeseries.Panel().title(title).description(description).datasource(SOURCE).unit(unit).min(0)
    for position, (name, expression) in enumerate(lines.items()):
        panel.with_target(query(expression, position).legend_format(name).range())
    return panel.legend(legend.placement(kinds.LegendPlacement.BOTTOM)).fill_opacity(8).span(8).height(8)


def figure(title: str, unit: str, expression: str, is_bad_from: float | None = None) -> stat.Panel:
    steps = [parts.Threshold(value=None, color="green" if is_bad_from else "text")]
    steps += [parts.Threshold(value=is_bad_from, color="red")] if is_bad_from else []
    panel = stat.Panel().title(title).datasource(SOURCE).unit(unit).with_target(query(expression).instant())
    panel.thresholds(dashboard.ThresholdsConfig().mode(parts.ThresholdsMode.ABSOLUTE).steps(steps))
    return panel.reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"])).span(4).height(4)


class PrometheusAnnotation(dashboard.AnnotationQuery):
    """The SDK's builder lacks the fields in which Grafana keeps an annotation's PromQL."""

    def __init__(self, milliseconds: str, title: str) -> None:
        super().__init__()
        self.fields = {"expr": milliseconds, "titleFormat": title, "useValueForTime": True}

    def build(self) -> Any:
        return super().build().to_json() | self.fields


def board(name: str, panels: Panels, has_many: bool) -> dashboard.Dashboard:
    board = dashboard.Dashboard(f"sqs-bridge / {name.title()}").uid(f"sqs-bridge-{name}").tags(["sqs-bridge"])
    board.refresh("30s").time("now-1h", "now").tooltip(parts.DashboardCursorSync.CROSSHAIR)
    board.link(dashboard.DashboardLink("Dashboards").type(parts.DashboardLinkType.DASHBOARDS).tags(["sqs-bridge"]))
    board.with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
    # From the pollers too, so that the choices stay when no controller is scraped.
    series = '__name__=~"sqs_bridge_binding_ready|sqs_bridge_provisioned_pollers"'
    for label, matcher in [("namespace", ""), ("binding", ', namespace=~"$namespace"')]:
        variable = dashboard.QueryVariable(label).label(label.title()).datasource(SOURCE)
        variable.query(f"label_values({{{series}{matcher}}}, {label})").sort(parts.VariableSort.ALPHABETICAL_ASC)
        variable.refresh(parts.VariableRefresh.ON_TIME_RANGE_CHANGED).multi(has_many).include_all(has_many)
        board.with_variable(variable.all_value(".+"))
    # A poller's start shows with no other exporter. A function's rollout needs kube-state-metrics.
    for title, color, seconds, text in [
        ("Poller rollouts", "blue", of_pollers("process_start_time_seconds"), "{{pod}} started"),
        ("Function rollouts", "orange", ROLLOUTS, "{{replicaset}} was created"),
    ]:
        annotation = PrometheusAnnotation(f"1000 * ({seconds})", text)
        board.annotation(annotation.name(title).datasource(SOURCE).enable(True).icon_color(color))
    for number, panel in enumerate(panels, 1):
        board.with_panel(panel.id(number))
    return board


def bindings_table() -> table.Panel:
    columns = {
        "Ready": most("binding_ready", "by (namespace, binding, reason)"),
        "Backlog": most("approximate_number_of_messages_visible", EACH),
        "Oldest": most("approximate_age_of_oldest_message_seconds", EACH),
        "Processed/s": rate("number_of_messages_deleted_total", EACH, 'reason="processed"'),
        "Failed/s": rate("failed_invoke_events_total", EACH, FAILED),
        "Refused/s": rate("failed_invoke_events_total", EACH, REFUSED),
        "Pollers": total("provisioned_pollers", EACH),
        "Dead letters": most("dead_letters_waiting", EACH),
    }
    panel = table.Panel().title("Bindings").datasource(SOURCE).unit("short").span(24).height(10)
    for position, expression in enumerate(columns.values()):
        panel.with_target(query(expression, position).instant().format(PromQueryFormat.TABLE))
    names = {f"Value #{chr(ord('A') + position)}": title for position, title in enumerate(columns)}
    panel.with_transformation(parts.DataTransformerConfig("merge", options={}))
    layout = {"excludeByName": {"Time": True}, "renameByName": names}
    panel.with_transformation(parts.DataTransformerConfig("organize", options=layout))
    url = "/d/sqs-bridge-binding?var-namespace=${__data.fields.namespace}&var-binding=${__data.fields.binding}"
    link = {"title": "Open the binding", "url": url + "&${datasource:queryparam}"}
    panel.override_by_name("binding", [parts.DynamicConfigValue("links", [link])])
    return panel.override_by_name("Oldest", [parts.DynamicConfigValue("unit", "s")])


def host_panels() -> Panels:
    """A host knows its function and not its bindings, so these go by the namespace alone."""

    def top(title: str, unit: str, expression: str, legend: str = "") -> timeseries.Panel:
        description = "The ten highest, among the functions that run under sqs-bridge host."
        return graph(title, unit, description, {"{{namespace}}/{{function}}" + legend: f"topk(10, {expression})"})

    def now(name: str) -> str:
        return f'sum by (namespace, function) (sqs_bridge_host_{name}{{namespace=~"$namespace"}})'

    def rate_by(name: str, label: str) -> str:
        series = f'sqs_bridge_host_{name}{{namespace=~"$namespace"}}'
        return f"sum by (namespace, function, {label}) (rate({series}[$__rate_interval]))"

    duration = f"histogram_quantile(0.99, {rate_by('invocation_duration_seconds_bucket', 'le')})"
    return [
        top("Host calls", "reqps", rate_by("calls_total", "result"), ": {{result}}"),
        top("Handler duration, p99", "s", duration),
        top("Busy workers", "percentunit", f"{now('busy_workers')} / {now('workers')}"),
        top("Worker restarts", "ops", rate_by("worker_restarts_total", "cause"), ": {{cause}}"),
        top("Open executions", "short", now("open_executions")),
        top("Ended executions", "ops", rate_by("executions_total", "result"), ": {{result}}"),
    ]


def fleet() -> dashboard.Dashboard:
    def top(title: str, unit: str, expression: str) -> timeseries.Panel:
        return graph(title, unit, "The ten highest bindings.", {NAME: f"topk(10, {expression})"})

    ready, processed = most("binding_ready", EACH), 'reason="processed"'
    controller = "sum by ({0}) (rate(sqs_bridge_controller_{1}_total[$__rate_interval]))"
    panels: Panels = [
        figure("Bindings", "short", f"count({ready})"),
        figure("Not ready", "short", f"sum(1 - {ready})", 1),
        figure("Degraded", "short", f"sum({most('binding_degraded', EACH)})", 1),
        figure("Processed", "mps", rate("number_of_messages_deleted_total", "", processed)),
        figure("Backlog", "short", f"sum({most('approximate_number_of_messages_visible', 'by (namespace, queue)')})"),
        figure("Controllers missing", "short", "1 - clamp_max(sum(sqs_bridge_controller_leader) or vector(0), 1)", 1),
        bindings_table(),
        top("Processed", "mps", rate("number_of_messages_deleted_total", EACH, processed)),
        top("Failed", "mps", rate("failed_invoke_events_total", EACH, FAILED)),
        top("Share of failures", "percentunit", failure_share(EACH)),
        top("Refused", "mps", rate("failed_invoke_events_total", EACH, REFUSED)),
        top("Backlog", "short", most("approximate_number_of_messages_visible", EACH)),
        top("Oldest message", "s", most("approximate_age_of_oldest_message_seconds", EACH)),
        graph(
            "Reconciles", "ops", "The controller's passes.", {"{{result}}": controller.format("result", "reconciles")}
        ),
        graph("Controller writes", "ops", "None at rest.", {"{{kind}}": controller.format("kind", "writes")}),
        *host_panels(),
    ]
    return board("fleet", panels, has_many=True)


def binding() -> dashboard.Dashboard:
    def by_reason(selector: str) -> dict[str, str]:
        return {"{{reason}}": rate("failed_invoke_events_total", "by (reason)", selector)}

    depth, oldest = "approximate_number_of_messages", most("approximate_age_of_oldest_message_seconds")
    state = figure(
        "Status", "none", f"1 - {most('binding_ready', 'by (reason)')} * (1 - scalar({most('binding_degraded')}))", 1
    )
    state.text_mode(kinds.BigValueTextMode.NAME).display_name("${__field.labels.reason}")
    flow = {
        "received": rate("number_of_messages_received_total"),
        "filtered out": rate("filtered_out_events_total"),
        "invoked": rate("invoked_events_total"),
        "deleted: {{reason}}": rate("number_of_messages_deleted_total", "by (reason)"),
    }
    backlog = {name.replace("_", " "): most(f"{depth}_{name}") for name in ("visible", "not_visible", "delayed")}
    pollers = {
        "pollers": total("provisioned_pollers"),
        "minimum": most("minimum_pollers"),
        "maximum": most("maximum_pollers"),
    }
    calls = {"open": total("concurrency"), "limit": total("concurrency_limit"), "wanted": total("wanted_concurrency")}
    function = {
        "asked for: {{sized_by}}": most("function_replicas", "by (sized_by)"),
        "ready": most("function_ready_replicas"),
    }
    sqs = {
        "{{operation}}": rate("sqs_calls_total", "by (operation)"),
        "empty receives": rate("number_of_empty_receives_total"),
    }
    errors = rate("sqs_errors_total", "by (operation, reason)")
    cpu = of_pollers("rate(process_cpu_seconds_total[$__rate_interval])")
    memory = of_pollers("process_resident_memory_bytes")
    panels: Panels = [
        state,
        figure("Processed", "mps", rate("number_of_messages_deleted_total", "", 'reason="processed"')),
        figure("Backlog", "short", most(f"{depth}_visible")),
        figure("Oldest message", "s", oldest, 900),
        figure("Dead letters", "short", most("dead_letters_waiting"), 1),
        figure("Pods", "short", f"count({metric('provisioned_pollers')})"),
        graph("Flow", "mps", "From received to deleted.", flow),
        graph("Backlog", "short", "By SQS's estimate, which can lag by a minute.", backlog),
        graph("Oldest message", "s", "A lower bound.", {"age": oldest}),
        graph("Failures", "mps", "Each spends one of a message's tries.", by_reason(FAILED)),
        graph("Share of failures", "percentunit", "Of all tries, refusals aside.", {"failed": failure_share()}),
        graph("Refusals", "mps", "They spend no tries, and are normal for a busy function.", by_reason(REFUSED)),
        graph("Call duration", "s", "Refusals aside.", quantiles("call_duration_seconds")),
        graph("End to end", "s", "From send to delete.", quantiles("end_to_end_seconds")),
        graph("Pollers", "short", "One is ten calls at once.", pollers),
        graph("Concurrency", "short", "Calls over all pods.", calls),
        graph("Function pods", "short", "With target.scale. The legend says why there are that many.", function),
        graph("Limited by", "bool", "What holds throughput back.", {"{{cause}}": most("limited_by", "by (cause)")}),
        graph(
            "Dead letters", "short", "Those of SQS's own redrive included.", {"waiting": most("dead_letters_waiting")}
        ),
        graph("SQS calls", "reqps", "What SQS bills.", sqs),
        graph("SQS errors", "reqps", "Empty while there are none.", {"{{operation}}: {{reason}}": errors}),
        graph("Pollers' CPU", "percentunit", "Of one core, which is all that a pod uses.", {"{{pod}}": cpu}),
        graph("Pollers' memory", "bytes", "A pool's pod is shared with its other members.", {"{{pod}}": memory}),
    ]
    return board("binding", panels, has_many=False)


if __name__ == "__main__":
    for name, built in [("fleet", fleet().build()), ("binding", binding().build())]:
        Path(sys.argv[1], f"{name}.json").write_text(JSONEncoder(sort_keys=True, indent=2).encode(built) + "\n")
