package stream

import (
	"testing"

	"amqp-supervisor/test/expect"
)

// A leader has carried out two requests, and lost the lead before it could ack them.
func TestTheLastOfTwoReturnedSeeksStands(t *testing.T) {
	next := &term{position: position{SeekID: "second"}}
	next.receive(received{record{Seek: &seekRequest{ID: "first", Offset: 900}}, 1})
	next.receive(received{record{Seek: &seekRequest{ID: "second", Offset: 5}}, 2})
	expect.Equal(t, next.move.Offset, int64(5))
}
