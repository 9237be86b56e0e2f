package settle

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/goleak"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/message"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/acker"
	"amqp-supervisor/internal/rabbit/stored"
	"amqp-supervisor/internal/rabbit/topology"
	"amqp-supervisor/test/acks"
	"amqp-supervisor/test/expect"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// fixture is a settler's publisher and meter.
type fixture struct {
	*Settler
	channel *acks.Recorder
	acker   *acker.Acker
	queue   *config.Queue
	lastTag uint64

	confirmTakes time.Duration

	records   sync.Mutex
	failures  map[string]error // by queue
	refusals  map[string]error // of declares, by queue
	declared  []string
	published []pool.Publication
	dropped   int
}

func withFixture(t *testing.T, keys string, test func(*testing.T, *fixture)) {
	t.Helper()
	cfg, err := config.Parse([]byte("queues: [{name: q, handler: {url: 'http://h'}, "+keys+"}]"), nil)
	if err != nil {
		t.Fatal(err)
	}
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{channel: acks.NewRecorder(t), queue: &cfg.Queues[0], failures: map[string]error{}}
		f.Settler, f.acker = New(f, f, slog.New(slog.DiscardHandler)), acker.New(f.channel, 1)
		defer f.acker.Close()
		test(t, f)
	})
}

func (f *fixture) deliver(t *testing.T, properties message.Properties) Delivery {
	f.lastTag++
	f.acker.Expect(f.lastTag)
	return Delivery{Message: &message.Message{Queue: "q", Properties: properties}, Settings: f.queue, Acker: f.acker, Tag: f.lastTag, Released: t.Context()}
}

func (f *fixture) fail(queue string, err error) {
	f.records.Lock()
	defer f.records.Unlock()
	f.failures[queue] = err
}

func (f *fixture) Publish(ctx context.Context, pub pool.Publication) error {
	if f.confirmTakes > 0 {
		select {
		case <-time.After(f.confirmTakes):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	f.records.Lock()
	defer f.records.Unlock()
	if f.failures[pub.Key] == nil {
		f.published = append(f.published, pub)
	}
	return f.failures[pub.Key]
}

func (f *fixture) DeclareQueue(_ context.Context, name string, _ amqp.Table) error {
	f.records.Lock()
	defer f.records.Unlock()
	f.declared = append(f.declared, name)
	if f.refusals[name] == nil && errors.Is(f.failures[name], pool.ErrUnroutable) {
		delete(f.failures, name)
	}
	return f.refusals[name]
}

// Inspect knows of no queue.
func (*fixture) Inspect(context.Context, string) (pool.Counts, error) {
	return pool.Counts{}, &amqp.Error{Code: amqp.NotFound, Reason: "no queue", Server: true, Recover: true}
}

func (*fixture) Alarm() string   { return "" }
func (f *fixture) ReplyDropped() { f.dropped++ }

func (f *fixture) settledAfter(d time.Duration) int {
	time.Sleep(d)
	synctest.Wait()
	settled, _ := f.channel.Counts()
	return settled
}

func TestNoAckUntilTheCopyIsConfirmed(t *testing.T) {
	for queue, settle := range map[string]func(*fixture, Delivery) error{
		"q.dead": func(f *fixture, d Delivery) error {
			_, err := f.DeadLetter(d.Released, d, message.Failure{})
			return err
		},
		"q.retry.2s": func(f *fixture, d Delivery) error { return f.MoveToWaitQueue(d.Released, d, 2*time.Second) },
	} {
		withFixture(t, "", func(t *testing.T, f *fixture) {
			f.fail(queue, pool.ErrNacked)
			go func() { expect.Equal(t, settle(f, f.deliver(t, message.Properties{})), nil) }()
			expect.Equal(t, f.settledAfter(time.Hour), 0)
			expect.Equal(t, time.Since(f.Blocked().Since), time.Hour)
			f.fail(queue, nil)
			expect.Equal(t, f.settledAfter(5*time.Second), 1)
			expect.Equal(t, f.Blocked().Active(), false)
		})
	}
}

func TestNoAckUntilANewQuorumQueueWouldOutliveACrash(t *testing.T) {
	for keys, want := range map[string]time.Duration{"": topology.DurableAfter, "retry: {queue_type: classic}": 0} {
		withFixture(t, keys, func(t *testing.T, f *fixture) {
			wait := func() {
				expect.Equal(t, f.MoveToWaitQueue(t.Context(), f.deliver(t, message.Properties{}), 2*time.Second), nil)
			}
			wait()
			if want > 0 {
				expect.Equal(t, []int{f.settledAfter(want - 1), f.acker.Unacked()}, []int{0, 1})
			}
			expect.Equal(t, f.settledAfter(1), 1)
			wait()
			expect.Equal(t, f.settledAfter(0), 2)
		})
	}
}

var forbidden = &amqp.Error{Code: amqp.AccessRefused, Server: true, Recover: true}

func TestAWaitQueueIsDeclaredOnceUnlessItVanishes(t *testing.T) {
	withFixture(t, "", func(t *testing.T, f *fixture) {
		for round := 1; round <= 2; round++ {
			f.fail("q.retry.2s", pool.ErrUnroutable)
			for range 20 {
				d := f.deliver(t, message.Properties{})
				go func() { expect.Equal(t, f.MoveToWaitQueue(t.Context(), d, 2*time.Second), nil) }()
			}
			expect.Equal(t, []int{f.settledAfter(time.Minute), len(f.published), len(f.declared)}, []int{20 * round, 20 * round, round})
			expect.Equal(t, f.TakeUses()["q.retry.2s"].Vanished.IsZero(), round == 1)
		}
	})
}

func TestARetryStaysWhileItsWaitQueueIsRefused(t *testing.T) {
	withFixture(t, "", func(t *testing.T, f *fixture) {
		wait := func() error { return f.MoveToWaitQueue(t.Context(), f.deliver(t, message.Properties{}), 2*time.Second) }
		f.refusals = map[string]error{"q.retry.2s": forbidden}
		expect.Equal(t, []bool{MustStay(wait()), MustStay(wait()), f.TakeUses()["q.retry.2s"].Refused}, []bool{true, true, true})
		expect.Equal(t, []int{f.settledAfter(redeclareAfter), len(f.published), len(f.declared)}, []int{0, 0, 1})
		f.refusals = nil
		expect.Equal(t, wait(), nil)
	})
}

func TestARetryStaysWhileItsWaitQueueConfirmsNothing(t *testing.T) {
	withFixture(t, "", func(t *testing.T, f *fixture) {
		wait := func(delay time.Duration) error {
			return f.MoveToWaitQueue(t.Context(), f.deliver(t, message.Properties{}), delay)
		}
		f.fail("q.retry.2s", pool.ErrUnconfirmed)
		expect.Equal(t, MustStay(wait(2*time.Second)), true)
		f.fail("q.retry.2s", nil)
		expect.Equal(t, MustStay(wait(2*time.Second)), true)
		expect.Equal(t, wait(3*time.Second), nil)
		expect.Equal(t, f.settledAfter(unconfirmedRest), 1)
		expect.Equal(t, wait(2*time.Second), nil)
	})
}

func TestAClassicWaitQueueIsNotTrustedWithAQueueThatRefuses(t *testing.T) {
	for keys, stays := range map[string]bool{"retry: {queue_type: classic}": true, "type: classic": false} {
		withFixture(t, keys, func(t *testing.T, f *fixture) {
			f.SetTraits(topology.Traits{Bounded: true})
			expect.Equal(t, MustStay(f.MoveToWaitQueue(t.Context(), f.deliver(t, message.Properties{}), 2*time.Second)), stays)
			expect.Equal(t, len(f.published) == 0, stays)
		})
	}
}

func TestWhereAPriorityWaits(t *testing.T) {
	for _, c := range []struct {
		keys           string
		priority, kept uint8
		refusal        error
		queue          string
	}{
		{"", 4, 4, nil, "q.retry.2s"},
		{"", 5, 5, nil, "q.retry.2s.high"},
		{"", 9, 0, forbidden, "q.retry.2s"},
		{"type: classic", 9, 9, nil, "q.retry.2s.high"},
		{"retry: {queue_type: classic}", 9, 9, nil, "q.retry.2s"},
	} {
		withFixture(t, c.keys, func(t *testing.T, f *fixture) {
			f.refusals = map[string]error{"q.retry.2s.high": c.refusal}
			f.fail("q.retry.2s.high", pool.ErrUnroutable)
			expect.Equal(t, f.MoveToWaitQueue(t.Context(), f.deliver(t, message.Properties{Priority: c.priority}), 2*time.Second), nil)
			copied := f.published[0]
			back := stored.FromDelivery("q", &amqp.Delivery{Headers: copied.Message.Headers, Priority: copied.Message.Priority})
			if copied.Key != c.queue || copied.Message.Priority != c.kept || back.Priority != c.priority {
				t.Errorf("%+v: %+v", c, copied)
			}
		})
	}
}

func TestOnlyARefusingRequesterLosesItsReply(t *testing.T) {
	for err, patience := range map[error]time.Duration{pool.ErrNacked: replyPatience, pool.ErrUnconfirmed: confirmPatience} {
		withFixture(t, "reply: true", func(t *testing.T, f *fixture) {
			reply := func(to string) time.Duration {
				began := time.Now()
				expect.Equal(t, f.Reply(t.Context(), f.deliver(t, message.Properties{ReplyTo: to}), &delivery.Reply{}), nil)
				return time.Since(began)
			}
			f.fail("full", err)
			if first, next := reply("full"), reply("full"); first < patience || first > patience+3*time.Second || next != 0 {
				t.Errorf("%v: the first reply took %s, the next %s", err, first, next)
			}
			reply("fine")
			expect.Equal(t, []int{f.settledAfter(0), f.dropped, len(f.published)}, []int{3, 2, 1})
		})
	}
}

func TestAReplyOutlastsTroubleWithTheBroker(t *testing.T) {
	withFixture(t, "reply: true", func(t *testing.T, f *fixture) {
		f.fail("r", amqp.ErrClosed)
		go func() {
			expect.Equal(t, f.Reply(t.Context(), f.deliver(t, message.Properties{ReplyTo: "r"}), &delivery.Reply{}), nil)
		}()
		expect.Equal(t, f.settledAfter(time.Hour), 0)
		f.fail("r", nil)
		expect.Equal(t, []int{f.settledAfter(5 * time.Second), f.dropped}, []int{1, 0})
	})
}

func TestOptionalCopyGetsTimeForItsSize(t *testing.T) {
	withFixture(t, "", func(t *testing.T, f *fixture) {
		f.confirmTakes = 3 * copyGrace
		small, large := f.deliver(t, message.Properties{}), f.deliver(t, message.Properties{})
		large.Body = make([]byte, 16<<20)
		expect.Equal(t, errors.Is(f.Requeue(t.Context(), small, false), context.DeadlineExceeded), true)
		expect.Equal(t, f.Requeue(t.Context(), large, false), nil)
	})
}
