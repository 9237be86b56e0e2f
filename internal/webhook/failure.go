package webhook

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"syscall"
	"time"

	"amqp-supervisor/internal/delivery"
	"amqp-supervisor/internal/fastcgi"
	"amqp-supervisor/internal/transport"
)

// The time for all that is asked of a handler after a failure. It is part of delivery.SendMargin.
const followUpTime = time.Second

func notSent(reason string) delivery.Result {
	return delivery.Result{Reach: delivery.NotSent, Outcome: delivery.Hold, Reason: reason}
}

func cannotConnect(err error) delivery.Result {
	if script, is := errors.AsType[*fastcgi.ScriptError](err); is {
		return notSent(script.Error())
	}
	if errors.Is(err, syscall.ECONNREFUSED) {
		return notSent("handler refuses connections")
	}
	return notSent("cannot connect to the handler: " + err.Error())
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
		result = cannotConnect(err)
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

const wantsTLS = "handler expects TLS; start handler.url with https://"

// protocolRefusals are what servers say in a 400 to a request in the wrong protocol. Taken as a
// verdict on the message, it would send the whole queue to its dead letters.
var protocolRefusals = [...]struct{ says, reason string }{
	{"Client sent an HTTP request to an HTTPS server", wantsTLS},                                               // Go
	{"The plain HTTP request was sent to HTTPS port", wantsTLS},                                                // nginx
	{"speaking plain HTTP to an SSL-enabled server port", wantsTLS},                                            // Apache
	{"This combination of host and port requires TLS", wantsTLS},                                               // Tomcat
	{"request was sent to an HTTP/2 only endpoint", "handler speaks only HTTP/2; set handler.protocol: http2"}, // Kestrel
}

// wrongProtocol is the reason for a hold if the answer is about the protocol and not the message. Otherwise it is empty.
func (t *try) wrongProtocol(ctx context.Context, address netip.Addr) string {
	if t.answer.Status == http.StatusHTTPVersionNotSupported || t.answer.Status == http.StatusUpgradeRequired {
		return t.link.otherProtocol(ctx, address, time.Now().Add(followUpTime))
	}
	if t.answer.Status == http.StatusBadRequest {
		for _, refusal := range protocolRefusals {
			// A handler may echo the message, which may say anything.
			if says := []byte(refusal.says); bytes.Contains(t.answer.Body, says) && !bytes.Contains(t.draft.Body, says) && !bytes.Contains(t.draft.Header, says) {
				return refusal.reason
			}
		}
	}
	t.link.noteSpoke(true)
	return ""
}
