package webhook

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"

	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/handler/fastcgi"
	"amqp-supervisor/internal/handler/transport"
)

// The time for the checks that follow a failed request: whether the handler is reachable, and what it speaks.
// It is part of delivery.SendMargin.
const followUpTime = time.Second

func notSent(reason string) delivery.Result {
	return delivery.Result{Reach: delivery.NotSent, Outcome: delivery.Hold, Reason: reason}
}

func (c *Client) cannotConnect(err error) delivery.Result {
	if script, is := errors.AsType[*fastcgi.ScriptError](err); is {
		return notSent(script.Error())
	}
	if errors.Is(err, syscall.ECONNREFUSED) {
		return notSent("handler refuses connections")
	}
	return notSent("cannot connect to the handler: " + err.Error() + c.certificateNote(err))
}

// isDialError reports whether no connection could be opened.
func isDialError(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "dial"
}

// failed describes a request that got no status. sentBefore says that it had gone out already,
// on a kept-alive connection that broke.
func (t *try) failed(ctx context.Context, address netip.Addr, err error, sentBefore bool) delivery.Result {
	result := delivery.Result{Reach: delivery.Unanswered, Outcome: delivery.Retry, Reason: "handler closes the connection without an answer"}
	deadline := time.Now().Add(followUpTime)
	unsent := transport.IsNotSent(err)
	closed := errors.Is(err, transport.ErrHungUp) || errors.Is(err, transport.ErrClosedEarly) ||
		errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET)
	garbled := errors.Is(err, transport.ErrUnreadable)
	switch {
	case unsent && sentBefore:
		result.HandlerDown = true
	case unsent:
		result = t.cannotConnect(err)
	case errors.Is(err, os.ErrDeadlineExceeded):
		result.TimedOut = true
		result.Reason = fmt.Sprintf("handler does not answer within its timeout of %s", t.queue.Handler.Timeout)
	default:
		if !closed {
			result.Reason = "request to the handler failed: " + err.Error()
		}
		result.SentTwice = sentBefore
		result.HandlerDown = !t.link.endpoint.Reachable(ctx, t.link.protocol, address, deadline)
	}
	// After an outage another server may listen at the address, so its protocol has to be checked again.
	if unsent || result.HandlerDown || garbled || t.Caution == delivery.CheckFirst {
		t.link.setProtocolConfirmed(false)
	}
	if (closed || garbled) && !sentBefore {
		if reason := t.link.mismatch(ctx, address, deadline); reason != "" {
			return notSent(reason)
		}
	}
	return result
}
