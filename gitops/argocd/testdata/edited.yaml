apiVersion: sqsbridge.io/v1alpha1
kind: QueueBinding
metadata: {name: orders, generation: 3}
spec:
  queue: {arn: 'arn:aws:sqs:eu-west-1:111122223333:orders'}
  target:
    service: {name: orders}
status:
  observedGeneration: 2
  conditions:
  - {type: Ready, status: 'True', reason: Polling, message: the queue answers and the target resolves, observedGeneration: 2}
