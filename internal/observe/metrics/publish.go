package metrics

import "amqp-supervisor/internal/observe/health"

var (
	targetState     = describe("publish_state", "1 for the publish target's state, else 0.", "target", "state")
	publishInFlight = describe("publish_requests_in_flight", "Publish requests that have no answer yet.", "target")
	publishRequests = describe("publish_requests_total",
		"Publish requests by outcome: published, invalid, unauthorized, unroutable, unavailable or unknown.", "target", "outcome")
)

func (s scrape) target(t *health.TargetReport) {
	for _, candidate := range health.TargetStates {
		s.gauge(targetState, oneIf(candidate == t.State), t.Name, string(candidate))
	}
	s.gauge(publishInFlight, float64(t.InFlight), t.Name)
	s.counter(publishRequests, t.Counts.Published, t.Name, "published")
	s.counter(publishRequests, t.Counts.Invalid, t.Name, "invalid")
	s.counter(publishRequests, t.Counts.Unauthorized, t.Name, "unauthorized")
	s.counter(publishRequests, t.Counts.Unroutable, t.Name, "unroutable")
	s.counter(publishRequests, t.Counts.Unavailable, t.Name, "unavailable")
	s.counter(publishRequests, t.Counts.Unknown, t.Name, "unknown")
	s.delayed(t.Name, &t.Delayed)
}
