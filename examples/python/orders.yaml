# docker build -t orders:1 examples/python
apiVersion: apps/v1
kind: Deployment
metadata:
  name: orders
spec:
  selector:
    matchLabels: {app: orders}
  template:
    metadata:
      labels: {app: orders}
    spec:
      # Longer than a call, so that open ones can end.
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: function
          image: orders:1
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
  name: orders
spec:
  selector: {app: orders}
  ports: [{name: http, port: 80, targetPort: http}]
---
apiVersion: sqsbridge.io/v1alpha1
kind: QueueBinding
metadata:
  name: orders
spec:
  queue:
    url: https://sqs.eu-west-1.amazonaws.com/111122223333/orders
  target:
    service: {name: orders}
    scale: {deployment: orders, maxReplicas: 20}
  # As many as the host has workers. With `host --workers N` they share the pod's memory and files, so raise
  # this only if the handler writes no fixed names in /tmp.
  limits: {concurrencyPerEndpoint: 1}
