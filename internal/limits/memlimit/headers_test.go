package memlimit

import (
	"fmt"
	"math"
	"testing"
	"time"

	"amqp-supervisor/internal/message"
	"amqp-supervisor/test/expect"
)

func TestParkedHeadersKeepEveryType(t *testing.T) {
	values := []any{
		nil, false, "", "\xff", []byte{0}, int8(-1), uint8(0), int16(2), uint16(3), int32(4), uint32(5), int64(math.MinInt64),
		float32(0.1), math.NaN(), math.Copysign(0, -1), message.Decimal{Scale: 2, Value: 314}, time.Unix(1<<50, 0), time.Unix(-1<<40, 0),
		message.Headers{}, message.Headers{"": nil, "deep": []any{nil, message.Headers{"a": "b"}}}, []any{},
	}
	b := small()
	for _, value := range values {
		parked := b.NewShare().KeepOrPark(message.Headers{"h": value}, b.counts.BufferSize())
		got, err := parked.Headers()
		expect.Equal(t, err, nil)
		expect.Equal(t, len(got), 1)
		expect.Equal(t, fmt.Sprintf("%T %[1]v", got["h"]), fmt.Sprintf("%T %[1]v", value))
		parked.Free()
	}
	requireEmpty(t, b)
}
