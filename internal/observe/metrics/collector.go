package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"amqp-supervisor/internal/observe/health"
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("supervisor_"+name, help, labels, nil)
}

var (
	status          = describe("health_status", "1 for the status that /healthz reports, else 0.", "status")
	connections     = describe("broker_connections", "Open consuming connections.")
	reconnects      = describe("broker_reconnects_total", "Connections opened in place of a lost one.")
	messages        = describe("messages_total", "Messages by outcome: ack, retry, hold, later or dead.", "queue", "outcome")
	responses       = describe("handler_responses_total", "Requests by HTTP status, or else timeout, broken or not_sent.", "queue", "status")
	inFlight        = describe("requests_in_flight", "Requests that the handler has yet to answer.", "queue")
	window          = describe("concurrency_window", "Requests that may be in flight; below 1, the share of the time that one may.", "queue")
	ceiling         = describe("concurrency_ceiling", "The most that the window may be.", "queue")
	windowChange    = describe("concurrency_window_changed_timestamp_seconds", "When the window last changed, labelled with why.", "queue", "cause")
	addressUp       = describe("handler_address_up", "0 while one of the handler's several addresses is left out, else 1.", "queue", "address")
	addressInFlight = describe("handler_address_requests_in_flight", "Requests that one of the handler's several addresses has yet to answer.", "queue", "address")
	unacked         = describe("queue_unacked_messages", "Messages that this process holds.", "queue")
	backlog         = describe("queue_backlog_messages", "Messages ready on the broker; absent while unknown.", "queue")
	waiting         = describe("queue_waiting_messages", "Messages in the wait queues.", "queue")
	dead            = describe("queue_dead_messages", "Messages in the dead queue.", "queue")
	state           = describe("queue_state", "1 for the queue's state, else 0.", "queue", "state")
	lastSuccess     = describe("last_success_timestamp_seconds", "When the handler last accepted a message; 0 if it has not yet.", "queue")
	repliesDropped  = describe("replies_dropped_total", "Replies that the requester's queue would not take.", "queue")
	risks           = describe("queue_risks", "Settings on the broker that can lose the queue's messages, or else delay them.", "queue", "loses_messages")
	policiesChecked = describe("policies_checked", "1 if the management API answered the last reading, else 0; absent where none is configured.")
	limitsReached   = describe("broker_limits_reached", "Limits on connections and channels that the process has met.")
	subscriptions   = describe("subscriptions_total", "Consumers started, for any reason.", "queue")
	repairs         = describe("repairs_total", "Repairs of a stall by step: channel or connection.", "queue", "step")
)

type collector func() health.Report

// Describe sends nothing, which leaves the checks to each scrape.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	counter := func(desc *prometheus.Desc, value uint64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(value), labels...)
	}
	report := c()
	for _, s := range []health.Status{health.OK, health.Degraded, health.Failed} {
		gauge(status, flag(s == report.Status), string(s))
	}
	gauge(connections, float64(report.Broker.Connections))
	counter(reconnects, uint64(report.Broker.Reconnects))
	gauge(limitsReached, float64(len(report.Broker.Limits)))
	if check := report.Broker.Policies; check.Configured {
		gauge(policiesChecked, flag(check.Error == "" && !check.CheckedAt.IsZero()))
	}
	for i := range report.Queues {
		q := &report.Queues[i]
		var losing float64
		for _, risk := range q.Risks {
			losing += flag(risk.Loses)
		}
		gauge(risks, losing, q.Name, "true")
		gauge(risks, float64(len(q.Risks))-losing, q.Name, "false")
		for outcome, total := range map[string]uint64{"ack": q.Totals.Ack, "retry": q.Totals.Retry, "hold": q.Totals.Hold, "dead": q.Totals.Dead, "later": q.Totals.Later} {
			counter(messages, total, q.Name, outcome)
		}
		for status, total := range q.Responses {
			counter(responses, total, q.Name, status)
		}
		counter(repliesDropped, q.Totals.RepliesDropped, q.Name)
		counter(subscriptions, q.Totals.Subscriptions, q.Name)
		counter(repairs, q.Totals.ChannelRepairs, q.Name, "channel")
		counter(repairs, q.Totals.ConnectionRepairs, q.Name, "connection")
		for desc, count := range map[*prometheus.Desc]*int{inFlight: &q.InFlight, unacked: &q.Unacked, backlog: q.Backlog, waiting: q.Waiting, dead: q.Dead} {
			if count != nil {
				gauge(desc, float64(*count), q.Name)
			}
		}
		gauge(window, q.Window.Size, q.Name)
		gauge(ceiling, float64(q.Window.Ceiling), q.Name)
		gauge(windowChange, unixSeconds(q.Window.ChangedAt), q.Name, q.Window.Cause)
		for _, a := range q.Addresses {
			gauge(addressUp, flag(!a.LeftOut), q.Name, a.Address)
			gauge(addressInFlight, float64(a.InFlight), q.Name, a.Address)
		}
		for _, s := range health.States {
			gauge(state, flag(s == q.State), q.Name, string(s))
		}
		var seconds float64
		if q.LastSuccess != nil {
			seconds = unixSeconds(*q.LastSuccess)
		}
		gauge(lastSuccess, seconds, q.Name)
	}
}

func unixSeconds(t time.Time) float64 { return float64(t.UnixMilli()) / 1000 }
