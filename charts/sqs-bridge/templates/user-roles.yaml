# Whoever has the built-in view or edit role gets the same rights on bindings.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "sqs-bridge.name" . }}-view
  labels:
    {{- include "sqs-bridge.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [sqsbridge.io]
    resources: [queuebindings, queuebindings/status]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "sqs-bridge.name" . }}-edit
  labels:
    {{- include "sqs-bridge.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [sqsbridge.io]
    resources: [queuebindings]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
