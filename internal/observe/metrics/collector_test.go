package metrics

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/observe/health"
)

func TestAScrapeShowsTheReport(t *testing.T) {
	ready, succeeded := 7, time.UnixMilli(1500)
	report := health.Report{
		Status: health.Degraded,
		Broker: health.BrokerReport{Connections: 2, Reconnects: 3},
		Queues: []health.QueueReport{{
			QueueHealth: health.QueueHealth{Name: "q", State: health.Holding, Backlog: &ready, InFlight: 4, LastSuccess: &succeeded},
			Unacked:     5,
			Totals:      health.Totals{Ack: 10, Retry: 11, Hold: 12, Dead: 13, Later: 14, ChannelRepairs: 15},
			Risks:       []health.Risk{{Loses: true}, {}, {}},
			Window:      health.Window{Size: 0.5, Ceiling: 8, Cause: "refusals", ChangedAt: time.Unix(9, 0)},
			Addresses:   []delivery.Address{{Address: "a", LeftOut: true}},
			Responses:   map[string]uint64{"503": 6},
		}, {
			QueueHealth: health.QueueHealth{Name: "fair", Backlog: &ready}, FairBy: "routing_key", SetAside: 6, HeldKeys: 2,
		}, {
			QueueHealth: health.QueueHealth{Name: "uncounted"}, FairBy: "routing_key",
		}, {
			QueueHealth: health.QueueHealth{Name: "draining", Backlog: &ready}, SetAside: 3,
			WaitingByDelay: []health.WaitingFor{{Delay: "5m", Messages: 4}},
		}},
	}
	response := httptest.NewRecorder()
	New("", "").Handler(func() health.Report { return report }).ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	scraped := response.Body.String()

	for _, sample := range []string{
		`health_status{status="degraded"} 1`, `health_status{status="ok"} 0`, `broker_connections 2`, `broker_reconnects_total 3`,
		`queue_state{queue="q",state="holding"} 1`, `queue_state{queue="q",state="idle"} 0`,
		`queue_backlog_messages{queue="q"} 7`, `requests_in_flight{queue="q"} 4`, `queue_unacked_messages{queue="q"} 5`,
		`messages_total{outcome="ack",queue="q"} 10`, `messages_total{outcome="retry",queue="q"} 11`,
		`messages_total{outcome="hold",queue="q"} 12`, `messages_total{outcome="dead",queue="q"} 13`,
		`messages_total{outcome="later",queue="q"} 14`, `repairs_total{queue="q",step="channel"} 15`,
		`queue_risks{loses_messages="true",queue="q"} 1`, `queue_risks{loses_messages="false",queue="q"} 2`,
		`concurrency_window{queue="q"} 0.5`, `concurrency_ceiling{queue="q"} 8`,
		`concurrency_window_changed_timestamp_seconds{cause="refusals",queue="q"} 9`,
		`handler_address_up{address="a",queue="q"} 0`, `handler_responses_total{queue="q",status="503"} 6`,
		`last_success_timestamp_seconds{queue="q"} 1.5`, `queue_waiting_by_delay_messages{delay="5m",queue="draining"} 4`,
		`queue_set_aside_messages{queue="fair"} 6`, `queue_held_keys{queue="fair"} 2`, `queue_set_aside_messages{queue="draining"} 3`,
	} {
		if !strings.Contains(scraped, "\nsupervisor_"+sample+"\n") {
			t.Errorf("no %s", sample)
		}
	}
	for _, unknown := range []string{
		"queue_waiting_messages", "queue_dead_messages", "policies_checked",
		`queue_set_aside_messages{queue="q"}`, `queue_held_keys{queue="q"}`, `queue_set_aside_messages{queue="uncounted"}`,
	} {
		if strings.Contains(scraped, unknown) {
			t.Errorf("%s is there, although the report does not know it", unknown)
		}
	}
}
