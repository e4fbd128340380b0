# The image of the controller and of every poller.
image:
  repository: sqs-bridge
  # Defaults to the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent

crds:
  # Install and upgrade the QueueBinding CRD with the chart.
  enabled: true
  # Keep it on uninstall. Deleting the CRD deletes every binding and its pollers.
  keep: true

# Demand of a binding's author the right to create Deployments in its namespace. Without it,
# whoever may write a binding can run a pod as any ServiceAccount there and send its Secrets away.
admissionPolicy:
  enabled: true

controller:
  logLevel: info
  resources:
    requests: {cpu: 20m, memory: 48Mi}
    limits: {memory: 256Mi}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""

pollers:
  # Let a poller with no identity of its own use its node's IAM role.
  allowNodeRole: false
  # Environment variables for every poller, such as HTTPS_PROXY or AWS_ENDPOINT_URL_STS.
  # Anyone who can read a poller's Deployment can read them.
  env: []
