"""A handler that is traced by OpenTelemetry's SDK. It starts a span from each form of its parent."""

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.propagate import extract
from opentelemetry.propagators.aws.aws_xray_propagator import AwsXRayLambdaPropagator
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))
tracer = provider.get_tracer("handler")


def handler(_, context):
    tracer.start_span("handle by W3C", extract(context.client_context.custom)).end()
    tracer.start_span("handle by X-Ray", AwsXRayLambdaPropagator().extract({})).end()
