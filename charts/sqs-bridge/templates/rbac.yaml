apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "sqs-bridge.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "sqs-bridge.labels" . | nindent 4 }}
---
# No Secrets, no writes to a binding's spec, and no deletes: owner references remove the children.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "sqs-bridge.name" . }}-controller
  labels: {{- include "sqs-bridge.labels" . | nindent 4 }}
rules:
  - apiGroups: [sqsbridge.io]
    resources: [queuebindings]
    verbs: [list, watch]
  - apiGroups: [sqsbridge.io]
    resources: [queuebindings/status]
    verbs: [patch]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [""]
    resources: [pods, services]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  # Kubernetes lets it grant only what it holds itself.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [rolebindings]
    verbs: [get, list, watch, create, patch]
---
# Bound, within one namespace, to the pollers of each binding with `routing: Pods`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "sqs-bridge.name" . }}-endpoints
  labels: {{- include "sqs-bridge.labels" . | nindent 4 }}
rules:
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "sqs-bridge.name" . }}-controller
  labels: {{- include "sqs-bridge.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "sqs-bridge.name" . }}-controller
subjects:
  - kind: ServiceAccount
    name: {{ include "sqs-bridge.name" . }}
    namespace: {{ .Release.Namespace }}
---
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
