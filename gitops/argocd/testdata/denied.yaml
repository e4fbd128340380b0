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
  - {type: Ready, status: 'False', reason: AccessDenied, message: 'allow sqs:ReceiveMessage', observedGeneration: 2}
  - {type: Reconciling, status: 'True', reason: AccessDenied, message: 'allow sqs:ReceiveMessage', observedGeneration: 2}
