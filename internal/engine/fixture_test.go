package engine_test

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/engine"
	"amqp-supervisor/internal/message"
	"amqp-supervisor/test/fake"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// source has no broker behind it. It keeps no retries, so they wait in place.
type source struct {
	closed      atomic.Bool
	acks        atomic.Int64
	deadLetters atomic.Int64
	unconfirmed atomic.Bool // Settle fails, once the subscription is released
}

func (s *source) Ack(uint64)                      { s.acks.Add(1) }
func (*source) Risk(*message.Message) engine.Risk { return engine.Safe }

func (s *source) State() engine.SourceState {
	if s.closed.Load() {
		return engine.Closed
	}
	return engine.Open
}

func (s *source) Settle(_ context.Context, m engine.Unacked, disposition engine.Disposition) (engine.Receipt, error) {
	if s.unconfirmed.Load() {
		<-m.Released.Done()
		return engine.Receipt{}, m.Released.Err()
	}
	switch disposition.(type) {
	case engine.DeadLetter:
		s.deadLetters.Add(1)
		return engine.Receipt{DeadLettered: true}, nil
	case engine.Reply:
		return engine.Receipt{}, nil
	default:
		return engine.Receipt{}, engine.ErrRetryInPlace
	}
}

// fixture tests an engine's decisions on synctest's clock. What they mean on RabbitMQ is tested in rabbit/queue.
type fixture struct {
	*engine.Engine
	t           *testing.T
	queue       *config.Queue
	handler     *fake.Handler
	logMessages string // set before the first delivery

	source *source
	sub    *engine.Subscription
	tag    uint64

	mu     sync.Mutex
	logged []logLine
}

func withFixture(t *testing.T, keys string, script fake.Script, test func(*fixture)) {
	t.Helper()
	q := fake.Queue(t, keys)
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{t: t, queue: q, handler: fake.NewHandler(script), logMessages: config.LogAll}
		f.restart(func(*engine.Parts) {})
		defer time.Sleep(time.Minute) // for the idle workers to end
		defer f.unsubscribe()
		test(f)
	})
}

// restart puts a new engine in the fixture.
func (f *fixture) restart(change func(*engine.Parts)) {
	parts := f.handler.Parts(slog.New(slog.NewJSONHandler(f, nil)))
	parts.LogMessages = func() string { return f.logMessages }
	change(&parts)
	f.Engine = engine.New(f.queue, parts)
	f.subscribe()
}

func (f *fixture) subscribe() {
	f.source = new(source)
	f.sub = f.Attach(f.source, f.Demand())
}

func (f *fixture) unsubscribe() {
	f.sub.Release()
	f.sub.Drain()
}

var (
	fresh       = message.Message{}
	redelivered = message.Message{Redelivered: true}
)

func (f *fixture) deliver(m message.Message, bodies ...string) {
	for _, body := range bodies {
		f.tag++
		m.Body = []byte(body)
		f.sub.Receive(&engine.Delivery{Message: m, Tag: f.tag, Requeued: m.Redelivered})
	}
	synctest.Wait()
}

// after lets time pass, and returns the requests so far.
func (f *fixture) after(d time.Duration) []fake.Attempt {
	time.Sleep(d)
	synctest.Wait()
	return f.handler.Attempts()
}
