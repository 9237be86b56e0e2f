package metrics

import "amqp-supervisor/internal/observe/health"

var (
	streamPosition = describe("stream_position", "The lowest offset that the group has not done; only on the replica that reads.", "queue")
	streamLength   = describe("stream_length_messages", "The offsets that the stream still has; only on the replica that reads.", "queue")
	streamMissed   = describe("stream_missed_messages_total",
		"Messages that the group will never get, by cause: retention, unreadable or deleted.", "queue", "cause")
	streamHoles    = describe("stream_holes_total", "Offsets with no message that are taken to be harmless.", "queue")
	streamMadeAnew = describe("stream_made_anew_total", "Times that the stream was found to be another, and read from its start.", "queue")
)

func (s scrape) stream(q *health.QueueReport) {
	report := q.Stream
	if report == nil {
		return
	}
	if report.Position != nil {
		s.gauge(streamPosition, float64(*report.Position), q.Name)
	}
	if report.FirstOffset != nil && report.LastOffset != nil {
		s.gauge(streamLength, float64(*report.LastOffset-*report.FirstOffset+1), q.Name)
	}
	s.counter(streamMissed, uint64(report.Missed.Retention), q.Name, "retention")
	s.counter(streamMissed, uint64(report.Missed.Unreadable), q.Name, "unreadable")
	s.counter(streamMissed, uint64(report.Missed.Deleted), q.Name, "deleted")
	s.counter(streamHoles, uint64(report.Holes), q.Name)
	s.counter(streamMadeAnew, uint64(report.MadeAnew), q.Name)
}
