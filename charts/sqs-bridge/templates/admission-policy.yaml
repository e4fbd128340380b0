{{- if .Values.admissionPolicy.enabled }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ include "sqs-bridge.name" . }}-authors
  labels: {{- include "sqs-bridge.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [sqsbridge.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [queuebindings]
  validations:
    # A change to labels or finalizers alone runs nothing new.
    - expression: >-
        (oldObject != null && object.spec == oldObject.spec) ||
        authorizer.group('apps').resource('deployments').namespace(request.namespace).check('create').allowed()
      message: a QueueBinding runs pods, so its author needs the right to create Deployments in its namespace
      reason: Forbidden
    - expression: >-
        !has(object.spec.target.scale) || (oldObject != null && object.spec == oldObject.spec) ||
        ['patch', 'update'].exists(verb, authorizer.group('apps').resource('deployments').subresource('scale')
        .namespace(request.namespace).name(object.spec.target.scale.deployment).check(verb).allowed())
      message: target.scale scales a Deployment, so its author needs the right to patch that Deployment's scale
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ include "sqs-bridge.name" . }}-authors
  labels: {{- include "sqs-bridge.labels" . | nindent 4 }}
spec:
  policyName: {{ include "sqs-bridge.name" . }}-authors
  validationActions: [Deny]
{{- end }}
