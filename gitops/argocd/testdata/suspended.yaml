apiVersion: sqsbridge.io/v1alpha1
kind: QueueBinding
metadata: {name: orders, generation: 2}
spec:
  queue: {arn: 'arn:aws:sqs:eu-west-1:111122223333:orders'}
  target:
    service: {name: orders}
  suspend: true
status:
  observedGeneration: 2
  conditions:
  - {type: Ready, status: 'True', reason: Suspended, message: the binding is suspended, observedGeneration: 2}
