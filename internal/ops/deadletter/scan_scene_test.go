package deadletter

import (
	"bytes"
	"context"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/limits/memlimit"
	"amqp-supervisor/internal/message"
	"amqp-supervisor/internal/rabbit/stored"
	"amqp-supervisor/internal/rabbit/topology"
)

// setup describes a dead queue and its letters.
type setup struct {
	queueSettings
	letters int
	// large gives the letters 100 KiB each, and the process so little memory that it holds about four.
	large           bool
	lowMemory       bool    // the same memory, with small letters
	scrambled       bool    // the letters are stored in any order
	drawnPriorities []uint8 // each letter gets one of these
	unstamped       bool    // the letters are of format 1, with no stored id
	// owners makes it someone else's dead queue, in which every third letter is another queue's.
	owners bool
	// policyIsKnown shows the limits to the process, as the management API does.
	policyIsKnown bool
	// mayDropHead shows only that no argument forbids dropping letters, as for a dead queue of format 1.
	mayDropHead bool
}

// scene is a model broker with letters, and a process that works on them. A letter's number is its
// message id, and its rank by age.
type scene struct {
	*testing.T
	setup
	broker   *modelBroker
	queue    *config.Queue
	service  *Service
	priority map[int]uint8 // of each letter that has been stored
}

var largeBody = bytes.Repeat([]byte("x"), 100<<10)

// newScene must be called in a synctest bubble.
func newScene(t *testing.T, with setup, seed uint64) *scene {
	random := rand.New(rand.NewPCG(seed, 0))
	s := &scene{
		T: t, setup: with, priority: map[int]uint8{},
		broker: &modelBroker{t: t, dead: &modelQueue{queueSettings: with.queueSettings, random: random}, replayRoom: unlimited},
		queue:  &config.Queue{Name: modelQueueName, SidePrefix: modelQueueName},
	}
	s.broker.mostCalls = 200 * with.letters
	if with.owners {
		s.queue.OwnersDeadQueue = modelDeadQueue
	}
	numbers := random.Perm(with.letters)
	if !with.scrambled {
		slices.Sort(numbers)
	}
	for _, number := range numbers {
		s.store(number, time.Now().Add(time.Duration(number-with.letters)*time.Second))
	}
	s.restart()
	return s
}

func (s *scene) restart() {
	var memory *memlimit.Budget
	if s.large || s.lowMemory {
		memory = memlimit.New(1, nil, slog.New(slog.DiscardHandler))
	}
	s.service = NewService(nil, memory, s)
	s.service.dial = s.broker.dial
}

func (s *scene) Traits(string) (traits topology.Traits) {
	if s.policyIsKnown {
		traits.DeadDeliveryLimit = int64(s.deliveryLimit)
		traits.DeadMaxLength = int64(s.maxLength)
		traits.DeadMayDrop = s.dropsHead
	}
	if s.mayDropHead {
		traits.DeadMaxLength = topology.NoLimit
		traits.DeadMayDrop = true
	}
	return traits
}

func (s *scene) expectsDrops() bool { return s.policyIsKnown || s.mayDropHead }

func (*scene) RecountDead(string) {}

func (s *scene) isForeign(number int) bool { return s.owners && number%3 == 2 }

func (s *scene) body() []byte {
	if s.large {
		return largeBody
	}
	return largeBody[:1]
}

// store adds a letter. Those with odd numbers have the routing key "odd".
func (s *scene) store(number int, failedAt time.Time) {
	m := message.Message{Queue: modelQueueName, RoutingKey: []string{"even", "odd"}[number%2], Body: s.body()}
	m.MessageID = strconv.Itoa(number)
	if len(s.drawnPriorities) > 0 {
		m.Priority = s.drawnPriorities[s.broker.dead.random.IntN(len(s.drawnPriorities))]
	}
	s.priority[number] = m.Priority
	letter := stored.DeadLetter(&m, message.Failure{Status: 500, Error: "it fails", At: failedAt})
	switch {
	case s.owners:
		death := amqp.Table{"queue": modelQueueName, "reason": "rejected", "time": failedAt, "routing-keys": []any{m.RoutingKey}}
		if s.isForeign(number) {
			death["queue"] = "mails"
		}
		letter.Headers = amqp.Table{"x-death": []any{death}}
	case s.unstamped:
		delete(letter.Headers, "x-supervisor-letter")
		delete(letter.Headers, "x-supervisor-place")
	case number%4 == 0:
		letter.Headers["x-supervisor-lap"] = "~ABCDEFGHIJ" // as an earlier release has left it
	}
	s.broker.dead.enqueue(letter)
}

func (s *scene) numberOf(messageID string) int {
	number, err := strconv.Atoi(messageID)
	if err != nil {
		s.Errorf("%q is not the id of a letter", messageID)
	}
	return number
}

// inDeadQueue lists the letters as the broker has them. It leaves out probe messages.
func (s *scene) inDeadQueue() (numbers []int) {
	for _, m := range s.broker.dead.messages() {
		if m.MessageId != "" {
			numbers = append(numbers, s.numberOf(m.MessageId))
		}
	}
	return numbers
}

// takeReplayed lists the replayed letters, and checks that they are as they were stored.
func (s *scene) takeReplayed() (numbers []int) {
	for _, p := range s.broker.replayed {
		number := s.numberOf(p.MessageId)
		if p.Priority != s.priority[number] || len(p.Body) != len(s.body()) {
			s.Errorf("letter %d is replayed with priority %d and %d bytes", number, p.Priority, len(p.Body))
		}
		numbers = append(numbers, number)
	}
	s.broker.replayed = nil
	return numbers
}

// look lists the letters oldest first, by way of a scan.
func (s *scene) look(ctx context.Context) (numbers []int, _ error) {
	_, err := s.service.run(ctx, Request{Queue: s.queue}, func(ctx context.Context, j *job) error {
		byID := map[string]int{}
		noteNumber := func(l letter, _ string) bool {
			byID[l.ID] = s.numberOf(l.MessageID)
			return true
		}
		found, err := j.buildIndex(ctx, Filter{tests: []test{noteNumber}}, nil)
		if err != nil {
			return err
		}
		for _, e := range found.entries {
			numbers = append(numbers, byID[e.id])
		}
		return nil
	})
	return numbers, err
}
