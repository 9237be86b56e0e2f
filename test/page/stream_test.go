package page

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/observe/health"
)

func TestAStreamsRowShowsItsGroupItsReaderAndWhatWasMissed(t *testing.T) {
	const config = `queues: [{name: audit, type: stream, stream: {group: billing}, paused: true}]`
	s := newScene(t)
	reader := s.start(config)
	reader.AwaitQueue("audit", "to have a position", func(q *health.QueueReport) bool { return q.Stream != nil && q.Stream.Position != nil })
	s.Send("audit", "a", "b")
	reader.AwaitQueue("audit", "to lag", func(q *health.QueueReport) bool { return q.Backlog != nil && *q.Backlog == 2 })
	s.Do(func(ch *amqp.Channel) error {
		_, err := ch.QueueDelete("audit", false, false, false)
		return err
	})

	b := open(t, reader.URL+"/")
	b.awaitText(".queue .facts", "group billing · read by this replica · 2 messages missed")
	b.awaitTexts("#headline", "1 of 1 queue has missed messages")
	open(t, s.start(config).URL+"/").awaitText(".queue .facts", "group billing · not read by this replica")
}
