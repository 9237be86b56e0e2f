package delay

import (
	"testing"
	"testing/synctest"
	"time"

	"amqp-supervisor/internal/rabbit/topology"
	"amqp-supervisor/test/expect"
)

func TestOnlyAQueueThatWasMadeHoldsAcksBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var vanished string
		q := newSideQueues(nil, nil, func(name string) { vanished = name })
		q.noteExists("old", false)
		q.noteExists("old", true)
		expect.Equal(t, q.untilAck("old"), 0)
		expect.Equal(t, q.untilDurable("old"), topology.DurableAfter) // another replica may have made it just now

		time.Sleep(time.Hour)
		expect.Equal(t, q.untilDurable("old"), 0)
		q.noteMissing("old")
		expect.Equal(t, vanished, "old")
		q.noteExists("old", true)
		q.noteExists("old", false)
		expect.Equal(t, q.untilAck("old"), topology.DurableAfter)
	})
}
