package webhook

import (
	"bytes"
	"context"
	"net/http"
	"net/netip"
	"time"

	"amqp-supervisor/internal/engine/delivery"
)

const wantsTLS = "handler expects TLS; start handler.url with https://"

// serverAnswers are what a proxy or a server says in the handler's place. Taken as the handler's
// verdict, they would send a whole queue to its dead letters, ack a message that has failed, or hide one that crashes the handler.
var serverAnswers = [...]struct {
	status int
	says   string // part of the body
	means  func(*try) delivery.Result
}{
	{400, "Client sent an HTTP request to an HTTPS server", holdFor(wantsTLS)},                                               // Go
	{400, "The plain HTTP request was sent to HTTPS port", holdFor(wantsTLS)},                                                // nginx
	{400, "speaking plain HTTP to an SSL-enabled server port", holdFor(wantsTLS)},                                            // Apache
	{400, "This combination of host and port requires TLS", holdFor(wantsTLS)},                                               // Tomcat
	{400, "request was sent to an HTTP/2 only endpoint", holdFor("handler speaks only HTTP/2; set handler.protocol: http2")}, // Kestrel
	{400, "400 The SSL certificate error", certificateRefused},                                                               // nginx
	{400, "400 No required SSL certificate was sent", certificateRefused},                                                    // nginx
	{503, "reset reason: connection termination", brokeOff},                                                                  // Envoy
	{503, "reset reason: remote reset", brokeOff},                                                                            // Envoy, over HTTP/2
	{200, "POST Content-Length of ", phpAnsweredFirst},
}

func holdFor(reason string) func(*try) delivery.Result {
	return func(t *try) delivery.Result {
		return delivery.Result{Outcome: delivery.Hold, Status: t.answer.Status, Reason: reason}
	}
}

// brokeOff is for a proxy that has passed the request on, and got no answer.
func brokeOff(t *try) delivery.Result {
	return delivery.Result{
		Reach: delivery.Unanswered, Outcome: delivery.Retry, Status: t.answer.Status,
		Reason: "the proxy says that the handler broke off the request",
	}
}

// certificateRefused also gives up the kept connections, which would go on presenting that certificate after its renewal.
func certificateRefused(t *try) delivery.Result {
	t.pool.KeepOnly(nil)
	return notSent("the handler asks for a valid client certificate; " + t.describeCertificate())
}

// phpAnsweredFirst is a dead letter, since every further attempt would run the script and hide its status again.
func phpAnsweredFirst(t *try) delivery.Result {
	return delivery.Result{
		Outcome: delivery.Dead, Status: t.answer.Status,
		Reason: "PHP's warning about post_max_size sends a 200 before the script runs, so its status is not known; set display_errors = Off in php.ini",
	}
}

// serverAnswer gives the meaning of an answer that is not the handler's own.
func (t *try) serverAnswer(ctx context.Context, address netip.Addr) (result delivery.Result, found bool) {
	status := t.answer.Status
	if status == http.StatusHTTPVersionNotSupported || status == http.StatusUpgradeRequired {
		reason := t.link.otherProtocol(ctx, address, time.Now().Add(followUpTime))
		return holdFor(reason)(t), reason != ""
	}
	for i := range serverAnswers {
		if known := &serverAnswers[i]; known.status == status && t.answerSays(known.says) {
			return known.means(t), true
		}
	}
	if t.link.usesTLS && t.isAboutCertificate(status) {
		return certificateRefused(t), true
	}
	t.link.setProtocolConfirmed(true)
	return delivery.Result{}, false
}

// answerSays reports whether the answer's body has the words, and the request does not: a handler may echo the message, which may say anything.
func (t *try) answerSays(words string) bool {
	if len(t.answer.Body) < len(words) {
		return false
	}
	wanted := []byte(words)
	return bytes.Contains(t.answer.Body, wanted) && !bytes.Contains(t.buffer.Body, wanted) && !bytes.Contains(t.buffer.Header, wanted)
}
