// Package deadletter looks at a queue's dead letters and replays them.
package deadletter

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"
	"unicode/utf8"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/message"
	"amqp-supervisor/internal/pool"
)

// Why dead letters cannot be had just now, or at all.
var (
	ErrNoDeadQueue = errors.New("this queue has dead_letter: reject, so its dead letters are with its own dead-letter exchange")
	ErrBusy        = errors.New("a replay of this queue's dead letters is running")
)

const (
	// PreviewSize is how much of a body a listing shows.
	PreviewSize = 64 << 10
	// Within this time a look at the dead letters ends, unless it is a replay.
	busyAfter = 5 * time.Second
)

// Letter is a dead letter as it is shown.
type Letter struct {
	Exchange   string          `json:"exchange"`
	RoutingKey string          `json:"routing_key"`
	Attempts   int             `json:"attempts"`
	Status     int             `json:"status"`
	Error      string          `json:"error"`
	FailedAt   time.Time       `json:"failed_at,omitzero"`
	MessageID  string          `json:"message_id,omitempty"`
	Properties json.RawMessage `json:"properties"`
	Headers    json.RawMessage `json:"headers"`
	Size       int             `json:"size"`
	Truncated  bool            `json:"truncated"`
	Body       *string         `json:"body,omitempty"`
	BodyBase64 []byte          `json:"body_base64,omitempty"` // for a body that is not UTF-8
}

// Listing is the head of a dead queue.
type Listing struct {
	Total    int      `json:"total"`
	Messages []Letter `json:"messages"`
}

// Service serves the dead queues, one job at a time for each: a second would not see the
// messages that the first is holding.
type Service struct {
	pool  *pool.Pool
	mu    sync.Mutex
	turns map[string]chan struct{}
}

// NewService returns a service that uses p's broker.
func NewService(p *pool.Pool) *Service { return &Service{pool: p, turns: map[string]chan struct{}{}} }

// job has the dead queue to itself.
type job struct {
	conn    *pool.Conn
	channel *pool.Channel
	total   int
}

// withJob returns errors in words for an operator.
func (s *Service) withJob(ctx context.Context, q *config.Queue, do func(job) error) error {
	if !q.HasDeadQueue() {
		return ErrNoDeadQueue
	}
	s.mu.Lock()
	turn := s.turns[q.Name]
	if turn == nil {
		turn = make(chan struct{}, 1)
		s.turns[q.Name] = turn
	}
	s.mu.Unlock()
	select {
	case turn <- struct{}{}:
		defer func() { <-turn }()
	case <-time.After(busyAfter):
		return ErrBusy
	}

	conn, release, err := s.pool.DialOrBorrow(ctx, "dead letters of "+q.Name)
	if err != nil {
		return fmt.Errorf("cannot connect to the broker: %w", err)
	}
	defer release()
	if err := runJob(conn, q.DeadQueue(), do); err != nil {
		return errors.New(pool.Describe(err))
	}
	return nil
}

func runJob(conn *pool.Conn, deadQueue string, do func(job) error) error {
	channel, err := conn.Channel()
	if err != nil {
		return err
	}
	defer channel.Close()
	counts, err := channel.Inspect(deadQueue)
	if err != nil {
		return err
	}
	return do(job{conn, channel, counts.Ready})
}

// List shows the first dead letters. It acks none, so all go back.
func (s *Service) List(ctx context.Context, q *config.Queue, limit int) (Listing, error) {
	listing := Listing{Messages: []Letter{}}
	err := s.withJob(ctx, q, func(j job) error {
		listing.Total = j.total
		for range min(limit, j.total) {
			delivery, found, err := j.channel.Get(q.DeadQueue())
			if err != nil || !found || ctx.Err() != nil {
				return errors.Join(err, ctx.Err())
			}
			listing.Messages = append(listing.Messages, show(message.FromDeadLetter(q.Name, &delivery)))
		}
		j.channel.Close()
		return awaitReturn(j, q.DeadQueue())
	})
	return listing, err
}

// awaitReturn lets the next job see every message: a quorum queue takes them back only
// after the close has been answered.
func awaitReturn(j job, queue string) error {
	return j.conn.WithSpare(func(ch *pool.Spare) error {
		for range 50 {
			if counts, err := ch.Inspect(queue); err != nil || counts.Ready >= j.total {
				return err
			}
			time.Sleep(10 * time.Millisecond)
		}
		return nil
	})
}

func show(m message.Message, failure message.Failure) Letter {
	letter := Letter{
		Exchange: m.Exchange, RoutingKey: m.RoutingKey, Attempts: m.Attempts, MessageID: m.MessageID,
		Status: failure.Status, Error: failure.Error, FailedAt: failure.At.UTC(),
		Properties: m.AppendProperties(nil), Headers: m.Headers.AppendJSON(nil),
		Size: len(m.Body), Truncated: len(m.Body) > PreviewSize,
	}
	if year := letter.FailedAt.Year(); year < 1 || year > 9999 {
		letter.FailedAt = time.Time{} // not ours, and JSON cannot say it
	}
	preview := string(m.Body[:min(len(m.Body), PreviewSize)])
	if utf8.Valid(m.Body) {
		letter.Body = &preview
	} else {
		letter.BodyBase64 = []byte(preview)
	}
	return letter
}
