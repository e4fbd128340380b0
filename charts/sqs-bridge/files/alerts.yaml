# A plain Prometheus rule file. A suspended binding has no pollers, which keeps it out of some alerts.
groups:
  - name: sqs-bridge
    rules:
      - alert: SqsBridgeNothingProcessed
        expr: >-
          sum by (namespace, binding) (rate(sqs_bridge_number_of_messages_deleted_total{reason="processed"}[10m])) == 0
          and max by (namespace, binding) (sqs_bridge_approximate_number_of_messages_visible) > 0
          and sum by (namespace, binding) (sqs_bridge_provisioned_pollers) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.binding }} has a backlog, and has processed nothing for 15 minutes"
          runbook: >-
            `kubectl get qb -o wide` names the cause. If it says Polling, calls are very slow or the filters reject
            everything: see the dashboard's Flow and Call duration.
      - alert: SqsBridgeOldestMessageRising
        expr: >-
          max by (namespace, binding) (max_over_time(sqs_bridge_approximate_age_of_oldest_message_seconds[5m])) > 900
          > max by (namespace, binding) (max_over_time(sqs_bridge_approximate_age_of_oldest_message_seconds[5m] offset 10m))
          and sum by (namespace, binding) (sqs_bridge_provisioned_pollers) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.binding }} is {{ $value | humanizeDuration }} behind, and rising"
          runbook: >-
            LIMITED BY in `kubectl get qb` says what to scale. If it is empty, a message keeps failing: find it in the
            pollers' logs, and set retry.maximumAttempts.
      - alert: SqsBridgeMessageNearRetention
        expr: >-
          max by (namespace, binding) (max_over_time(sqs_bridge_approximate_age_of_oldest_message_seconds[5m]))
          > 0.75 * max by (namespace, binding) (sqs_bridge_message_retention_seconds)
        labels: {severity: critical}
        annotations:
          summary: "SQS will soon drop a message of {{ $labels.namespace }}/{{ $labels.binding }}"
          runbook: Raise the queue's MessageRetentionPeriod now, up to 14 days. Then resume the binding, or find what holds it up.
      - alert: SqsBridgeDeadLettersWaiting
        expr: max by (namespace, binding) (sqs_bridge_dead_letters_waiting) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.binding }} has {{ $value }} dead letters"
          runbook: "`sqs-bridge dlq summary BINDING` gives their reasons. Fix the cause, then run `sqs-bridge dlq redrive BINDING`. SQS's own redrive to source fails on letters that the bridge sent."
      - alert: SqsBridgeAtMaximumPollers
        expr: >-
          sum by (namespace, binding) (sqs_bridge_provisioned_pollers) >= max by (namespace, binding) (sqs_bridge_maximum_pollers)
          and max by (namespace, binding) (max_over_time(sqs_bridge_limited_by{cause="Pollers"}[2m])) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.binding }} needs more than its maximum of pollers"
          runbook: Raise spec.scaling.maximumPollers; `sqs-bridge plan` gives a figure. Larger batches help too.
      - alert: SqsBridgeBindingNotReady
        expr: max by (namespace, binding) (sqs_bridge_binding_ready) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.binding }} is not Ready"
          runbook: "`kubectl describe qb BINDING` names the cause and the remedy. It recovers by itself once that is done."
      - alert: SqsBridgeBindingDegraded
        expr: max by (namespace, binding) (sqs_bridge_binding_degraded) == 1
        for: 4m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.binding }} has been Degraded for 4 minutes"
          runbook: "`kubectl get qb -o wide` names the cause and the remedy. It recovers by itself once that is done."
      - alert: SqsBridgeHighFailureShare
        # Refusals are no failures. The floor keeps one bad message on a quiet queue from paging anyone.
        expr: >-
          sum by (namespace, binding) (increase(sqs_bridge_failed_invoke_events_total{reason!~"TargetRefusing|TargetUnreachable"}[2m]))
          >= 10
          > sum by (namespace, binding) (increase(sqs_bridge_number_of_messages_deleted_total{reason="processed"}[2m])) / 3
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Over a quarter of the tries of {{ $labels.namespace }}/{{ $labels.binding }} fail"
          runbook: >-
            `kubectl get qb -o wide` names the error. If the function has just been deployed, run `kubectl rollout undo`.
            While every call fails, messages are held for up to an hour and spend no tries.
      - alert: SqsBridgeNoController
        expr: absent(sqs_bridge_controller_leader == 1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No sqs-bridge controller leads
          runbook: >-
            Messages flow, but edits, scaling of pods and status have stopped. See the controller's pods and their
            logs, and whether they reach the API server.
