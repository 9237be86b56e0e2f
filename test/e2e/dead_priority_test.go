package e2e

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/message"
	"amqp-supervisor/test/rig"
)

// startWithStrictPriorities stores letters with no priority, and a last one with a priority that their copies overtake.
func (s *scene) startWithStrictPriorities(count, size int, last uint8) *rig.Daemon {
	s.Declare(s.q+".dead", amqp.Table{"x-queue-type": "classic", "x-max-priority": int64(5)})
	s.proxy.Filter(rig.StrictPriorities(s.q + ".dead"))
	s.Publish(s.q+".dead", s.storedLetters(count, func(i int, m *message.Message, _ *message.Failure) {
		m.Body = append(m.Body, strings.Repeat(" ", size)...)
		m.Priority = rig.UnsetPriority
		if i == count-1 {
			m.Priority = last
		}
	})...)
	return s.start(leastMemory + pausedQuorum)
}

func TestLookEndsWhereItsCopiesOvertakeALetter(t *testing.T) {
	const count = 21
	for name, c := range map[string]struct {
		size int
		last uint8
	}{"priority 1": {0, 1}, "priority 0": {0, 0}, "more copies than fit in memory": {400 << 10, 1}} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			d := s.startWithStrictPriorities(count, c.size, c.last)
			for range 2 {
				contains(t, s.dead(d, "summary"), fmt.Sprint(count, " dead letters"))
				s.AwaitDepth(s.q+".dead", count)
			}
			s.dead(d, "replay")
			for i, m := range s.takeAll(s.workQueue(), count) {
				want := uint8(rig.UnsetPriority)
				if i == count-1 && c.last > 0 {
					want = c.last
				}
				equal(t, "a body", strings.TrimSpace(string(m.Body)), fmt.Sprint(i))
				equal(t, "its priority", m.Priority, want)
			}
		})
	}
}

func TestLookThatMeetsOnlyItsOwnCopiesGivesUpAndLosesNothing(t *testing.T) {
	const count = 21
	s := newScene(t)
	d := s.startWithStrictPriorities(count, 400<<10, 0)
	s.deadFails(d, 1, "behind its own copies", "summary")
	bodies := strings.Fields(s.takeBodies(s.q+".dead", count))
	equal(t, "the letters", fmt.Sprint(slices.Sorted(slices.Values(bodies))), fmt.Sprint(slices.Sorted(slices.Values(rig.Numbers(count)))))
}

func TestLookWhoseClientHasGoneCopiesNoLetterAgainAndAgain(t *testing.T) {
	const count = 21
	s := newScene(t)
	d := s.startWithStrictPriorities(count, 400<<10, 0)
	strict, reading, gone := rig.StrictPriorities(s.q+".dead"), make(chan struct{}), make(chan struct{})
	hold := sync.OnceFunc(func() {
		close(reading)
		<-gone
	})
	s.proxy.Filter(func(f *rig.Frame) bool {
		if f.Method() == rig.BasicDeliver {
			hold()
		}
		return strict(f)
	})
	client := s.spawnDead(d, "summary")
	<-reading
	client.Kill()
	close(gone)
	rig.Await(t, "the look to end", func() bool {
		return !slices.ContainsFunc(s.proxy.Connections(), func(name string) bool { return strings.Contains(name, "dead letters") })
	})
	s.AwaitDepth(s.q+".dead", count)
	if copies := s.proxy.Count(rig.BasicPublish); copies >= 2*count {
		t.Errorf("%d copies were made of %d letters", copies, count)
	}
}
