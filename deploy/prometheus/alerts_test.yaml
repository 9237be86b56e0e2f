# promtool test rules deploy/prometheus/alerts_test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 30s

tests:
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
          - exp_labels: {severity: critical, queue: orders, state: blocked}
            exp_annotations: {summary: "The broker takes no retries, dead letters or replies from orders."}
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

  - name: failing alerts once for two replicas, after 5 minutes, until it ends
    interval: 1m
    input_series:
      - {series: 'supervisor_queue_state{instance="a", pod="a", queue="orders", state="failing"}', values: 1x6 0}
      - {series: 'supervisor_queue_state{instance="b", pod="b", queue="orders", state="failing"}', values: 1x6 0}
      - {series: 'supervisor_queue_state{instance="a", pod="a", queue="mail", state="idle"}', values: 1x7}
    alert_rule_test:
      - {alertname: SupervisorQueueFailing, eval_time: 4m}
      - alertname: SupervisorQueueFailing
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, queue: orders, state: failing}
            exp_annotations: {summary: "The handler of orders accepts nothing, and messages are using up their attempts."}
      - {alertname: SupervisorQueueFailing, eval_time: 7m}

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
