package stream

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/queue"
	"amqp-supervisor/internal/rabbit/topology"
)

const (
	// The leader holds a few records at most, and acks a hello at once.
	recordPrefetch = 256
	// A record that is not confirmed by then is written again.
	confirmPatience = 2 * time.Second
)

var errPositionQueueLost = errors.New("the broker has ended the consumer of the group's position queue")

// positionQueue is one consumer of a group's position queue. It gets records only while it is the active one.
type positionQueue struct {
	name    string
	channel queue.Channel
	records chan received // closed when the consumer has ended
	// lead ends with the consumer, also while the reader is busy with a call to the broker.
	lead    context.Context
	endLead context.CancelFunc
	// hadConsumer says that another replica was there first.
	hadConsumer bool
}

type received struct {
	record
	tag uint64
}

func joinPositionQueue(conn queue.Conn, planned *topology.Queue, tag string, log *slog.Logger) (*positionQueue, error) {
	if err := conn.WithSpare(func(ch topology.Declarer) error { return planned.Apply(ch) }); err != nil {
		return nil, err
	}
	channel, err := conn.Channel()
	if err != nil {
		return nil, err
	}
	q := &positionQueue{name: planned.Name, channel: channel, records: make(chan received, recordPrefetch)}
	q.lead, q.endLead = context.WithCancel(context.Background())
	counts, err := channel.Inspect(q.name)
	if err != nil {
		q.close()
		return nil, err
	}
	q.hadConsumer = counts.Consumers > 0
	consumer, err := channel.Consume(q.name, tag, recordPrefetch)
	if err != nil {
		q.close()
		return nil, fmt.Errorf("consuming %q: %w", q.name, err)
	}
	go q.forward(consumer, log)
	return q, nil
}

func (q *positionQueue) forward(consumer queue.Consumer, log *slog.Logger) {
	defer q.endLead()
	defer close(q.records)
	for delivery := range consumer.Deliveries {
		r, err := parseRecord(delivery.Body)
		if err != nil {
			log.Warn("removing a message from the position queue", "position_queue", q.name, "error", err.Error())
			q.ack(delivery.DeliveryTag)
			continue
		}
		select {
		case q.records <- received{r, delivery.DeliveryTag}:
		case <-q.lead.Done():
			return
		}
	}
}

// ack fails only with the channel, and then records is closed.
func (q *positionQueue) ack(tag uint64) { _ = q.channel.Ack(tag, false) }

// isUnattended reports whether the broker has no consumer that takes the records.
func (q *positionQueue) isUnattended() (bool, error) {
	counts, err := q.channel.Inspect(q.name)
	return counts.Consumers == 0 || counts.Ready > recordPrefetch, err
}

// close passes the lead on, with the records that have not been acked.
func (q *positionQueue) close() {
	q.endLead()
	q.channel.Close()
}

// write returns nil once the broker has confirmed a record. It does not end with the queue, whose last save comes after that.
func (r *reader) write(rec record) error {
	name := r.loop.Settings().PositionQueue()
	body, err := json.Marshal(rec)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), confirmPatience)
	defer cancel()
	message := amqp.Publishing{Body: body, ContentType: "application/json", DeliveryMode: amqp.Persistent}
	err = r.publisher.Publish(ctx, pool.Publication{Key: name, Message: message})
	if err == nil {
		return nil
	}
	if alarm := r.publisher.Alarm(); alarm != "" {
		err = fmt.Errorf("%w (%s)", pool.ErrAlarm, alarm)
	}
	return fmt.Errorf("cannot write to %q: %w", name, err)
}
