"""Handlers for the suites of parallel branches (8) and maps (9)."""

import json

from aws_durable_execution_sdk_python.concurrency.models import BatchItem, BatchResult
from aws_durable_execution_sdk_python.config import (
    BatchItemStatus,
    CompletionConfig,
    MapConfig,
    NestingType,
    ParallelBranch,
    ParallelConfig,
)
from kit import Codec, echo, fail, then_wait

OK = echo("ok")
COUNTS = ["completionReason", "successCount", "failureCount", "totalCount"]


def in_step(value):
    return lambda context: context.step(echo(value))


def parallel(context, branches, name="parallel", max_concurrency=1, **options):
    return context.parallel(branches, name, ParallelConfig(max_concurrency, **options))


def mapped(context, items, work, name="map", max_concurrency=1, **options):
    return context.map(
        items, lambda inner, item, index, _: work(inner, item, index), name, MapConfig(max_concurrency, **options)
    )


def map_of_branches(context, branches, **options):
    return mapped(context, range(len(branches)), lambda inner, _, index: branches[index](inner), **options)


def judged(run, branches, fields=(*COUNTS, "status"), then=lambda _, result: result, **completion):
    """A handler that runs the branches until they are complete, and gives these fields of the result."""

    def handler(_, context):
        batch = then(context, run(context, branches, completion_config=CompletionConfig(**completion)))
        values = [batch.completion_reason.value, batch.success_count, batch.failure_count, batch.total_count]
        projection = dict(zip(COUNTS, values, strict=True)) | {"status": batch.status.value}
        return {field: projection[field] for field in fields}

    return handler


def rethrows(run):
    return lambda _, c: run(
        c, [fail, OK], completion_config=CompletionConfig(tolerated_failure_count=0)
    ).throw_if_error()


def accessors(_, context):
    batch = parallel(context, [OK, fail, OK], completion_config=CompletionConfig(tolerated_failure_count=1))
    lengths = {"successCount": len(batch.succeeded()), "failureCount": len(batch.failed())}
    return {"hasFailure": batch.has_failure, "errorCount": len(batch.get_errors())} | lengths


def upper(_context, item, _index):
    return item.upper()


def batch_of(data):
    results = enumerate(data.removeprefix("OPSERDE:").split(","))
    return BatchResult.from_items([BatchItem(index, BatchItemStatus.SUCCEEDED, result) for index, result in results])


def with_own_form(_, context):
    serdes = Codec(lambda batch: "OPSERDE:" + ",".join(batch.get_results()), batch_of)
    return mapped(context, ["x", "y"], upper, serdes=serdes, item_serdes=Codec(json.dumps, json.loads)).get_results()


WRAPPED = Codec(lambda value: json.dumps({"wrapped": value}), lambda data: json.loads(data)["wrapped"])
PREFIXED = Codec("wrapped:{}".format, lambda data: data.removeprefix("wrapped:"))
EARLY = ["completionReason", "successCount", "totalCount"]

HANDLERS = {
    "8-1": lambda _, c: parallel(c, [in_step("task-1"), in_step("task-2")]).get_results(),
    "8-2": lambda _, c: parallel(c, [echo("alpha"), echo("beta")], None).get_results(),
    "8-3": lambda _, c: parallel(
        c, [ParallelBranch(echo("one"), "first"), ParallelBranch(echo("two"), "second")]
    ).get_results(),
    "8-4": lambda _, c: parallel(c, [echo("hello"), echo(42), echo({"k": "v"})]).get_results(),
    "8-5": lambda _, c: parallel(c, []).get_results(),
    "8-6": judged(parallel, [OK, fail, OK], tolerated_failure_count=0),
    "8-7": rethrows(parallel),
    "8-8": judged(parallel, [OK] * 4, EARLY, min_successful=2),
    "8-9": judged(parallel, [OK, fail, OK], tolerated_failure_count=1),
    "8-10": judged(parallel, [fail, fail, OK], COUNTS, tolerated_failure_count=1),
    "8-11": lambda _, c: parallel(c, [echo("r0"), echo("r1"), echo("r2")], max_concurrency=2).get_results(),
    "8-12": lambda _, c: parallel(c, [in_step("fa"), in_step("fb")], nesting_type=NestingType.FLAT).get_results(),
    "8-13": judged(parallel, [fail, fail, OK, OK], COUNTS, tolerated_failure_percentage=25),
    "8-14": lambda _, c: parallel(c, [in_step("b0"), lambda inner: then_wait(inner, "b1", 2)]).get_results(),
    "8-15": lambda _, c: parallel(c, [echo("x"), echo("y")], item_serdes=WRAPPED).get_results(),
    "8-16": judged(parallel, [fail] * 3, tolerated_failure_count=3),
    "8-17": judged(parallel, [OK, fail, OK], min_successful=3),
    "8-18": judged(parallel, [fail, fail, OK, OK], COUNTS, min_successful=3, tolerated_failure_count=1),
    "8-19": lambda _, c: parallel(c, [OK, OK], max_concurrency=0).get_results(),
    "8-20": accessors,
    "8-21": lambda _, c: parallel(
        c, [lambda inner: parallel(inner, [in_step("i1"), in_step("i2")]).get_results()]
    ).get_results(),
    "8-22": judged(parallel, [fail, OK, OK, OK], tolerated_failure_percentage=25),
    "9-1": lambda e, c: mapped(c, e, lambda inner, item, _: inner.step(echo(f"Hello, {item}!"))).get_results(),
    "9-2": lambda e, c: mapped(c, e, lambda _, item, _index: item * 2, None).get_results(),
    "9-3": lambda e, c: mapped(c, e, lambda _, item, index: item + index).get_results(),
    "9-4": lambda e, c: mapped(c, e, upper).get_results(),
    "9-5": judged(map_of_branches, [OK, fail, OK], tolerated_failure_count=0),
    "9-6": rethrows(map_of_branches),
    "9-7": judged(map_of_branches, [OK] * 4, EARLY, min_successful=2),
    "9-8": judged(map_of_branches, [OK, fail, OK], tolerated_failure_count=1),
    "9-9": judged(map_of_branches, [fail, fail, OK], COUNTS, tolerated_failure_count=1),
    "9-10": judged(map_of_branches, [fail, fail, OK, OK], COUNTS, tolerated_failure_percentage=25),
    "9-11": lambda _, c: map_of_branches(c, [echo("r0"), echo("r1"), echo("r2")], max_concurrency=2).get_results(),
    "9-12": lambda _, c: map_of_branches(
        c, [in_step("fa"), in_step("fb")], nesting_type=NestingType.FLAT
    ).get_results(),
    "9-13": lambda e, c: mapped(
        c, e, lambda _, item, _index: item * 10, item_namer=lambda item, _: f"item-{item}"
    ).get_results(),
    "9-14": lambda _, c: mapped(c, ["x", "y"], upper, item_serdes=PREFIXED).get_results(),
    "9-15": lambda _, c: map_of_branches(
        c, [in_step("r0"), lambda inner: then_wait(inner, in_step("r1"))(inner)]
    ).get_results(),
    "9-16": judged(map_of_branches, [echo("x" * 70_000)] * 4, ["successCount", "totalCount"]),
    "9-17": lambda _, c: then_wait(c, mapped(c, ["a", "b"], upper)).get_results(),
    "9-18": judged(map_of_branches, [OK, fail], then=then_wait, tolerated_failure_count=1),
    "9-19": with_own_form,
    "9-20": lambda e, c: then_wait(c, with_own_form(e, c)),
}
