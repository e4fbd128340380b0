# docker build -t checkout:1 examples/durable
# The function's pods need an AWS identity that may use the bucket.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: checkout
spec:
  replicas: 2
  selector:
    matchLabels: {app: checkout}
  template:
    metadata:
      labels: {app: checkout}
    spec:
      # Longer than an invocation, so that open ones can end.
      terminationGracePeriodSeconds: 70
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: function
          image: checkout:1
          command: [/sqs-bridge, host, --durable, "--state=s3://my-bucket/checkout", --timeout=1m, --]
          args: [python, -m, awslambdaric, app.handler]
          env: [{name: AWS_REGION, value: eu-west-1}]
          ports: [{name: http, containerPort: 8080}]
          readinessProbe:
            httpGet: {path: /readyz, port: http}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  name: checkout
spec:
  selector: {app: checkout}
  ports: [{name: http, port: 80, targetPort: http}]
---
apiVersion: sqsbridge.io/v1alpha1
kind: QueueBinding
metadata:
  name: checkout
spec:
  queue:
    url: https://sqs.eu-west-1.amazonaws.com/111122223333/checkout
  target:
    service: {name: checkout}
    routing: Pods
    timeout: 15m
  # So that a redelivery is always the same batch, and resumes.
  batchSize: 1
