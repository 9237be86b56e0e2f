package pool

import (
	"errors"
	"log/slog"
	"testing"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/test/expect"
)

func TestConnectionLimitIsNamedWhileAnySlotIsRefused(t *testing.T) {
	p := newPool(new(Group), config.Broker{}, slog.New(slog.DiscardHandler))
	defer p.close()
	refusal := errors.New("connection limit (1) is reached")
	first, second := &connectionSlot{}, &connectionSlot{}
	p.noteDial(first, refusal)
	p.noteDial(second, refusal)
	p.noteDial(first, nil)
	expect.Equal(t, p.Status().ConnectionLimit, refusal.Error())
	p.noteDial(second, nil)
	expect.Equal(t, p.Status().ConnectionLimit, "")
}
