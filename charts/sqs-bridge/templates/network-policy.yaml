{{- if .Values.networkPolicy.enabled }}
{{- range concat (list .Release.Namespace) .Values.watchNamespaces .Values.networkPolicy.namespaces | uniq }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "sqs-bridge.name" $ }}
  namespace: {{ quote . }}
  labels: {{- include "sqs-bridge.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: sqs-bridge}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: admin, protocol: TCP}]
      from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ quote $.Release.Namespace }}}
          podSelector: {{- include "sqs-bridge.controllerSelector" $ | nindent 12 }}
        # A pod with limits asks the one that it replaces what is free.
        - podSelector:
            matchLabels: {app.kubernetes.io/name: sqs-bridge, app.kubernetes.io/component: poller}
        {{- range $.Values.networkPolicy.scrapers }}
        - {{ toJson . }}
        {{- end }}
{{- end }}
{{- end }}
