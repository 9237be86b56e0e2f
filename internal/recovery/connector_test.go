package recovery_test

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/engine"
	"amqp-supervisor/internal/limits"
	"amqp-supervisor/internal/message"
	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/internal/observe/metrics"
	"amqp-supervisor/internal/recovery"
	"amqp-supervisor/test/expect"
	"amqp-supervisor/test/fake"
	"amqp-supervisor/test/sim"
)

// listBroker is a broker, a connector and a session with no RabbitMQ behind it. Its one queue is a list
// that each session reads from the first message that is not acked, and its first session is lost.
type listBroker struct {
	bodies []string
	acked  atomic.Int64
	loop   *recovery.Loop
	sub    *engine.Subscription
	opened int

	blocked health.Condition
}

func (b *listBroker) NewConnector(loop *recovery.Loop) recovery.Connector {
	b.loop = loop
	return listConnector{b}
}

func (*listBroker) Configure(*config.Config)            {}
func (*listBroker) Report() (health.BrokerReport, bool) { return health.BrokerReport{}, true }
func (*listBroker) Stop()                               {}
func (*listBroker) Close()                              {}

type listConnector struct{ *listBroker }

func (listConnector) UpdateState() recovery.State {
	return recovery.State{Link: health.Link{Tried: true, SetUp: true}}
}

func (s listConnector) Obstacles() recovery.Obstacles { return recovery.Obstacles{Blocked: s.blocked} }

func (s listConnector) Open() (recovery.Session, error) {
	s.opened++
	session := listSession(s)
	s.sub = s.loop.Engine.Attach(session, len(s.bodies))
	return session, nil
}

type listSession struct{ *listBroker }

func (s listSession) Watch() error {
	for _, body := range s.bodies[s.acked.Load():] {
		s.sub.Receive(&engine.Delivery{Message: message.Message{Body: []byte(body)}})
		s.loop.Sleep(s.loop.Context(), time.Second)
		if s.opened == 1 {
			return errors.New("lost")
		}
	}
	s.loop.Sleep(s.loop.Context(), time.Hour)
	return nil
}

func (s listSession) Close(error) {
	s.sub.Release()
	s.loop.Work(s.sub.Drain)
}

func (s listSession) Ack(uint64)                      { s.acked.Add(1) }
func (listSession) Risk(*message.Message) engine.Risk { return engine.Safe }
func (listSession) State() engine.SourceState         { return engine.Open }

func (listSession) Settle(context.Context, engine.Unacked, engine.Disposition) (engine.Receipt, error) {
	return engine.Receipt{}, errors.ErrUnsupported
}

var counters = metrics.New("", "")

func superviseList(t *testing.T, broker *listBroker, handler *fake.Handler, files *limits.Budget) *recovery.Supervisor {
	supervisor := recovery.New(recovery.Parts{
		Broker: broker,
		Pauses: sim.LocalPauses(),
		Log:    slog.New(slog.DiscardHandler),
		NewEngine: func(q *config.Queue, log *slog.Logger) (*engine.Engine, recovery.Meter) {
			parts := handler.Parts(log)
			parts.Budget = files
			return engine.New(q, parts), counters.NewMeter(q.Name)
		},
	})
	supervisor.Apply(sim.Parse(t, "queues: [{name: list}]"))
	return supervisor
}

func TestAnySourceIsReopenedAndItsMessagesAreDelivered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		broker := &listBroker{bodies: []string{"a", "b", "c"}}
		handler := fake.NewHandler(fake.Always(fake.Status(200)))
		supervisor := superviseList(t, broker, handler, nil)
		time.Sleep(time.Minute)
		report := supervisor.Report()
		supervisor.Shutdown(context.Background(), context.Background())

		var posted []string
		for _, attempt := range handler.Attempts() {
			posted = append(posted, attempt.Body)
		}
		expect.Equal(t, posted, broker.bodies)
		expect.Equal(t, broker.opened, 2)
		expect.Equal(t, report.Status, health.OK)
		expect.Equal(t, report.Ready, true)
	})
}

func TestANewBlockInTheEngineDoesNotHideAnOlderOneAtTheSource(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		broker := &listBroker{bodies: []string{"a"}, blocked: health.Condition{Since: time.Now().Add(-time.Minute), Reason: "an alarm"}}
		supervisor := superviseList(t, broker, fake.NewHandler(fake.Always(fake.Status(200))), limits.NewBudget(0))
		synctest.Wait()
		report := supervisor.Report().Queues[0]
		supervisor.Shutdown(context.Background(), context.Background())
		time.Sleep(time.Minute)

		expect.Equal(t, report.Unacked, 1)
		expect.Equal(t, report.State, health.Blocked)
		expect.Equal(t, report.Reason, "an alarm")
	})
}
