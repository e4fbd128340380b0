# Drains the dead-letter queue of an SNS subscription into a function. The function gets what was
# published, with or without raw delivery. What it cannot use either is parked, with the reason.
apiVersion: sqsbridge.io/v1alpha1
kind: QueueBinding
metadata:
  name: orders-undelivered
  namespace: shop
spec:
  queue:
    arn: arn:aws:sqs:eu-west-1:111122223333:orders-subscription-dlq
  target:
    service: {name: orders}
  unwrapSns: true
  limits: {messagesPerSecond: 50}
  retry: {backoff: Exponential, initialDelay: 30s, maximumAttempts: 8}
  deadLetter:
    queue:
      arn: arn:aws:sqs:eu-west-1:111122223333:orders-parked
    onStatus: [400, 422]
