# Scrape every replica as job="amqp-supervisor", at least every 30s.
# docs/reference/runbook.md has an entry for each alert.
# Page on critical, and leave warning for working hours. One bad message is never critical.
groups:
  - name: amqp-supervisor
    rules:
      - alert: SupervisorMessagesLate
        # Not for a lone message, which may be a bad one, nor where a pause is all that holds messages up.
        expr: |
          max without (instance, pod) (supervisor_queue_age_seconds) > 10 * 60
          unless
          max without (instance, pod) (supervisor_queue_backlog_messages)
            + sum without (instance, pod) (supervisor_queue_unacked_messages) < 2
          unless
          min without (instance, pod, state) (supervisor_queue_state{state="paused"}) == 1
          unless (
            max without (instance, pod) (supervisor_queue_paused_keys) > 0
            unless max without (instance, pod, limit) (supervisor_queue_limited_by)
          )
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The oldest message of {{ $labels.queue }} has waited {{ $value | humanizeDuration }}."

      - alert: SupervisorQueueFailing
        # Most attempts fail, or all did and only probes are left. Fewer than ten messages may just be bad ones.
        expr: |
          (
            sum without (instance, pod, outcome) (increase(supervisor_messages_total{outcome=~"retry|dead"}[3m]))
              > sum without (instance, pod, outcome) (increase(supervisor_messages_total{outcome=~"ack|later"}[3m]))
            or
            max without (instance, pod, state) (supervisor_queue_state{state="failing"}) == 1
              unless sum without (instance, pod, outcome) (increase(supervisor_messages_total{outcome="ack"}[3m])) > 0
          )
          unless
          sum without (instance, pod) (supervisor_queue_unacked_messages)
            + sum without (instance, pod, outcome) (increase(supervisor_messages_total{outcome="dead"}[3m]))
            + (
              max without (instance, pod) (supervisor_queue_waiting_messages)
              or 0 * sum without (instance, pod) (supervisor_queue_unacked_messages)
            ) < 10
        for: 4m
        labels: {severity: critical}
        annotations:
          summary: "The handler of {{ $labels.queue }} fails most messages."

      - alert: SupervisorPublishFailing
        # Requests that are the publisher's own fault do not count.
        expr: |
          sum without (instance, pod, outcome) (increase(supervisor_publish_requests_total{outcome=~"unavailable|unknown"}[3m])) >= 10
            > sum without (instance, pod, outcome) (increase(supervisor_publish_requests_total{outcome="published"}[3m]))
        for: 4m
        labels: {severity: critical}
        annotations:
          summary: "Most messages for the publish target {{ $labels.target }} are not stored."

      - alert: SupervisorPublishTargetNotReady
        # Also with few requests or none. The window bridges a full queue that only some requests meet.
        expr: min without (instance, pod, state) (min_over_time(supervisor_publish_state{state="ready"}[1m])) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The publish target {{ $labels.target }} has not been ready for 5 minutes."

      - alert: SupervisorQueuePaused
        expr: time() - min without (instance, pod) (supervisor_queue_paused_since_timestamp_seconds) > 15 * 60
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.queue }} has been paused for {{ $value | humanizeDuration }}."

      - alert: SupervisorKeysPaused
        expr: max without (instance, pod) (max_over_time(supervisor_queue_paused_keys[1m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.queue }} has had paused keys for 15 minutes."

      - alert: SupervisorKeysHeld
        # A key counts only while a replica has one of its messages, and those come and go.
        expr: max without (instance, pod) (max_over_time(supervisor_queue_held_keys[2m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The handler of {{ $labels.queue }} has refused some keys for 10 minutes."

      - alert: SupervisorQueueStalled
        # The window bridges the restart that a failed liveness probe brings.
        expr: max_over_time(supervisor_queue_state{state="stalled"}[1m]) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.queue }} is stalled on {{ $labels.instance }}, and repair has not helped."

      # Each of these is one alert for a queue, however many replicas come and go.
      - alert: SupervisorQueueRefused
        expr: max without (instance, pod) (supervisor_queue_state{state="refused"}) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The broker refuses to set up {{ $labels.queue }}."

      - alert: SupervisorQueueBlocked
        # One message can be the cause. If it holds up others, SupervisorMessagesLate pages.
        expr: max without (instance, pod) (supervisor_queue_state{state="blocked"}) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Messages of {{ $labels.queue }} can be neither posted nor stored."

      - alert: SupervisorQueueHolding
        expr: max without (instance, pod) (supervisor_queue_state{state="holding"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The handler of {{ $labels.queue }} is absent or asks for room."

      - alert: SupervisorQueueMoving
        # A move takes a minute or two once the old cluster is drained.
        expr: max without (instance, pod) (supervisor_queue_state{state="moving"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.queue }} is still consumed on the old cluster, although the broker's address leads to another."

      - alert: SupervisorQueueSilent
        # One replica may get all of the few messages, so the queue is silent only if none is at work on it.
        expr: |
          max without (instance, pod) (supervisor_queue_state{state="silent"}) == 1
          unless ignoring (state)
          max without (instance, pod, state) (supervisor_queue_state{state=~"flowing|idle"}) == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.queue }} has had no message within its expect_every."

      - alert: SupervisorQueueConnecting
        # With no connection at all, SupervisorNoBroker speaks for every queue.
        expr: |
          max without (instance, pod) (
            supervisor_queue_state{state="connecting"} and on (job, instance) supervisor_broker_connections > 0
          ) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.queue }} has no subscription although the broker is reachable."

      - alert: SupervisorDeadLettersGrowing
        # The counter covers dead_letter: reject; the depth covers a replica that was never scraped.
        # The last two are for letters from before the first scrape.
        expr: |
          sum without (instance, pod, outcome) (increase(supervisor_messages_total{outcome="dead"}[15m])) > 0
          or
          max without (instance, pod) (supervisor_queue_dead_messages)
            - max without (instance, pod) (supervisor_queue_dead_messages offset 15m) > 0
          or
          max without (instance, pod) (supervisor_queue_dead_messages) > 0
            unless max without (instance, pod) (last_over_time(supervisor_queue_dead_messages[1h] offset 15m))
          or
          max without (instance, pod, outcome) (
            supervisor_messages_total{outcome="dead"} > 0 unless last_over_time(supervisor_messages_total{outcome="dead"}[1h] offset 15m)
          )
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.queue }} has new dead letters."

      - alert: SupervisorMessagesAtRisk
        expr: max without (instance, pod, loses_messages) (supervisor_queue_risks{loses_messages="true"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A setting on the broker can lose messages of {{ $labels.queue }}."

      - alert: SupervisorDelayedMessagesDead
        expr: max without (instance, pod) (supervisor_publish_delayed_dead_messages) > 0
        labels: {severity: warning}
        annotations:
          summary: "Delayed messages of {{ $labels.target }} could not be routed when they were due."

      - alert: SupervisorDelayedMessagesLate
        expr: sum without (instance, pod) (increase(supervisor_publish_delayed_late_total[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Delayed messages of {{ $labels.target }} are being released late."

      - alert: SupervisorDelayedMessagesAtRisk
        expr: max without (instance, pod, loses_messages) (supervisor_publish_delayed_risks{loses_messages="true"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A setting on the broker can lose delayed messages of {{ $labels.target }}."

      - alert: SupervisorStreamMissed
        # A new process may find the loss before its first scrape, which increase() would not see.
        expr: >-
          sum without (instance, pod) (supervisor_stream_missed_messages_total
          - (supervisor_stream_missed_messages_total offset 1h or 0 * supervisor_stream_missed_messages_total) > 0)
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.queue }} has missed messages of its stream: {{ $labels.cause }}."

      - alert: SupervisorPoliciesUnchecked
        expr: supervisor_policies_checked == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot read the management API, so a harmful policy would go unseen."

      - alert: SupervisorReloadFailed
        expr: supervisor_config_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses its config, and would not start with it."

      - alert: SupervisorRestartNeeded
        expr: supervisor_config_keys_needing_restart > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has changed keys that take effect only with a restart."

      - alert: SupervisorCertificateExpiring
        # One that lives for days is meant to come near its end, and is renewed before its last fifth.
        expr: |
          min without (instance, pod) (
            supervisor_client_certificate_expiry_timestamp_seconds - time() < 14 * 24 * 3600
            unless
            supervisor_client_certificate_expiry_timestamp_seconds - time()
              > (supervisor_client_certificate_expiry_timestamp_seconds - supervisor_client_certificate_start_timestamp_seconds) / 5
          )
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.use }} certificate {{ $labels.file }} has {{ $value | humanizeDuration }} left."

      - alert: SupervisorNoBroker
        expr: supervisor_broker_connections == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has no connection to the broker."

      - alert: SupervisorDown
        expr: up{job="amqp-supervisor"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."

      - alert: SupervisorMissing
        expr: absent(up{job="amqp-supervisor"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Prometheus knows of no supervisor."
