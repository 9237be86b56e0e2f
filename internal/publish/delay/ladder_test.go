package delay

import (
	"math/rand/v2"
	"testing"
	"time"

	"amqp-supervisor/internal/rabbit/topology"
	"amqp-supervisor/test/expect"
)

// descend follows a message down the ladder, where each move takes that long.
func descend(left, perMove time.Duration) (waits int, late time.Duration) {
	for left > 0 {
		left -= topology.DelayLadder[stepFor(left)] + perMove
		waits++
	}
	return waits, -left
}

func TestAStepOfTheLadderTakesOneWait(t *testing.T) {
	for _, delay := range topology.DelayLadder {
		waits, _ := descend(delay-time.Millisecond, 0)
		expect.Equal(t, waits, 1)
	}
}

func TestNoDelayIsLateOrTakesManyWaits(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	for longest, mostWaits := range map[time.Duration]int{time.Minute: 10, 720 * time.Hour: 30, 8760 * time.Hour: 42} {
		for range 100_000 {
			delay := time.Duration(random.Int64N(int64(longest)))
			perMove := time.Duration(random.Int64N(int64(100 * time.Millisecond)))
			if waits, late := descend(delay, perMove); waits > mostWaits || late > overshoot+perMove {
				t.Fatalf("%s takes %d waits, and is %s late", delay, waits, late)
			}
		}
	}
}
