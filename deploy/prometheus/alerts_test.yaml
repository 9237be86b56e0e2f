# promtool test rules deploy/prometheus/alerts_test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 30s

tests:
  # job="" leaves out SupervisorMissing, since these have no series up.
  - name: one 500 on a quiet queue pages nobody, however often it is tried
    interval: 1m
    input_series:
      - {series: 'supervisor_messages_total{instance="a", queue="orders", outcome="ack"}', values: 0x40}
      - {series: 'supervisor_messages_total{instance="a", queue="orders", outcome="retry"}', values: 0+20x40}
      - {series: 'supervisor_messages_total{instance="a", queue="orders", outcome="dead"}', values: 0x36 1x3}
      - {series: 'supervisor_queue_state{instance="a", queue="orders", state="failing"}', values: 0 1x39}
      - {series: 'supervisor_queue_unacked_messages{instance="a", queue="orders"}', values: 0x40}
      - {series: 'supervisor_queue_waiting_messages{instance="a", queue="orders"}', values: 0 1x35 0x3}
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS{severity="critical", alertstate="firing", job=""}[1h])', eval_time: 40m, exp_samples: []}

  - name: six 422s and then nothing page nobody, nor do sixty at once
    interval: 1m
    input_series:
      - {series: 'supervisor_messages_total{instance="a", queue="orders", outcome="ack"}', values: 0x30}
      - {series: 'supervisor_messages_total{instance="a", queue="orders", outcome="dead"}', values: 0 6x29}
      - {series: 'supervisor_queue_state{instance="a", queue="orders", state="failing"}', values: 0 1x29}
      - {series: 'supervisor_queue_unacked_messages{instance="a", queue="orders"}', values: 0x30}
      - {series: 'supervisor_queue_waiting_messages{instance="a", queue="orders"}', values: 0x30}
      - {series: 'supervisor_messages_total{instance="a", queue="mail", outcome="ack"}', values: 0x30}
      - {series: 'supervisor_messages_total{instance="a", queue="mail", outcome="dead"}', values: 0 60x29}
      - {series: 'supervisor_queue_state{instance="a", queue="mail", state="failing"}', values: 0 1x29}
      - {series: 'supervisor_queue_unacked_messages{instance="a", queue="mail"}', values: 0x30}
    alert_rule_test:
      - alertname: SupervisorDeadLettersGrowing
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, queue: orders}
            exp_annotations: {summary: "orders has new dead letters."}
          - exp_labels: {severity: warning, queue: mail}
            exp_annotations: {summary: "mail has new dead letters."}
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS{severity="critical", alertstate="firing", job=""}[1h])', eval_time: 30m, exp_samples: []}

  - name: a replica that stays failing pages nobody once another has had messages accepted
    interval: 1m
    input_series:
      - {series: 'supervisor_messages_total{instance="a", queue="orders", outcome="ack"}', values: 0x30}
      - {series: 'supervisor_messages_total{instance="a", queue="orders", outcome="dead"}', values: 0 6x29}
      - {series: 'supervisor_queue_state{instance="a", queue="orders", state="failing"}', values: 0 1x29}
      - {series: 'supervisor_queue_unacked_messages{instance="a", queue="orders"}', values: 0x30}
      - {series: 'supervisor_messages_total{instance="b", queue="orders", outcome="ack"}', values: 0 0 1x28}
      - {series: 'supervisor_messages_total{instance="b", queue="orders", outcome="dead"}', values: 0x30}
      - {series: 'supervisor_queue_state{instance="b", queue="orders", state="failing"}', values: 0x30}
      - {series: 'supervisor_queue_unacked_messages{instance="b", queue="orders"}', values: 0x30}
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS{severity="critical", alertstate="firing", job=""}[1h])', eval_time: 30m, exp_samples: []}

  - name: one message that is refused, or can never fit, pages nobody
    interval: 1m
    input_series:
      - {series: 'supervisor_queue_age_seconds{instance="a", queue="orders"}', values: 0+60x30}
      - {series: 'supervisor_queue_backlog_messages{instance="a", queue="orders"}', values: 0x30}
      - {series: 'supervisor_queue_unacked_messages{instance="a", queue="orders"}', values: 1x30}
      - {series: 'supervisor_queue_state{instance="a", queue="orders", state="holding"}', values: 1x30}
      - {series: 'supervisor_queue_age_seconds{instance="a", queue="mail"}', values: 0+60x30}
      - {series: 'supervisor_queue_backlog_messages{instance="a", queue="mail"}', values: 0x30}
      - {series: 'supervisor_queue_unacked_messages{instance="a", queue="mail"}', values: 1x30}
      - {series: 'supervisor_queue_state{instance="a", queue="mail", state="blocked"}', values: 1x30}
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS{severity="critical", alertstate="firing", job=""}[1h])', eval_time: 30m, exp_samples: []}

  - name: nine in ten fail for 9 minutes, which pages, and one in ten does not
    interval: 1m
    input_series:
      - {series: 'supervisor_messages_total{instance="a", queue="orders", outcome="ack"}', values: 0+60x10 606+6x8 714+60x10}
      - {series: 'supervisor_messages_total{instance="a", queue="orders", outcome="retry"}', values: 0x10 54+54x8 486x10}
      - {series: 'supervisor_messages_total{instance="a", queue="orders", outcome="dead"}', values: 0x30}
      - {series: 'supervisor_queue_unacked_messages{instance="a", queue="orders"}', values: 1x30}
      - {series: 'supervisor_queue_waiting_messages{instance="a", queue="orders"}', values: 0x10 40x8 0x10}
      - {series: 'supervisor_messages_total{instance="b", queue="orders", outcome="ack"}', values: 0+60x10 606+6x8 714+60x10}
      - {series: 'supervisor_messages_total{instance="b", queue="orders", outcome="retry"}', values: 0x10 54+54x8 486x10}
      - {series: 'supervisor_messages_total{instance="a", queue="mail", outcome="ack"}', values: 0+540x30}
      - {series: 'supervisor_messages_total{instance="a", queue="mail", outcome="retry"}', values: 0+60x30}
      - {series: 'supervisor_messages_total{instance="a", queue="mail", outcome="dead"}', values: 0x30}
      - {series: 'supervisor_queue_unacked_messages{instance="a", queue="mail"}', values: 1x30}
      - {series: 'supervisor_queue_waiting_messages{instance="a", queue="mail"}', values: 200x30}
    alert_rule_test:
      - {alertname: SupervisorQueueFailing, eval_time: 14m}
      - alertname: SupervisorQueueFailing
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: critical, queue: orders}
            exp_annotations: {summary: "The handler of orders fails most messages."}
      - {alertname: SupervisorQueueFailing, eval_time: 21m}

  - name: failures page where they are dead letters at once, and where only probes are left
    interval: 1m
    input_series:
      - {series: 'supervisor_messages_total{instance="a", queue="orders", outcome="ack"}', values: 0+6x20}
      - {series: 'supervisor_messages_total{instance="a", queue="orders", outcome="dead"}', values: 0+54x20}
      - {series: 'supervisor_queue_unacked_messages{instance="a", queue="orders"}', values: 0x20}
      - {series: 'supervisor_messages_total{instance="a", queue="mail", outcome="ack"}', values: 0x20}
      - {series: 'supervisor_messages_total{instance="a", queue="mail", outcome="retry"}', values: 0 500x19}
      - {series: 'supervisor_messages_total{instance="a", queue="mail", outcome="dead"}', values: 0x20}
      - {series: 'supervisor_queue_state{instance="a", queue="mail", state="failing"}', values: 0 1x19}
      - {series: 'supervisor_queue_unacked_messages{instance="a", queue="mail"}', values: 64x20}
    alert_rule_test:
      - alertname: SupervisorQueueFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, queue: orders}
            exp_annotations: {summary: "The handler of orders fails most messages."}
          - exp_labels: {severity: critical, queue: mail}
            exp_annotations: {summary: "The handler of mail fails most messages."}

  - name: publishing that mostly fails pages, and bad requests or a few failures do not
    interval: 1m
    input_series:
      - {series: 'supervisor_publish_requests_total{instance="a", target="events", outcome="published"}', values: 0+6x9}
      - {series: 'supervisor_publish_requests_total{instance="a", target="events", outcome="unavailable"}', values: 0+54x9}
      - {series: 'supervisor_publish_requests_total{instance="a", target="quiet", outcome="published"}', values: 0x9}
      - {series: 'supervisor_publish_requests_total{instance="a", target="quiet", outcome="unknown"}', values: 0+1x9}
      - {series: 'supervisor_publish_requests_total{instance="a", target="quiet", outcome="invalid"}', values: 0+54x9}
      - {series: 'supervisor_publish_requests_total{instance="a", target="busy", outcome="published"}', values: 0+600x9}
      - {series: 'supervisor_publish_requests_total{instance="a", target="busy", outcome="unavailable"}', values: 0+54x9}
    alert_rule_test:
      - {alertname: SupervisorPublishFailing, eval_time: 4m}
      - alertname: SupervisorPublishFailing
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, target: events}
            exp_annotations: {summary: "Most messages for the publish target events are not stored."}

  - name: messages that are 13 minutes late page once, by the replica that knows of the oldest
    interval: 1m
    input_series:
      - {series: 'supervisor_queue_age_seconds{instance="a", queue="orders"}', values: 0+60x13 30}
      - {series: 'supervisor_queue_age_seconds{instance="b", queue="orders"}', values: 0+10x14}
      - {series: 'supervisor_queue_backlog_messages{instance="a", queue="orders"}', values: 900x14}
      - {series: 'supervisor_queue_unacked_messages{instance="a", queue="orders"}', values: 64x14}
      - {series: 'supervisor_queue_state{instance="a", queue="orders", state="paused"}', values: 0x14}
      - {series: 'supervisor_queue_state{instance="b", queue="orders", state="paused"}', values: 1x14}
    alert_rule_test:
      - {alertname: SupervisorMessagesLate, eval_time: 10m}
      - alertname: SupervisorMessagesLate
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: critical, queue: orders}
            exp_annotations: {summary: "The oldest message of orders has waited 13m 0s."}
      - {alertname: SupervisorMessagesLate, eval_time: 14m}

  - name: a pause of 20 minutes with 1,800 waiting warns, across a restart
    interval: 1m
    input_series:
      - {series: 'supervisor_queue_paused_since_timestamp_seconds{instance="a", queue="orders"}', values: 0x9 stale}
      - {series: 'supervisor_queue_paused_since_timestamp_seconds{instance="b", queue="orders"}', values: _x12 0x8 stale}
      - {series: 'supervisor_queue_state{instance="b", queue="orders", state="paused"}', values: _x12 1x8 stale}
      - {series: 'supervisor_queue_age_seconds{instance="b", queue="orders"}', values: _x12 720+60x8 stale}
      - {series: 'supervisor_queue_backlog_messages{instance="b", queue="orders"}', values: _x12 1800x9}
      - {series: 'supervisor_queue_unacked_messages{instance="b", queue="orders"}', values: _x12 0x9}
    alert_rule_test:
      - {alertname: SupervisorQueuePaused, eval_time: 15m}
      - alertname: SupervisorQueuePaused
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, queue: orders}
            exp_annotations: {summary: "orders has been paused for 20m 0s."}
      - {alertname: SupervisorQueuePaused, eval_time: 21m}
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS{severity="critical", alertstate="firing", job=""}[1h])', eval_time: 21m, exp_samples: []}

  - name: a paused key warns, and its queue is late only if something else limits it too
    interval: 1m
    input_series:
      - {series: 'supervisor_queue_paused_keys{instance="a", queue="orders"}', values: 1x20 0x2}
      - {series: 'supervisor_queue_age_seconds{instance="a", queue="orders"}', values: 0+60x20}
      - {series: 'supervisor_queue_paused_keys{instance="a", queue="mail"}', values: 1x20 0x2}
      - {series: 'supervisor_queue_age_seconds{instance="a", queue="mail"}', values: 0+60x20}
      - {series: 'supervisor_queue_limited_by{instance="a", queue="mail", limit="handler"}', values: 1x20}
    alert_rule_test:
      - {alertname: SupervisorKeysPaused, eval_time: 14m}
      - alertname: SupervisorKeysPaused
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, queue: orders}
            exp_annotations: {summary: "orders has had paused keys for 15 minutes."}
          - exp_labels: {severity: warning, queue: mail}
            exp_annotations: {summary: "mail has had paused keys for 15 minutes."}
      - {alertname: SupervisorKeysPaused, eval_time: 23m}
      - alertname: SupervisorMessagesLate
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, queue: mail}
            exp_annotations: {summary: "The oldest message of mail has waited 15m 0s."}

  - name: a held key warns although its messages come and go, and a short hold does not
    interval: 1m
    input_series:
      - {series: 'supervisor_queue_held_keys{instance="a", queue="orders"}', values: 1 1 0 1 1 1 0 1 1 1 1 0x4}
      - {series: 'supervisor_queue_held_keys{instance="a", queue="mail"}', values: 1x3 0x11}
    alert_rule_test:
      - {alertname: SupervisorKeysHeld, eval_time: 9m}
      - alertname: SupervisorKeysHeld
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, queue: orders}
            exp_annotations: {summary: "The handler of orders has refused some keys for 10 minutes."}
      - {alertname: SupervisorKeysHeld, eval_time: 14m}

  - name: dead letters from before the first scrape warn once, and not again after a gap
    interval: 1m
    input_series:
      - {series: 'supervisor_queue_dead_messages{instance="a", queue="orders"}', values: 7x19 stale _x4 7x25}
      - {series: 'supervisor_messages_total{instance="a", queue="rejected", outcome="dead"}', values: 3x50}
      - {series: 'supervisor_queue_dead_messages{instance="a", queue="mail"}', values: 0x50}
      - {series: 'supervisor_messages_total{instance="a", queue="mail", outcome="dead"}', values: 0x50}
    alert_rule_test:
      - alertname: SupervisorDeadLettersGrowing
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, queue: orders}
            exp_annotations: {summary: "orders has new dead letters."}
          - exp_labels: {severity: warning, queue: rejected}
            exp_annotations: {summary: "rejected has new dead letters."}
      - {alertname: SupervisorDeadLettersGrowing, eval_time: 16m}
      - {alertname: SupervisorDeadLettersGrowing, eval_time: 37m}

  - name: a changed key that needs a restart warns, unless the restart comes soon
    interval: 1m
    input_series:
      - {series: 'supervisor_config_keys_needing_restart{instance="a"}', values: 1x10}
      - {series: 'supervisor_config_keys_needing_restart{instance="b"}', values: 1x4 0x5}
    alert_rule_test:
      - {alertname: SupervisorRestartNeeded, eval_time: 9m}
      - alertname: SupervisorRestartNeeded
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a has changed keys that take effect only with a restart."}

  - name: a certificate warns in its last 14 days, and a short-lived one in its last fifth
    interval: 1m
    input_series:
      - {series: 'supervisor_client_certificate_start_timestamp_seconds{instance="a", use="handler", file="yearly"}', values: -30000000x9}
      - {series: 'supervisor_client_certificate_expiry_timestamp_seconds{instance="a", use="handler", file="yearly"}', values: 864000x9}
      - {series: 'supervisor_client_certificate_start_timestamp_seconds{instance="b", use="handler", file="yearly"}', values: -30000000x9}
      - {series: 'supervisor_client_certificate_expiry_timestamp_seconds{instance="b", use="handler", file="yearly"}', values: 864000x9}
      - {series: 'supervisor_client_certificate_start_timestamp_seconds{instance="a", use="handler", file="fresh"}', values: -30000000x9}
      - {series: 'supervisor_client_certificate_expiry_timestamp_seconds{instance="a", use="handler", file="fresh"}', values: 1728000x9}
      - {series: 'supervisor_client_certificate_start_timestamp_seconds{instance="a", use="handler", file="daily"}', values: -57600x9}
      - {series: 'supervisor_client_certificate_expiry_timestamp_seconds{instance="a", use="handler", file="daily"}', values: 28800x9}
      - {series: 'supervisor_client_certificate_start_timestamp_seconds{instance="a", use="handler", file="not-renewed"}', values: -79200x9}
      - {series: 'supervisor_client_certificate_expiry_timestamp_seconds{instance="a", use="handler", file="not-renewed"}', values: 7200x9}
    alert_rule_test:
      - alertname: SupervisorCertificateExpiring
        eval_time: 0m
        exp_alerts:
          - exp_labels: {severity: warning, use: handler, file: yearly}
            exp_annotations: {summary: "The handler certificate yearly has 10d 0h 0m 0s left."}
          - exp_labels: {severity: warning, use: handler, file: not-renewed}
            exp_annotations: {summary: "The handler certificate not-renewed has 2h 0m 0s left."}

  - name: a stall alerts across a restart, and one that is repaired does not
    interval: 30s
    input_series:
      - {series: 'supervisor_queue_state{instance="a", queue="orders", state="stalled"}', values: 1 1 1 0 1 1 1 0x10}
      - {series: 'supervisor_queue_state{instance="a", queue="repaired", state="stalled"}', values: 0 1 0x15}
    alert_rule_test:
      - {alertname: SupervisorQueueStalled, eval_time: 90s}
      - alertname: SupervisorQueueStalled
        eval_time: 150s
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, queue: orders, state: stalled}
            exp_annotations: {summary: "orders is stalled on a, and repair has not helped."}
      - {alertname: SupervisorQueueStalled, eval_time: 5m}

  - name: refused alerts once for two replicas, after 2 minutes, until it ends
    interval: 1m
    input_series:
      - {series: 'supervisor_queue_state{instance="a", pod="a", queue="orders", state="refused"}', values: 1x6 0}
      - {series: 'supervisor_queue_state{instance="b", pod="b", queue="orders", state="refused"}', values: 1x6 0}
      - {series: 'supervisor_queue_state{instance="a", pod="a", queue="mail", state="idle"}', values: 1x7}
    alert_rule_test:
      - {alertname: SupervisorQueueRefused, eval_time: 1m}
      - alertname: SupervisorQueueRefused
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, queue: orders, state: refused}
            exp_annotations: {summary: "The broker refuses to set up orders."}
      - {alertname: SupervisorQueueRefused, eval_time: 7m}

  - name: queues of one name alert apart, and a virtual host out of reach is no lost broker
    interval: 1m
    input_series:
      - {series: 'supervisor_queue_state{job="j", instance="a", queue="orders", state="connecting"}', values: 0x6}
      - {series: 'supervisor_queue_state{job="j", instance="a", queue="orders@shop/eu", state="connecting"}', values: 1x6}
      - {series: 'supervisor_broker_connections{job="j", instance="a"}', values: 1x6}
    alert_rule_test:
      - {alertname: SupervisorNoBroker, eval_time: 5m}
      - alertname: SupervisorQueueConnecting
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, job: j, queue: orders@shop/eu, state: connecting}
            exp_annotations: {summary: "orders@shop/eu has no subscription although the broker is reachable."}

  - name: blocked alerts once for two replicas, after 2 minutes, until it ends
    interval: 1m
    input_series:
      - {series: 'supervisor_queue_state{instance="a", pod="a", queue="orders", state="blocked"}', values: 1x6 0}
      - {series: 'supervisor_queue_state{instance="b", pod="b", queue="orders", state="blocked"}', values: 1x6 0}
      - {series: 'supervisor_queue_state{instance="a", pod="a", queue="mail", state="idle"}', values: 1x7}
    alert_rule_test:
      - {alertname: SupervisorQueueBlocked, eval_time: 1m}
      - alertname: SupervisorQueueBlocked
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, queue: orders, state: blocked}
            exp_annotations: {summary: "Messages of orders can be neither posted nor stored."}
      - {alertname: SupervisorQueueBlocked, eval_time: 7m}

  - name: holding alerts once for two replicas, after 5 minutes, until it ends
    interval: 1m
    input_series:
      - {series: 'supervisor_queue_state{instance="a", pod="a", queue="orders", state="holding"}', values: 1x6 0}
      - {series: 'supervisor_queue_state{instance="b", pod="b", queue="orders", state="holding"}', values: 1x6 0}
      - {series: 'supervisor_queue_state{instance="a", pod="a", queue="mail", state="idle"}', values: 1x7}
    alert_rule_test:
      - {alertname: SupervisorQueueHolding, eval_time: 4m}
      - alertname: SupervisorQueueHolding
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, queue: orders, state: holding}
            exp_annotations: {summary: "The handler of orders is absent or asks for room."}
      - {alertname: SupervisorQueueHolding, eval_time: 7m}

  - name: a move alerts if one replica has not made it in 5 minutes
    interval: 1m
    input_series:
      - {series: 'supervisor_queue_state{instance="a", pod="a", queue="orders", state="moving"}', values: 1x6 0}
      - {series: 'supervisor_queue_state{instance="b", pod="b", queue="orders", state="moving"}', values: 1 1 0x5}
      - {series: 'supervisor_queue_state{instance="b", pod="b", queue="mail", state="moving"}', values: 1 1 0x5}
    alert_rule_test:
      - {alertname: SupervisorQueueMoving, eval_time: 4m}
      - alertname: SupervisorQueueMoving
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, queue: orders, state: moving}
            exp_annotations: {summary: "orders is still consumed on the old cluster, although the broker's address leads to another."}
      - {alertname: SupervisorQueueMoving, eval_time: 7m}

  - name: silence alerts beside a replica on standby, and not beside one that gets the messages
    interval: 1m
    input_series:
      - {series: 'supervisor_queue_state{instance="a", pod="a", queue="orders", state="silent"}', values: 1x3 0}
      - {series: 'supervisor_queue_state{instance="b", pod="b", queue="orders", state="standby"}', values: 1x4}
      - {series: 'supervisor_queue_state{instance="b", pod="b", queue="orders", state="idle"}', values: 0x4}
      - {series: 'supervisor_queue_state{instance="a", pod="a", queue="mail", state="silent"}', values: 1x4}
      - {series: 'supervisor_queue_state{instance="b", pod="b", queue="mail", state="idle"}', values: 1x4}
    alert_rule_test:
      - {alertname: SupervisorQueueSilent, eval_time: 30s}
      - alertname: SupervisorQueueSilent
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, queue: orders, state: silent}
            exp_annotations: {summary: "orders has had no message within its expect_every."}
      - {alertname: SupervisorQueueSilent, eval_time: 4m}

  - name: an outage is one alert for the process, and a lone queue that cannot subscribe is another
    interval: 1m
    input_series:
      - {series: 'supervisor_broker_connections{instance="a"}', values: 0x6 1}
      - {series: 'supervisor_queue_state{instance="a", queue="mail", state="connecting"}', values: 1x6 0}
      - {series: 'supervisor_broker_connections{instance="b"}', values: 2x7}
      - {series: 'supervisor_queue_state{instance="b", queue="orders", state="connecting"}', values: 1x7}
    alert_rule_test:
      - {alertname: SupervisorNoBroker, eval_time: 1m}
      - alertname: SupervisorNoBroker
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: "a has no connection to the broker."}
      - {alertname: SupervisorNoBroker, eval_time: 7m}
      - {alertname: SupervisorQueueConnecting, eval_time: 4m}
      - alertname: SupervisorQueueConnecting
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, queue: orders, state: connecting}
            exp_annotations: {summary: "orders has no subscription although the broker is reachable."}

  - name: new dead letters alert, and old ones, a replay and a restart do not
    interval: 1m
    input_series:
      - {series: 'supervisor_messages_total{instance="a", queue="both", outcome="dead"}', values: 0x19 1x20}
      - {series: 'supervisor_queue_dead_messages{instance="a", queue="both"}', values: 0x19 1x20}
      - {series: 'supervisor_messages_total{instance="a", queue="rejected", outcome="dead"}', values: 0x19 3x20}
      - {series: 'supervisor_queue_dead_messages{instance="a", queue="elsewhere"}', values: 2x19 4x20}
      - {series: 'supervisor_messages_total{instance="a", queue="old", outcome="dead"}', values: 9x19 0x20}
      - {series: 'supervisor_messages_total{instance="a", queue="old", outcome="ack"}', values: 0+5x40}
      - {series: 'supervisor_queue_dead_messages{instance="a", queue="old"}', values: 9x19 5x20}
    alert_rule_test:
      - {alertname: SupervisorDeadLettersGrowing, eval_time: 19m}
      - alertname: SupervisorDeadLettersGrowing
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: warning, queue: both}
            exp_annotations: {summary: "both has new dead letters."}
          - exp_labels: {severity: warning, queue: rejected}
            exp_annotations: {summary: "rejected has new dead letters."}
          - exp_labels: {severity: warning, queue: elsewhere}
            exp_annotations: {summary: "elsewhere has new dead letters."}
      - {alertname: SupervisorDeadLettersGrowing, eval_time: 38m}

  - name: a bad config alerts unless it is mended soon
    interval: 1m
    input_series:
      - {series: 'supervisor_config_last_reload_successful{instance="a"}', values: 0x6}
      - {series: 'supervisor_config_last_reload_successful{instance="b"}', values: 0 0 1x4}
    alert_rule_test:
      - {alertname: SupervisorReloadFailed, eval_time: 4m}
      - alertname: SupervisorReloadFailed
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a refuses its config, and would not start with it."}

  - name: a target goes down and then disappears
    interval: 1m
    input_series:
      - {series: 'up{job="amqp-supervisor", instance="a"}', values: 1 0x5 stale}
      - {series: 'up{job="other", instance="b"}', values: 0x15}
    alert_rule_test:
      - {alertname: SupervisorDown, eval_time: 2m}
      - alertname: SupervisorDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: amqp-supervisor, instance: a}
            exp_annotations: {summary: "a does not answer scrapes."}
      - {alertname: SupervisorMissing, eval_time: 11m}
      - alertname: SupervisorMissing
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, job: amqp-supervisor}
            exp_annotations: {summary: "Prometheus knows of no supervisor."}

  - name: a risk of loss alerts once for two replicas, and a risk of delay does not
    interval: 1m
    input_series:
      - {series: 'supervisor_queue_risks{instance="a", pod="a", queue="orders", loses_messages="true"}', values: 2x6 0}
      - {series: 'supervisor_queue_risks{instance="b", pod="b", queue="orders", loses_messages="true"}', values: 2x6 0}
      - {series: 'supervisor_queue_risks{instance="a", pod="a", queue="mail", loses_messages="false"}', values: 1x7}
    alert_rule_test:
      - {alertname: SupervisorMessagesAtRisk, eval_time: 4m}
      - alertname: SupervisorMessagesAtRisk
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, queue: orders}
            exp_annotations: {summary: "A setting on the broker can lose messages of orders."}
      - {alertname: SupervisorMessagesAtRisk, eval_time: 7m}

  - name: a target that one replica cannot publish to alerts with no traffic, and a short break does not
    interval: 1m
    input_series:
      - {series: 'supervisor_publish_state{instance="a", target="events", state="ready"}', values: 0x6 1x3}
      - {series: 'supervisor_publish_state{instance="b", target="events", state="ready"}', values: 1x10}
      - {series: 'supervisor_publish_state{instance="a", target="mail", state="ready"}', values: 1 0 0 1x7}
    alert_rule_test:
      - {alertname: SupervisorPublishTargetNotReady, eval_time: 4m}
      - alertname: SupervisorPublishTargetNotReady
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, target: events}
            exp_annotations: {summary: "The publish target events has not been ready for 5 minutes."}
      - {alertname: SupervisorPublishTargetNotReady, eval_time: 9m}

  - name: delayed messages alert when they are dead, at risk, or late for longer than a burst
    interval: 1m
    input_series:
      - {series: 'supervisor_publish_delayed_dead_messages{instance="a", target="events"}', values: 0 3x9}
      - {series: 'supervisor_publish_delayed_risks{instance="a", target="events", loses_messages="true"}', values: 1x10}
      - {series: 'supervisor_publish_delayed_late_total{instance="a", target="events"}', values: 0+50x10}
      - {series: 'supervisor_publish_delayed_late_total{instance="a", target="burst"}', values: 0 900x9}
    alert_rule_test:
      - {alertname: SupervisorDelayedMessagesDead, eval_time: 0m}
      - alertname: SupervisorDelayedMessagesDead
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, target: events}
            exp_annotations: {summary: "Delayed messages of events could not be routed when they were due."}
      - alertname: SupervisorDelayedMessagesLate
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, target: events}
            exp_annotations: {summary: "Delayed messages of events are being released late."}
      - alertname: SupervisorDelayedMessagesAtRisk
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, target: events}
            exp_annotations: {summary: "A setting on the broker can lose delayed messages of events."}

  - name: a management API that fails for 30 minutes alerts
    interval: 1m
    input_series:
      - {series: 'supervisor_policies_checked{instance="a"}', values: 0x31 1}
    alert_rule_test:
      - {alertname: SupervisorPoliciesUnchecked, eval_time: 29m}
      - alertname: SupervisorPoliciesUnchecked
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a cannot read the management API, so a harmful policy would go unseen."}
      - {alertname: SupervisorPoliciesUnchecked, eval_time: 32m}

  - name: a stream's loss alerts for an hour, also one that a process finds as it starts
    interval: 1m
    input_series:
      - {series: 'supervisor_stream_missed_messages_total{instance="a", queue="audit", cause="retention"}', values: 40x70}
      - {series: 'supervisor_stream_missed_messages_total{instance="a", queue="audit", cause="deleted"}', values: 0x70}
    alert_rule_test:
      - alertname: SupervisorStreamMissed
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, queue: audit, cause: retention}
            exp_annotations: {summary: "audit has missed messages of its stream: retention."}
      - {alertname: SupervisorStreamMissed, eval_time: 65m}
