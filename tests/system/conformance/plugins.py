"""Handlers for the suite of instrumentation plugins (10), and the plugins that each is run with."""

from aws_durable_execution_sdk_python.config import StepConfig
from aws_durable_execution_sdk_python.plugin import DurableInstrumentationPlugin, OperationType
from kit import ONCE, emit, fail, retries, seconds, succeeds_on


class Recorder(DurableInstrumentationPlugin):
    """It logs each hook, and is also its own factory."""

    def __init__(self, name, raises=False, arn=None):
        self.name, self.raises, self.arn = name, raises, arn

    def create_plugin(self, info):
        return Recorder(self.name, self.raises, info.execution_arn)

    def log(self, hook, **fields):
        emit({"plugin": self.name, "hook": hook, "durableExecutionArn": self.arn} | fields)
        if self.raises:
            fail()

    def log_step(self, hook, info, **fields):
        if info.operation_type == OperationType.STEP:
            self.log(hook, op=info.operation_id, **fields)

    def on_invocation_start(self, info):
        self.log("invocation-start", first=info.is_first_invocation)

    def on_invocation_end(self, info):
        self.log("invocation-end", status=info.status.value)

    def on_operation_start(self, info):
        self.log_step("operation-start", info)

    def on_operation_end(self, info):
        self.log_step("operation-end", info, status=info.status.value)

    def on_user_function_start(self, info):
        self.log_step("attempt-start", info, n=info.attempt)

    def on_user_function_end(self, info):
        self.log_step("attempt-end", info, n=info.attempt, outcome=info.outcome.value)


def greets(event, context):
    def greet(step):
        step.logger.info(f"Greeting step running for: {event}")
        return f"Hello, {event}!"

    return context.step(greet)


HANDLERS = {
    **dict.fromkeys(["10-1", "10-2", "10-4", "10-5"], greets),
    "10-3": lambda _, c: c.step(succeeds_on(2, "Operation succeeded"), config=StepConfig(retries(3))),
    "10-6": lambda _, c: c.wait(seconds(2)),
    "10-7": lambda _, c: c.step(fail, config=ONCE),
}
PLUGINS = {requirement: [Recorder("CONFPLUGIN")] for requirement in HANDLERS} | {
    "10-4": [Recorder("CONFPLUGIN-FAULTY", raises=True)],
    "10-5": [Recorder("CONFPLUGIN-A"), Recorder("CONFPLUGIN-B")],
}
