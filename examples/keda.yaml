# In place of target.scale, this scales the function's Deployment with KEDA, from zero, by the demand that the pollers export.
# The threshold is the number of calls that one pod of the function should have open.
apiVersion: sqsbridge.io/v1alpha1
kind: QueueBinding
metadata:
  name: orders
  namespace: shop
spec:
  queue:
    url: https://sqs.eu-west-1.amazonaws.com/111122223333/orders
  target:
    service: {name: orders}
    routing: Pods
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: orders
  namespace: shop
spec:
  scaleTargetRef: {name: orders}
  minReplicaCount: 0
  maxReplicaCount: 50
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus-operated.monitoring:9090
        threshold: "4"
        # With no series, KEDA must not take the demand for zero.
        ignoreNullValues: "false"
        query: >-
          sum(avg_over_time(sqs_bridge_wanted_concurrency{namespace="shop", binding="orders"}[1m]))
          + max(sqs_bridge_backlog_concurrency{namespace="shop", binding="orders"})
