# The image of the controller and of every poller.
image:
  repository: sqs-bridge
  # Defaults to the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets to pull it with. Each must be in the release's namespace, and in every binding's.
  pullSecrets: []

# With any, the controller sees and may change only these namespaces, which must exist.
watchNamespaces: []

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
  # One leads, and the others stand by. Messages flow with none.
  replicas: 2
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
  # For every poller pod, in the form of a binding's `pods`. A binding's labels and annotations are
  # added to these, and its other fields replace them. With no resources, a pod requests 5m and 24Mi,
  # or 64Mi for a pool, and is limited to 512Mi.
  defaults:
    resources: {}
    labels: {}
    annotations: {}
    nodeSelector: {}
    tolerations: []
    affinity: {}
    priorityClassName: ""

# OpenTelemetry traces of the pollers' calls. Other OTEL_ variables, such as the sampler's, go in pollers.env.
tracing:
  # An OTLP collector, such as http://collector.monitoring:4318. With none, tracing is off.
  endpoint: ""
  # Or grpc, whose usual port is 4317.
  protocol: http/protobuf

monitoring:
  # PodMonitors and a PrometheusRule. They need the Prometheus Operator's CRDs.
  podMonitor: {enabled: false, interval: 15s}
  alerts: {enabled: false}
  # Labels on both, for your Prometheus's selectors, such as `release: kube-prometheus-stack`.
  labels: {}
  # ConfigMaps for Grafana's dashboard sidecar.
  dashboards:
    enabled: true
    labels: {grafana_dashboard: "1"}

# Lets only the controller, your scrapers and other pollers of their namespace reach the pods' admin port.
networkPolicy:
  enabled: false
  # Peers, as in a NetworkPolicy's `from`.
  scrapers:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}
  # Namespaces with bindings, beside those of watchNamespaces.
  namespaces: []
