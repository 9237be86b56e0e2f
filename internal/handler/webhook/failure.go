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

// The time for all that is asked of a handler after a failure. It is part of delivery.SendMargin.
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

// isDialError reports whether no socket came about.
func isDialError(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "dial"
}

// failed describes a request that got no status. sentBefore says that it had gone out already,
// on a kept-alive connection that broke.
func (t *try) failed(ctx context.Context, address netip.Addr, err error, sentBefore bool) delivery.Result {
	result := delivery.Result{Reach: delivery.Unanswered, Outcome: delivery.Retry, Reason: "handler closes the connection without an answer"}
	unsent, deadline := transport.IsNotSent(err), time.Now().Add(followUpTime)
	closed := errors.Is(err, transport.ErrHungUp) || errors.Is(err, transport.ErrClosedEarly) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET)
	garbled := errors.Is(err, transport.ErrUnreadable)
	switch {
	case unsent && sentBefore:
		result.HandlerDown = true
	case unsent:
		result = t.cannotConnect(err)
	case errors.Is(err, os.ErrDeadlineExceeded):
		result.TimedOut, result.Reason = true, fmt.Sprintf("handler does not answer within its timeout of %s", t.queue.Handler.Timeout)
	default:
		if !closed {
			result.Reason = "request to the handler failed: " + err.Error()
		}
		result.SentTwice, result.HandlerDown = sentBefore, !t.link.endpoint.Reachable(ctx, t.link.protocol, address, deadline)
	}
	// What comes back, or answers a probe, may be another server.
	if unsent || result.HandlerDown || garbled || t.Caution == delivery.CheckFirst {
		t.link.noteSpoke(false)
	}
	if (closed || garbled) && !sentBefore {
		if reason := t.link.mismatch(ctx, address, deadline); reason != "" {
			return notSent(reason)
		}
	}
	return result
}
