package sim

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const timeout = 5 * time.Second

// scenario is all that a seed draws.
type scenario struct {
	kind, orderBy, mode   string
	batch, maxAttempts    int
	concurrency, prefetch string
	priorities            bool
	isFair, hasRun        bool
	perKey                int
	messages              []amqp.Publishing
	bad                   []string    // the kinds of message that are never accepted
	conditions            []Condition // that the handler passes through
	events                []string
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func draw(random *rand.Rand, isPinned bool) *scenario {
	s := &scenario{
		kind: pick(random, "classic", "quorum"), orderBy: pick(random, "", "", "queue", "header:key"), mode: pick(random, "broker", "broker", "memory"),
		batch: 1, maxAttempts: pick(random, 1, 2, 3, 5),
	}
	s.drawPace(random)
	if s.orderBy == "" {
		s.batch, s.priorities = pick(random, 1, 1, 5), s.kind == "classic" && random.IntN(2) == 0
	}
	// A third of the seeds have bad messages alone, a third outages alone, and a third everything.
	mix := random.IntN(3)
	if mix != 0 {
		for range 1 + random.IntN(2) {
			s.conditions = append(s.conditions, pick(random, Refusing, Forwarder, Busy, Hanging))
		}
		for range random.IntN(8) {
			s.events = append(s.events, pick(random, "lost channel", "lost consumer", "cut", "reload", "reload", "pause"))
		}
	}
	if mix == 2 && random.IntN(2) == 0 {
		s.conditions = append(s.conditions, Erring)
	}
	kinds := make([]string, 40+random.IntN(80))
	if mix != 1 {
		for range pick(random, 1, 1, 2, 4) {
			kind := pick(random, Crash, Crash, Break, Hang, Freeze, "500", "422")
			kinds[random.IntN(len(kinds))], s.bad = kind, append(s.bad, kind)
		}
	}
	for i, kind := range kinds {
		if kind == "" {
			kind = "good"
		}
		if kind == "good" && mix == 2 && random.IntN(20) == 0 {
			kind = pick(random, Flaky, NotDue)
		}
		m := amqp.Publishing{Body: fmt.Append(nil, kind, " ", i), Headers: amqp.Table{"key": pick(random, "a", "a", "b", "c", "d")}}
		if s.priorities {
			m.Priority = pick[uint8](random, 0, 0, 0, 9)
		}
		s.messages = append(s.messages, m)
	}
	if s.orderBy == "" && !isPinned {
		s.drawTenants(random, mix != 1)
	}
	return s
}

// drawTenants adds fair_by, a flood and a run of bad messages, each to some scenarios. Pinned seeds get none.
func (s *scenario) drawTenants(random *rand.Rand, mayBeBad bool) {
	insert := func(kind string, count int, key string) {
		at := random.IntN(len(s.messages))
		for range count {
			m := amqp.Publishing{Body: fmt.Append(nil, kind, " ", len(s.messages)), Headers: amqp.Table{"key": key}}
			s.messages = slices.Insert(s.messages, at, m)
		}
	}
	if s.isFair = random.IntN(2) == 0; s.isFair {
		s.perKey = pick(random, 0, 0, 1, 3)
		insert("good", pick(random, 0, 150), "flood")
	}
	if mayBeBad && s.mode == "broker" && random.IntN(3) == 0 {
		kind := pick(random, "500", "404", "504")
		s.hasRun = true
		s.bad = append(s.bad, kind)
		insert(kind, pick(random, 3, 15, 40), pick(random, "a", "run"))
	}
}

// drawStream puts a stream in the queue's place, and adds crashes where there are other events.
func (s *scenario) drawStream(random *rand.Rand) {
	s.kind = "stream"
	s.priorities = false
	for i := range s.events {
		s.events[i] = pick(random, s.events[i], s.events[i], "crash")
	}
}

func (s *scenario) isStream() bool { return s.kind == "stream" }

func (s *scenario) drawPace(random *rand.Rand) {
	s.concurrency, s.prefetch = pick(random, "1", "4", "8", "auto"), pick(random, "1", "8", "32", "null")
}

func (s *scenario) keys() string {
	source := "type: " + s.kind
	if s.isStream() {
		source = StreamKeys
	}
	keys := fmt.Sprintf("%s, concurrency: %s, prefetch: %s, batch: {size: %d}, handler: {timeout: %s}, retry: {mode: %s, max_attempts: %d, delays: [1s, 40s]}",
		source, s.concurrency, s.prefetch, s.batch, timeout, s.mode, s.maxAttempts)
	if s.orderBy != "" {
		keys += ", order_by: '" + s.orderBy + "'"
	}
	if s.isFair {
		keys += fmt.Sprintf(", fair_by: 'header:key', per_key: {concurrency: %d}", s.perKey)
	}
	if s.priorities {
		keys += ", arguments: {x-max-priority: 9}"
	}
	return keys
}

func (s *scenario) String() string {
	return fmt.Sprintf("%s; %d messages, bad %v, conditions %v, events %v", s.keys(), len(s.messages), s.bad, s.conditions, s.events)
}

func (s *scenario) retriesInPlace() bool { return s.orderBy != "" || s.mode == "memory" }

func (s *scenario) keyOf(m amqp.Publishing) string {
	if s.orderBy == "queue" {
		return ""
	}
	return m.Headers["key"].(string)
}

// play publishes the messages in shares, with one of the handler's conditions and some of the
// events during each. It leaves the handler working, and returns when the broker dropped the consumer.
func (s scenario) play(w *World, random *rand.Rand, pass func(time.Duration)) (losses []time.Time) {
	if s.isStream() {
		w.After(streamSetUp)
	}
	rounds := len(s.conditions) + 1
	for round := range rounds {
		share := func(count int) (from, to int) { return count * round / rounds, count * (round + 1) / rounds }
		from, to := share(len(s.messages))
		for _, m := range s.messages[from:to] {
			w.Publish(m)
		}
		if round < len(s.conditions) {
			time.Sleep(time.Duration(random.IntN(30)) * time.Millisecond)
			w.Handler.Set(s.conditions[round])
		}
		from, to = share(len(s.events))
		for _, event := range s.events[from:to] {
			pass(pick(random, 10*time.Millisecond, time.Second, 35*time.Second))
			if event != "reload" && event != "pause" {
				losses = append(losses, time.Now())
			}
			switch event {
			case "lost channel":
				w.Broker.CloseChannels()
			case "lost consumer":
				w.Broker.LoseConsumers(Queue, false)
			case "cut":
				w.Broker.Cut()
			case "crash":
				w.Crash(s.keys())
			case "reload":
				s.drawPace(random)
				w.Reload(s.keys())
			case "pause":
				_ = w.SetPaused(Queue, true)
				pass(pick(random, 10*time.Millisecond, 10*time.Second))
				_ = w.SetPaused(Queue, false)
			}
		}
		pass(pick(random, time.Second, 20*time.Second, 3*time.Minute))
		w.Handler.Set(Working)
		pass(30 * time.Second)
	}
	return losses
}
