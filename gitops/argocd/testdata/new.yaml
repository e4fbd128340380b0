apiVersion: sqsbridge.io/v1alpha1
kind: QueueBinding
metadata: {name: orders, generation: 1}
spec:
  queue: {arn: 'arn:aws:sqs:eu-west-1:111122223333:orders'}
  target:
    service: {name: orders}
status: {observedGeneration: -1}
