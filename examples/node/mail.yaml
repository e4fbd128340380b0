# docker build -t mail:1 examples/node
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mail
spec:
  replicas: 2
  selector:
    matchLabels: {app: mail}
  template:
    metadata:
      labels: {app: mail}
    spec:
      # Longer than a call, so that open ones can end.
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: function
          image: mail:1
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
  name: mail
spec:
  selector: {app: mail}
  ports: [{name: http, port: 80, targetPort: http}]
---
apiVersion: sqsbridge.io/v1alpha1
kind: QueueBinding
metadata:
  name: mail
spec:
  queue:
    url: https://sqs.eu-west-1.amazonaws.com/111122223333/mail
  target:
    service: {name: mail}
    routing: Pods
  # As many as the host has workers. With `host --workers N` they share the pod's memory and files, so raise
  # this only if the handler writes no fixed names in /tmp.
  limits: {concurrencyPerEndpoint: 1}
