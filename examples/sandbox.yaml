# A whole pipeline with no AWS account: the embedded queue, a function that logs its events, and a
# binding between them. The queue's image is the one that the chart runs.
#
#   kubectl apply -f examples/sandbox.yaml
#   kubectl wait --for=condition=Ready queuebinding/sandbox --timeout=2m
#   kubectl port-forward service/sandbox-queue 9324 &
#   AWS_ACCESS_KEY_ID=dev AWS_SECRET_ACCESS_KEY=dev aws sqs send-message --region us-east-1 \
#     --endpoint-url http://localhost:9324 --queue-url http://localhost:9324/000000000000/dev --message-body hello
#   kubectl logs sandbox-function
apiVersion: sqsbridge.io/v1alpha1
kind: QueueBinding
metadata:
  name: sandbox
spec:
  queue:
    url: http://sandbox-queue:9324/000000000000/dev
  auth:
    secretRef: {name: sandbox-keys}
  target:
    service: {name: sandbox-function, path: /cgi-bin/handler}
---
apiVersion: v1
kind: Secret
metadata:
  name: sandbox-keys
stringData: {AWS_ACCESS_KEY_ID: dev, AWS_SECRET_ACCESS_KEY: dev}
---
apiVersion: v1
kind: Pod
metadata:
  name: sandbox-queue
  labels: {app: sandbox-queue}
spec:
  containers:
    - name: queue
      image: sqs-bridge:0.1.0
      args: [dev, --queue-only, --listen, "0.0.0.0:9324"]
---
apiVersion: v1
kind: Service
metadata:
  name: sandbox-queue
spec:
  selector: {app: sandbox-queue}
  ports: [{port: 9324}]
---
apiVersion: v1
kind: Pod
metadata:
  name: sandbox-function
  labels: {app: sandbox-function}
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: function
      image: busybox:1.37
      command: [sh, -c]
      args:
        - |
          mkdir -p /tmp/www/cgi-bin
          cat >/tmp/www/cgi-bin/handler <<'END'
          #!/bin/sh
          { head -c "$CONTENT_LENGTH"; echo; } >&2
          printf 'Content-Length: 2\r\n\r\n{}'
          END
          chmod +x /tmp/www/cgi-bin/handler
          exec httpd -f -p 8080 -h /tmp/www
---
apiVersion: v1
kind: Service
metadata:
  name: sandbox-function
spec:
  selector: {app: sandbox-function}
  ports: [{port: 8080}]
