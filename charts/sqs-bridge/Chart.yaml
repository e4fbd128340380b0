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
