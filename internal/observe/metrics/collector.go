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
	messages        = describe("messages_total", "Messages by outcome: ack, retry, hold, later, dead or filtered.", "queue", "outcome")
	responses       = describe("handler_responses_total", "Requests by HTTP status, or else timeout, broken or not_sent.", "queue", "status")
	inFlight        = describe("requests_in_flight", "Requests that the handler has yet to answer.", "queue")
	window          = describe("concurrency_window", "Requests that may be in flight; below 1, the share of the time that one may.", "queue")
	ceiling         = describe("concurrency_ceiling", "The most that the window may be.", "queue")
	windowChange    = describe("concurrency_window_changed_timestamp_seconds", "When the window last changed, labelled with why.", "queue", "cause")
	addressUp       = describe("handler_address_up", "0 while one of the handler's several addresses is left out, else 1.", "queue", "address")
	addressInFlight = describe("handler_address_requests_in_flight",
		"Requests that one of the handler's several addresses has yet to answer.", "queue", "address")
	unacked        = describe("queue_unacked_messages", "Messages that this process holds.", "queue")
	backlog        = describe("queue_backlog_messages", "Messages ready on the broker, with those set aside; absent while unknown.", "queue")
	setAside       = describe("queue_set_aside_messages", "The part of the backlog that fair_by has moved to lanes.", "queue")
	heldKeys       = describe("queue_held_keys", "Keys of fair_by that this process holds, and only probes.", "queue")
	pausedKeys     = describe("queue_paused_keys", "Keys of fair_by that are paused.", "queue")
	pausedSince    = describe("queue_paused_since_timestamp_seconds", "When the queue was paused; absent unless it is.", "queue")
	waiting        = describe("queue_waiting_messages", "Messages in the wait queues.", "queue")
	waitingByDelay = describe("queue_waiting_by_delay_messages", "Messages in the wait queues of one delay.", "queue", "delay")
	dead           = describe("queue_dead_messages", "Messages in the dead queue.", "queue")
	state          = describe("queue_state", "1 for the queue's state, else 0.", "queue", "state")
	lastSuccess    = describe("last_success_timestamp_seconds", "When the handler last accepted a message; 0 if it has not yet.", "queue")
	repliesDropped = describe("replies_dropped_total", "Replies that the requester's queue would not take.", "queue")
	risks          = describe("queue_risks",
		"Settings on the broker that can lose the queue's messages, or else delay them.", "queue", "loses_messages")
	policiesChecked = describe("policies_checked",
		"1 if the management API answered the last reading, else 0; absent where none is configured.")
	limitsReached = describe("broker_limits_reached", "Limits on connections and channels that the process has met.")
	subscriptions = describe("subscriptions_total", "Consumers started, for any reason.", "queue")
	repairs       = describe("repairs_total", "Repairs of a stall by step: channel or connection.", "queue", "step")
)

type collector func() health.Report

// Describe sends nothing, which makes this an unchecked collector: its series come and go with the queues.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	report := c()
	s := scrape(out)
	for _, candidate := range []health.Status{health.OK, health.Degraded, health.Failed} {
		s.gauge(status, oneIf(candidate == report.Status), string(candidate))
	}
	s.broker(&report.Broker)
	for i := range report.Publish {
		s.target(&report.Publish[i])
	}
	for i := range report.Queues {
		q := &report.Queues[i]
		s.queueState(q)
		s.fairness(q)
		s.stream(q)
		s.backlogFigures(q)
		s.queueTotals(q)
		s.handler(q)
	}
}

// scrape takes the samples of one scrape.
type scrape chan<- prometheus.Metric

func (s scrape) gauge(desc *prometheus.Desc, value float64, labels ...string) {
	s <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
}

func (s scrape) gaugeIfKnown(desc *prometheus.Desc, count *int, labels ...string) {
	if count != nil {
		s.gauge(desc, float64(*count), labels...)
	}
}

func (s scrape) counter(desc *prometheus.Desc, value uint64, labels ...string) {
	s <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(value), labels...)
}

func (s scrape) broker(b *health.BrokerReport) {
	s.gauge(connections, float64(b.Connections))
	s.counter(reconnects, uint64(b.Reconnects))
	s.gauge(limitsReached, float64(len(b.Limits)))
	if b.Policies.Configured {
		s.gauge(policiesChecked, oneIf(b.Policies.Error == "" && !b.Policies.CheckedAt.IsZero()))
	}
}

func (s scrape) queueState(q *health.QueueReport) {
	for _, candidate := range health.States {
		s.gauge(state, oneIf(candidate == q.State), q.Name, string(candidate))
	}
	if q.Pause != nil {
		s.gauge(pausedSince, unixSeconds(q.Pause.At), q.Name)
	}
	s.gauge(unacked, float64(q.Unacked), q.Name)
	s.gaugeIfKnown(backlog, q.Backlog, q.Name)
	s.gaugeIfKnown(waiting, q.Waiting, q.Name)
	for _, part := range q.WaitingByDelay {
		s.gauge(waitingByDelay, float64(part.Messages), q.Name, part.Delay)
	}
	s.gaugeIfKnown(dead, q.Dead, q.Name)
	s.riskCounts(risks, q.Risks, q.Name)
}

func (s scrape) riskCounts(desc *prometheus.Desc, found []health.Risk, name string) {
	var losing float64
	for _, risk := range found {
		losing += oneIf(risk.Loses)
	}
	s.gauge(desc, losing, name, "true")
	s.gauge(desc, float64(len(found))-losing, name, "false")
}

func (s scrape) fairness(q *health.QueueReport) {
	if q.FairBy == "" && q.SetAside == 0 { // lanes still drain after fair_by is removed
		return
	}
	s.gauge(heldKeys, float64(q.HeldKeys), q.Name)
	s.gauge(pausedKeys, float64(q.PausedKeys), q.Name)
	if q.Backlog != nil {
		s.gauge(setAside, float64(q.SetAside), q.Name)
	}
}

func (s scrape) queueTotals(q *health.QueueReport) {
	s.counter(messages, q.Totals.Ack, q.Name, "ack")
	s.counter(messages, q.Totals.Retry, q.Name, "retry")
	s.counter(messages, q.Totals.Hold, q.Name, "hold")
	s.counter(messages, q.Totals.Dead, q.Name, "dead")
	s.counter(messages, q.Totals.Later, q.Name, "later")
	s.counter(messages, q.Totals.Filtered, q.Name, "filtered")
	s.counter(repliesDropped, q.Totals.RepliesDropped, q.Name)
	s.counter(subscriptions, q.Totals.Subscriptions, q.Name)
	s.counter(repairs, q.Totals.ChannelRepairs, q.Name, "channel")
	s.counter(repairs, q.Totals.ConnectionRepairs, q.Name, "connection")
}

func (s scrape) handler(q *health.QueueReport) {
	for label, total := range q.Responses {
		s.counter(responses, total, q.Name, label)
	}
	s.gauge(inFlight, float64(q.InFlight), q.Name)
	s.gauge(window, q.Window.Size, q.Name)
	s.gauge(ceiling, float64(q.Window.Ceiling), q.Name)
	s.gauge(windowChange, unixSeconds(q.Window.ChangedAt), q.Name, q.Window.Cause)
	for _, a := range q.Addresses {
		s.gauge(addressUp, oneIf(!a.LeftOut), q.Name, a.Address)
		s.gauge(addressInFlight, float64(a.InFlight), q.Name, a.Address)
	}

	var succeededAt float64
	if q.LastSuccess != nil {
		succeededAt = unixSeconds(*q.LastSuccess)
	}
	s.gauge(lastSuccess, succeededAt, q.Name)
}

func unixSeconds(t time.Time) float64 { return float64(t.UnixMilli()) / 1000 }
