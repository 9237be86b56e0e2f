# Scrape every replica as job="amqp-supervisor", at least every 30s.
# docs/reference/runbook.md has an entry for each alert.
groups:
  - name: amqp-supervisor
    rules:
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
        expr: max without (instance, pod) (supervisor_queue_state{state="blocked"}) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The broker takes no retries, dead letters or replies from {{ $labels.queue }}."

      - alert: SupervisorQueueHolding
        expr: max without (instance, pod) (supervisor_queue_state{state="holding"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The handler of {{ $labels.queue }} is absent or asks for room."

      - alert: SupervisorQueueFailing
        expr: max without (instance, pod) (supervisor_queue_state{state="failing"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The handler of {{ $labels.queue }} accepts nothing, and messages are using up their attempts."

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
        expr: |
          sum without (instance, pod, outcome) (increase(supervisor_messages_total{outcome="dead"}[15m])) > 0
          or
          max without (instance, pod) (supervisor_queue_dead_messages)
            - max without (instance, pod) (supervisor_queue_dead_messages offset 15m) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.queue }} has new dead letters."

      - alert: SupervisorMessagesAtRisk
        expr: max without (instance, pod, loses_messages) (supervisor_queue_risks{loses_messages="true"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A setting on the broker can lose messages of {{ $labels.queue }}."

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
