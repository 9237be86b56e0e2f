package engine

import (
	"context"
	"io"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/goleak"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/handler/webhook"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/settle"
	"amqp-supervisor/test/acks"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type attempt struct {
	body, id string
	number   int
	at       time.Duration
}

// fixture puts recorders on all sides of an engine, to test its decisions on synctest's clock.
// What the broker makes of them is tested against a real one.
type fixture struct {
	*Engine
	t      *testing.T
	began  time.Time
	answer func(attempt) delivery.Result

	logMessages string // set before the first delivery

	channel    *acks.Recorder
	sub        *Subscription
	deliveries chan amqp.Delivery
	tag        uint64

	records    sync.Mutex
	attempts   []attempt
	copies     []pool.Publication
	publishErr error
	logged     []logLine
	counted    []delivery.Outcome
}

func withFixture(t *testing.T, keys string, answer func(attempt) delivery.Result, test func(*fixture)) {
	t.Helper()
	cfg, err := config.Parse([]byte("queues: [{name: q, handler: {url: 'http://h'}, "+keys+"}]"), nil)
	if err != nil {
		t.Fatal(err)
	}
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{t: t, began: time.Now(), answer: answer, logMessages: config.LogAll}
		log := slog.New(slog.NewJSONHandler(f, nil))
		f.Engine = New(&cfg.Queues[0], Parts{
			NewSender: func(*config.Queue) delivery.Sender { return f }, Settler: settle.New(f, f, log), Meter: f,
			Log: log, LogMessages: func() string { return f.logMessages },
		})
		f.subscribe()
		defer time.Sleep(2 * workerIdleTime)
		defer f.unsubscribe()
		test(f)
	})
}

func (f *fixture) subscribe() {
	f.channel, f.deliveries, f.tag = acks.NewRecorder(f.t), make(chan amqp.Delivery), 0
	deliveries := f.deliveries
	f.sub = f.Attach(f.channel, func(yield func(*amqp.Delivery) bool) {
		for delivery := range deliveries {
			if !yield(&delivery) {
				return
			}
		}
	}, f.Prefetch(), nil)
}

func (f *fixture) unsubscribe() {
	f.sub.Release()
	f.sub.Drain()
	close(f.deliveries)
}

func (f *fixture) deliver(d amqp.Delivery, bodies ...string) {
	for _, body := range bodies {
		f.tag++
		d.DeliveryTag, d.Body = f.tag, []byte(body)
		f.deliveries <- d
	}
	synctest.Wait()
}

func (f *fixture) Send(_ context.Context, r delivery.Request) delivery.Result {
	items := r.Messages
	a := attempt{string(items[0].Body), items[0].ID(""), items[0].Attempts + 1, time.Since(f.began)}
	f.records.Lock()
	f.attempts = append(f.attempts, a)
	f.records.Unlock()
	return f.answer(a)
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
func (f *fixture) after(d time.Duration) ([]attempt, []pool.Publication) {
	time.Sleep(d)
	synctest.Wait()
	f.records.Lock()
	defer f.records.Unlock()
	return slices.Clone(f.attempts), slices.Clone(f.copies)
}

func (*fixture) Scratch(*delivery.Message, int, func() io.Reader) int   { return 0 }
func (*fixture) BatchSize(*delivery.Message) int                        { return 1 }
func (*fixture) DeclareQueue(context.Context, string, amqp.Table) error { return nil }
func (*fixture) Inspect(context.Context, string) (pool.Counts, error)   { return pool.Counts{}, nil }
func (*fixture) ReplyDropped()                                          {}
func (*fixture) Addresses() []delivery.Address                          { return nil }
func (*fixture) Close()                                                 {}
func (*fixture) Alarm() string                                          { return "" }
func (*fixture) Request(time.Duration, *delivery.Result)                {}

func (f *fixture) Outcome(outcome delivery.Outcome) {
	f.records.Lock()
	defer f.records.Unlock()
	f.counted = append(f.counted, outcome)
}

func status(code int) delivery.Result {
	return delivery.Result{Outcome: webhook.Classify(code, nil), Status: code, Reason: "a reason"}
}

func always(answer delivery.Result) func(attempt) delivery.Result {
	return func(attempt) delivery.Result { return answer }
}

var (
	refusedConnection  = delivery.Result{Outcome: delivery.Hold, Reach: delivery.NotSent, Reason: "refused"}
	crash              = delivery.Result{Reach: delivery.Unanswered, Outcome: delivery.Retry, HandlerDown: true, Reason: "broken"}
	fresh, redelivered = amqp.Delivery{}, amqp.Delivery{Redelivered: true}
)
