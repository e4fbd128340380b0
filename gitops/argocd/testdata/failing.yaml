apiVersion: sqsbridge.io/v1alpha1
kind: QueueBinding
metadata: {name: orders, generation: 2}
spec:
  queue: {arn: 'arn:aws:sqs:eu-west-1:111122223333:orders'}
  target:
    service: {name: orders}
status:
  observedGeneration: 2
  conditions:
  - {type: Ready, status: 'True', reason: TargetFailing, message: the function raised KeyError; see its logs, observedGeneration: 2}
  - {type: Degraded, status: 'True', reason: TargetFailing, message: the function raised KeyError; see its logs, observedGeneration: 2}
