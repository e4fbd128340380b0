apiVersion: v2
name: sqs-bridge
description: AWS Lambda's SQS trigger, for Kubernetes
type: application
version: 0.1.0
appVersion: 0.1.0
# ValidatingAdmissionPolicy is stable from 1.30.
kubeVersion: ">=1.30.0-0"
keywords: [sqs, lambda, aws, operator]
annotations:
  artifacthub.io/license: Apache-2.0
  artifacthub.io/category: streaming-messaging
  artifacthub.io/operator: "true"
  artifacthub.io/operatorCapabilities: Seamless Upgrades
  artifacthub.io/prerelease: "true"
  # scripts/release puts the registry and the version into this name.
  artifacthub.io/images: |
    - name: sqs-bridge
      image: sqs-bridge
  artifacthub.io/crds: |
    - kind: QueueBinding
      version: v1alpha1
      name: queuebindings.sqsbridge.io
      displayName: QueueBinding
      description: Delivers an SQS queue's messages to an HTTP function, as a Lambda event source mapping does.
  artifacthub.io/crdsExamples: |
    - apiVersion: sqsbridge.io/v1alpha1
      kind: QueueBinding
      metadata:
        name: orders
      spec:
        queue:
          url: https://sqs.eu-west-1.amazonaws.com/123456789012/orders
        target:
          service: {name: orders}
