package metrics

import "amqp-supervisor/internal/observe/health"

var (
	limitedBy    = describe("queue_limited_by", "1, labelled with what keeps a backlog from going faster.", "queue", "limit")
	emptyIn      = describe("queue_empty_in_seconds", "When the backlog will be gone; absent unless it falls.", "queue")
	age          = describe("queue_age_seconds", "How long the oldest message has waited; absent while unknown, or while none waits.", "queue")
	ageEstimated = describe("queue_age_estimated", "1 if the age comes from counts, and 0 if from a timestamp.", "queue")
)

func (s scrape) backlogFigures(q *health.QueueReport) {
	if q.LimitedBy != nil {
		s.gauge(limitedBy, 1, q.Name, string(*q.LimitedBy))
	}
	s.gaugeIfKnown(emptyIn, q.EmptyInSeconds, q.Name)
	s.gaugeIfKnown(age, q.AgeSeconds, q.Name)
	if q.AgeSeconds != nil {
		s.gauge(ageEstimated, oneIf(q.AgeEstimated), q.Name)
	}
}
