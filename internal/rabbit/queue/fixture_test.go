package queue

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/goleak"

	"amqp-supervisor/internal/engine"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/settle"
	"amqp-supervisor/test/acks"
	"amqp-supervisor/test/fake"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// fixture puts recorders on both sides of a subscriber and its engine, to test their decisions on
// synctest's clock. What the broker makes of them is tested against a real one.
type fixture struct {
	*subscriber
	t       *testing.T
	handler *fake.Handler

	channel    *acks.Recorder
	sub        *subscription
	deliveries chan amqp.Delivery
	tag        uint64

	records    sync.Mutex
	copies     []pool.Publication
	publishErr error
}

func withFixture(t *testing.T, keys string, script fake.Script, test func(*fixture)) {
	t.Helper()
	q := fake.Queue(t, keys)
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{t: t, handler: fake.NewHandler(script)}
		log := slog.New(slog.DiscardHandler)
		f.subscriber = newSubscriber(engine.New(q, f.handler.Parts(log)), settle.New(f, f, log), log)
		f.subscribe()
		defer time.Sleep(time.Minute) // for the idle workers to end
		defer f.unsubscribe()
		test(f)
	})
}

func (f *fixture) prefetch() int { return f.updatePrefetch().wanted }

func (f *fixture) subscribe() {
	deliveries := make(chan amqp.Delivery)
	f.channel = acks.NewRecorder(f.t)
	f.deliveries = deliveries
	f.tag = 0
	f.sub = f.attach(f.channel, func(yield func(*amqp.Delivery) bool) {
		for delivery := range deliveries {
			if !yield(&delivery) {
				return
			}
		}
	}, f.prefetch(), nil)
}

func (f *fixture) unsubscribe() {
	f.sub.release()
	f.sub.drain()
	close(f.deliveries)
}

var (
	fresh       = amqp.Delivery{}
	redelivered = amqp.Delivery{Redelivered: true}
)

func (f *fixture) deliver(d amqp.Delivery, bodies ...string) {
	for _, body := range bodies {
		f.tag++
		d.DeliveryTag, d.Body = f.tag, []byte(body)
		f.deliveries <- d
	}
	synctest.Wait()
}

func (f *fixture) Publish(_ context.Context, pub pool.Publication) error {
	f.records.Lock()
	defer f.records.Unlock()
	if f.publishErr == nil {
		f.copies = append(f.copies, pub)
	}
	return f.publishErr
}

func (f *fixture) failPublishing(err error) {
	f.records.Lock()
	defer f.records.Unlock()
	f.publishErr = err
}

// after lets time pass, and returns what has been sent and published so far.
func (f *fixture) after(d time.Duration) ([]fake.Attempt, []pool.Publication) {
	time.Sleep(d)
	synctest.Wait()
	f.records.Lock()
	defer f.records.Unlock()
	return f.handler.Attempts(), slices.Clone(f.copies)
}

func (*fixture) DeclareQueue(context.Context, string, amqp.Table) error { return nil }
func (*fixture) Inspect(context.Context, string) (pool.Counts, error)   { return pool.Counts{}, nil }
func (*fixture) ReplyDropped()                                          {}
func (*fixture) Alarm() string                                          { return "" }
