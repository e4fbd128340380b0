"""An OTLP receiver on OpenTelemetry's own message types."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as messages
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as services
from support import eventually


def attributes(holder):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in holder.attributes}


class Collector(services.TraceServiceServicer):
    def __init__(self):
        self.requests, self.url, self.grpc_url = [], None, None
        self.is_answering = threading.Event()
        self.is_answering.set()

    def Export(self, request, _context=None):
        self.is_answering.wait()
        self.requests.append(request)
        return messages.ExportTraceServiceResponse()

    def spans(self, name):
        resources = [resource for request in self.requests for resource in request.resource_spans]
        spans = [span for resource in resources for scope in resource.scope_spans for span in scope.spans]
        return sorted(
            (span for span in spans if span.name.startswith(name)), key=lambda span: span.start_time_unix_nano
        )

    def wait_for(self, name, count=1):
        eventually(lambda: len(self.spans(name)) >= count)
        return self.spans(name)


@contextmanager
def collector():
    running = Collector()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            assert self.path == "/v1/traces"
            running.Export(
                messages.ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
            )
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *_):
            pass

    rpc = grpc.server(ThreadPoolExecutor(1))
    services.add_TraceServiceServicer_to_server(running, rpc)
    running.grpc_url = f"http://127.0.0.1:{rpc.add_insecure_port('127.0.0.1:0')}"
    rpc.start()
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        running.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield running
        finally:
            running.is_answering.set()
            server.shutdown()
            rpc.stop(None)
