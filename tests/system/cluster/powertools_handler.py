"""A Lambda handler on Powertools' BatchProcessor that fails every tenth order. It runs in a pod."""

from aws_lambda_powertools.utilities.batch import BatchProcessor, EventType, process_partial_response
from aws_lambda_powertools.utilities.parser.models import SqsRecordModel
from support import function_server


def handle_record(record):
    if int(record.body) % 10 == 0:
        raise ValueError("a tenth order")


def handler(event):
    processor = BatchProcessor(EventType.SQS, model=SqsRecordModel, raise_on_entire_batch_failure=False)
    return process_partial_response(event=event, record_handler=handle_record, processor=processor)


if __name__ == "__main__":
    function_server(handler, ("0.0.0.0", 8080)).serve_forever()
