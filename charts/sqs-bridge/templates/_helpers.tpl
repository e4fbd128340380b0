{{- define "sqs-bridge.name" -}}
{{- ternary .Release.Name (printf "%s-sqs-bridge" .Release.Name) (contains "sqs-bridge" .Release.Name) | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "sqs-bridge.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end -}}

{{- define "sqs-bridge.labels" -}}
app.kubernetes.io/name: sqs-bridge
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{- define "sqs-bridge.controllerSelector" -}}
matchLabels:
  app.kubernetes.io/name: sqs-bridge
  app.kubernetes.io/instance: {{ .Release.Name | quote }}
  app.kubernetes.io/component: controller
{{- end -}}

{{- /* The fields of pollers.defaults that are set, as JSON. A quantity may be written as a number. */}}
{{- define "sqs-bridge.pollerDefaults" -}}
{{- $set := dict }}
{{- range $field, $value := deepCopy (.Values.pollers.defaults | default dict) }}
{{- if $value }}{{ $_ := set $set $field $value }}{{ end }}
{{- end }}
{{- range $quantities := get $set "resources" | default dict }}
{{- range $name, $quantity := $quantities }}{{ $_ := set $quantities $name (toJson $quantity | trimAll "\"") }}{{ end }}
{{- end }}
{{- toJson $set }}
{{- end }}

{{- /* The pollers' variables as JSON. Where a name stands twice, the later one counts. */}}
{{- define "sqs-bridge.pollerEnv" -}}
{{- $env := list }}
{{- with .Values.tracing }}
{{- if .endpoint }}
{{- $env = append $env (dict "name" "OTEL_EXPORTER_OTLP_ENDPOINT" "value" .endpoint) }}
{{- $env = append $env (dict "name" "OTEL_EXPORTER_OTLP_PROTOCOL" "value" (.protocol | default "http/protobuf")) }}
{{- end }}
{{- end }}
{{- concat $env .Values.pollers.env | default list | toJson }}
{{- end }}
