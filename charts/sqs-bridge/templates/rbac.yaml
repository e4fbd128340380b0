apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "sqs-bridge.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "sqs-bridge.labels" . | nindent 4 }}
---
# No Secrets, and no writes to a binding's spec. It deletes only what a binding leaves by moving into or out of a pool.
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
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [apps]
    resources: [deployments/scale]
    verbs: [patch]
  # To refuse a function that something else scales.
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list, watch]
  - apiGroups: [keda.sh]
    resources: [scaledobjects]
    verbs: [list, watch]
  # Annotations make the kubelet pass new settings on at once, and tell Kubernetes which pods of a function are idle.
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [""]
    resources: [pods, services]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  # Kubernetes lets it grant only what it holds itself.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [rolebindings]
    verbs: [get, list, watch, create, patch, delete]
{{- /* The empty name stands for the whole cluster. */}}
{{- range .Values.watchNamespaces | default (list "") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ if . }}RoleBinding{{ else }}ClusterRoleBinding{{ end }}
metadata:
  name: {{ include "sqs-bridge.name" $ }}-controller
  {{- with . }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "sqs-bridge.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "sqs-bridge.name" $ }}-controller
subjects:
  - kind: ServiceAccount
    name: {{ include "sqs-bridge.name" $ }}
    namespace: {{ $.Release.Namespace }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "sqs-bridge.name" . }}-lease
  namespace: {{ .Release.Namespace }}
  labels: {{- include "sqs-bridge.labels" . | nindent 4 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ include "sqs-bridge.name" . }}]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "sqs-bridge.name" . }}-lease
  namespace: {{ .Release.Namespace }}
  labels: {{- include "sqs-bridge.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "sqs-bridge.name" . }}-lease
subjects:
  - kind: ServiceAccount
    name: {{ include "sqs-bridge.name" . }}
    namespace: {{ .Release.Namespace }}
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
