package sim

import (
	"context"
	"log/slog"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/engine"
	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/internal/observe/metrics"
	"amqp-supervisor/internal/pool"
	rabbitqueue "amqp-supervisor/internal/rabbit/queue"
	"amqp-supervisor/internal/rabbit/stream"
	"amqp-supervisor/internal/recovery"
)

// Queue is the name of a World's one queue.
const Queue = "q"

// World is a supervisor with one queue, its broker and its handler.
type World struct {
	*recovery.Supervisor
	Broker   *Broker
	Handler  *Handler
	t        *testing.T
	counters *metrics.Metrics
	kill     context.CancelFunc
}

// Run gives test a world in a bubble of virtual time. keys are the queue's settings, in YAML's flow style.
func Run(t *testing.T, keys string, test func(*testing.T, *World)) {
	t.Helper()
	counters := metrics.New("", "")
	synctest.Test(t, func(t *testing.T) {
		w := &World{Broker: NewBroker(), Handler: newHandler(), t: t, counters: counters}
		w.start()
		defer w.Stop()
		w.Reload(keys)
		test(t, w)
	})
}

func (w *World) start() {
	log := slog.New(slog.DiscardHandler)
	var process context.Context
	process, w.kill = context.WithCancel(context.Background())
	queues := rabbitqueue.NewBroker(rabbitqueue.Parts{Connections: connections{w.Broker, process}, Heartbeat: time.Second, Log: log})
	w.Supervisor = recovery.New(recovery.Parts{
		Pauses: LocalPauses(),
		Broker: stream.NewBroker(queues),
		Log:    log,
		NewEngine: func(q *config.Queue, log *slog.Logger) (*engine.Engine, recovery.Meter) {
			meter := w.counters.NewMeter(q.Name)
			newSender := func(q *config.Queue) delivery.Sender { return sender{w.Handler, q.Handler.Timeout} }
			return engine.New(q, engine.Parts{NewSender: newSender, Meter: meter, Log: log, LogMessages: func() string { return config.LogAll }}), meter
		},
	})
}

// AddReplica starts another supervisor on the same broker and handler. The caller must Stop it.
func (w *World) AddReplica(keys string) *World {
	replica := *w
	replica.start()
	replica.Reload(keys)
	return &replica
}

// Crash ends the supervisor with no last word to the broker, and starts another.
func (w *World) Crash(keys string) {
	w.kill()
	w.Broker.Cut()
	now, cancel := context.WithCancel(context.Background())
	cancel()
	w.Shutdown(now, now)
	w.start()
	w.Reload(keys)
}

// Parse reads a config whose queues post to the simulated handler.
func Parse(t *testing.T, yaml string) *config.Config {
	t.Helper()
	cfg, err := config.Parse([]byte("defaults: {handler: {url: 'http://handler'}}\n"+yaml), nil)
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

// Reload gives the queue new settings.
func (w *World) Reload(keys string) {
	w.t.Helper()
	w.Apply(Parse(w.t, "queues: [{name: "+Queue+", "+keys+"}]"))
	synctest.Wait()
}

// Numbered returns bodies of one kind, numbered from 0.
func Numbered(kind string, count int) (bodies []string) {
	for i := range count {
		bodies = append(bodies, kind+" "+strconv.Itoa(i))
	}
	return bodies
}

// Send publishes text bodies to the queue. Each is its own key, in the header of that name.
func (w *World) Send(bodies ...string) {
	for _, body := range bodies {
		w.Publish(amqp.Publishing{Body: []byte(body), Headers: amqp.Table{"key": body}})
	}
}

// SendWithPriority publishes one text body.
func (w *World) SendWithPriority(body string, priority uint8) {
	w.Publish(amqp.Publishing{Body: []byte(body), Priority: priority})
}

// Publish publishes to the queue.
func (w *World) Publish(m amqp.Publishing) {
	if err := w.Broker.Publish(w.t.Context(), pool.Publication{Key: Queue, Message: m}); err != nil {
		w.t.Error(err)
	}
}

// After lets time pass, and returns what the supervisor then says of the queue.
func (w *World) After(d time.Duration) health.QueueReport {
	time.Sleep(d)
	synctest.Wait()
	return w.Report().Queues[0]
}

// Dead lists the bodies of the dead letters.
func (w *World) Dead() (bodies []string) {
	for _, m := range w.Broker.Messages(Queue + ".dead") {
		bodies = append(bodies, string(m.Body))
	}
	return bodies
}

// Stop shuts the supervisor down, and waits for its idle workers to end.
func (w *World) Stop() {
	drain, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	w.Shutdown(drain, context.Background())
	time.Sleep(time.Minute)
}
