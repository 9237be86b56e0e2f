package webhook

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/http2"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/message"
	"amqp-supervisor/test/expect"
	"amqp-supervisor/test/rig"
)

const hungUp = "handler closes the connection without an answer"

func accepting(http.ResponseWriter, *http.Request) {}

func poison() []*delivery.Message { return items(message.Message{Body: []byte("poison")}) }

func TestEachWayCarriesTheSameSignedRequest(t *testing.T) {
	onEachWay(t, func(t *testing.T, w way) {
		type request struct {
			*http.Request
			body []byte
		}
		got := make(chan request, 1)
		s := w.serve(t, func(_ http.ResponseWriter, r *http.Request) { got <- request{r, rig.Must(io.ReadAll(r.Body))(t)} })
		c := s.client("/a%2Fb/{routing_key}?t={type}&x=%7B", "handler: {signing_secrets: [whsec_a2V5], headers: {Host: app.test, X-Own: a b, User-Agent: ''}}")
		for _, size := range []int{0, 5, 0xFFFF, 0x10000, 2 << 20} {
			m := items(message.Message{
				RoutingKey: "../é ?#", Body: bytes.Repeat([]byte{byte(size)}, size), Headers: message.Headers{"h": strings.Repeat("v", 300)},
				Properties: message.Properties{ContentType: "text/plain", ContentEncoding: "gzip:UTF-8", MessageID: "m", Type: "a&b=c"},
			})
			expect.Equal(t, c.try(m), delivery.Result{Outcome: delivery.Ack, Status: 200})
			r := <-got
			want, _ := encoded(t, c, m)
			expect.Equal(t, []string{r.Method, r.Host, r.URL.RequestURI()}, []string{"POST", "app.test", "/a%2Fb/..%2F%C3%A9%20%3F%23?t=a%26b%3Dc&x=%7B"})
			expect.Equal(t, r.Header.Get("Webhook-Signature"), sign("key", r.Request, r.body))
			expect.Equal(t, bytes.Equal(r.body, m[0].Body) && r.ContentLength == int64(size), true)
			for _, name := range []string{"Webhook-Signature", "Webhook-Timestamp", "Content-Length"} {
				r.Header.Del(name)
				want.Header.Del(name)
			}
			expect.Equal(t, r.Header, want.Header)
			expect.Equal(t, r.ProtoMajor == 2, w.protocol == config.ProtocolHTTP2)
		}
	})
}

func TestEachWayGivesAStatusItsOutcome(t *testing.T) {
	onEachWay(t, func(t *testing.T, w way) {
		s := w.serve(t, oblige(t))
		c := s.client("/", "handler: {on_status: {202: later}}")
		for status, want := range map[int]delivery.Outcome{
			200: delivery.Ack, 204: delivery.Ack, 202: delivery.Later, 302: delivery.Hold, 400: delivery.Dead, 404: delivery.Hold,
			429: delivery.Hold, 500: delivery.Retry, 503: delivery.Hold, 504: delivery.Retry,
		} {
			got := c.try(asking(status, "because"))
			if got.Outcome != want || got.Status != status || (got.Reach == delivery.Unanswered) != (status == 504) ||
				want != delivery.Ack && (got.RetryAfter != 7*time.Second || got.Excerpt != "because") {
				t.Errorf("%d: got %+v, want %s", status, got, want)
			}
		}
		expect.Equal(t, s.connections() == 1, w.keepsConnections())
	})
}

func TestEachWayBoundsAnAnswer(t *testing.T) {
	onEachWay(t, func(t *testing.T, w way) {
		replying := w.serve(t, oblige(t)).client("/", "reply: true")
		largest := strings.Repeat("r", MaxReplySize)
		if got := replying.try(asking(201, largest)); got.Reply == nil || got.Reply.ContentType != "text/x-answer" || string(got.Reply.Body) != largest {
			t.Errorf("the largest reply: got %s, %s", got.Outcome, got.Reason)
		}
		expect.Equal(t, replying.try(asking(200, largest+"r")), delivery.Result{Outcome: delivery.Dead, Status: 200, Reason: "handler's reply exceeds the limit of 1 MiB"})
		expect.Equal(t, replying.try(asking(500, largest)).Excerpt, largest[:delivery.ExcerptSize])

		got := w.serve(t, func(w http.ResponseWriter, _ *http.Request) {
			for i := range 70 {
				w.Header().Set(fmt.Sprint("X-", i), strings.Repeat("v", 1000))
			}
		}).client("/", "").try(blank(1))
		if got.Reach != delivery.Unanswered || !strings.Contains(got.Reason, "headers exceed 64 KiB") {
			t.Errorf("large headers: got %+v", got)
		}
	})
}

func TestEachWayTakesAnAnswerThatComesBeforeALargeBody(t *testing.T) {
	onEachWay(t, func(t *testing.T, w way) {
		c := w.serve(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusRequestEntityTooLarge) }).client("/", "")
		expect.Equal(t, c.try(items(message.Message{Body: make([]byte, 16<<20)})).Status, 413)
	})
}

func TestEachWayFinishesARequestThatIsAcceptedEarly(t *testing.T) {
	onEachWay(t, func(t *testing.T, w way) {
		const size = 8 << 20
		received := make(chan int64, 1)
		c := w.serve(t, func(w http.ResponseWriter, r *http.Request) {
			controller := http.NewResponseController(w)
			_ = controller.EnableFullDuplex() // HTTP/1.1 alone needs it
			_ = controller.Flush()
			count, _ := io.Copy(io.Discard, r.Body)
			received <- count
		}).client("/", "")
		// Behind a proxy, the rest has a second. Past that the message must not count as accepted.
		if got := c.try(items(message.Message{Body: make([]byte, size)})); got.Outcome == delivery.Ack || !w.proxied {
			expect.Equal(t, []int64{int64(got.Status), <-received}, []int64{200, size})
		}
	})
}

func TestEachWayTimesOutAndIsAborted(t *testing.T) {
	onEachWay(t, func(t *testing.T, w way) {
		arrived := make(chan struct{}, 2)
		s := w.serve(t, func(_ http.ResponseWriter, r *http.Request) {
			if r.ContentLength > 0 {
				arrived <- struct{}{}
				<-t.Context().Done()
			}
		})
		c := s.client("/", "")
		mustAccept(t, c, 1)
		ctx, cancel := context.WithCancel(t.Context())
		go func() { <-arrived; cancel() }()
		if got := c.Send(ctx, delivery.Request{Messages: poison()}); got.Reach != delivery.Unanswered || got.TimedOut {
			t.Errorf("aborted: got %+v", got)
		}
		expect.Equal(t, c.Send(ctx, delivery.Request{Messages: poison()}).Reach, delivery.NotSent)

		c = s.client("/", "handler: {timeout: 2s}")
		expect.Equal(t, c.try(poison()),
			delivery.Result{Reach: delivery.Unanswered, Outcome: delivery.Retry, TimedOut: true, Reason: "handler does not answer within its timeout of 2s"})
		mustAccept(t, c, 1)
	})
}

func TestEachWayTellsWhetherTheHandlerMayHaveSeenARequest(t *testing.T) {
	onEachWay(t, func(t *testing.T, w way) {
		var s *server
		var tries atomic.Int32
		var dies atomic.Bool
		ready := make(chan struct{})
		s = w.serve(t, func(_ http.ResponseWriter, r *http.Request) {
			if <-ready; r.ContentLength > 0 {
				if tries.Add(1); dies.Load() {
					s.Close()
				}
				s.hangUp()
			}
		})
		close(ready)
		c := s.client("/", "")
		for _, caution := range []delivery.Caution{delivery.Routine, delivery.NewConnection, delivery.CheckFirst} {
			mustAccept(t, c, 1)
			twice := caution == delivery.Routine && w.keepsConnections()
			expect.Equal(t, c.Send(t.Context(), delivery.Request{Messages: poison(), Caution: caution}),
				delivery.Result{Reach: delivery.Unanswered, Outcome: delivery.Retry, SentTwice: twice, Reason: hungUp})
			expect.Equal(t, tries.Swap(0) == 2, twice)
		}

		mustAccept(t, c, 1)
		dies.Store(true)
		expect.Equal(t, c.try(poison()), delivery.Result{Reach: delivery.Unanswered, Outcome: delivery.Retry, HandlerDown: true, Reason: hungUp})
		got := c.try(blank(1))
		if got.Reach != delivery.NotSent || got.Outcome != delivery.Hold || !w.socket && !w.proxied && got.Reason != "handler refuses connections" {
			t.Errorf("afterwards: got %+v", got)
		}
	})
}

func TestOnEachWayAStaleConnectionCostsNoAttempt(t *testing.T) {
	onEachWay(t, func(t *testing.T, w way) {
		var s *server
		var requests atomic.Int32
		seen, ready := make(chan string, 3), make(chan struct{})
		s = w.serve(t, func(_ http.ResponseWriter, r *http.Request) {
			seen <- r.Header.Get("X-Amqp-Attempt") + " " + r.Header.Get("X-Amqp-Redelivered")
			if <-ready; requests.Add(1) == 2 && w.keepsConnections() {
				s.hangUp()
			}
		})
		close(ready)
		mustAccept(t, s.client("/", ""), 2)
		if expect.Equal(t, []string{<-seen, <-seen}, []string{"1 false", "1 false"}); w.keepsConnections() {
			expect.Equal(t, <-seen, "1 true")
		}
	})
}

func TestEachWayFindsOutAForwarderWithNoHandler(t *testing.T) {
	onEachWay(t, func(t *testing.T, w way) {
		s := w.serve(t, accepting)
		s.closeEachConnection()
		c := s.client("/", "")
		// A handshake shows it before any request.
		if got := c.try(blank(1)); got.Reach != delivery.NotSent && !got.HandlerDown {
			t.Errorf("with no check: %+v", got)
		}
		got := c.Send(t.Context(), delivery.Request{Messages: blank(1), Caution: delivery.CheckFirst})
		if hasHandshake := w.tls || w.protocol == config.ProtocolHTTP2; got.Reach != delivery.NotSent || !hasHandshake && !strings.Contains(got.Reason, "forwarder") {
			t.Errorf("with a check: %+v", got)
		}
	})
}

func TestEachWayRunsRequestsSideBySide(t *testing.T) {
	onEachWay(t, func(t *testing.T, w way) {
		const count = 20
		var together, senders sync.WaitGroup
		together.Add(count)
		s := w.serve(t, func(http.ResponseWriter, *http.Request) {
			together.Done()
			together.Wait()
		})
		c := s.client("/", "")
		for range count {
			senders.Go(func() { expect.Equal(t, c.try(blank(1)).Outcome, delivery.Ack) })
		}
		senders.Wait()
		expect.Equal(t, s.connections(), map[bool]int{true: 1, false: count}[w.protocol == config.ProtocolHTTP2])
	})
}

func TestEachWayLeavesAnOldConnection(t *testing.T) {
	onEachWay(t, func(t *testing.T, w way) {
		s := w.serve(t, accepting)
		c := s.client("/", "handler: {max_connection_age: 1ms}")
		rig.Await(t, "a second connection", func() bool {
			mustAccept(t, c, 1)
			return s.connections() > 1
		})
	})
}

func TestAnotherProtocolIsAHoldThatNamesIt(t *testing.T) {
	onEachWay(t, func(t *testing.T, w way) {
		s := w.serve(t, func(_ http.ResponseWriter, r *http.Request) {
			if r.Method != "PRI" { // Go hands HTTP/2's preface on
				t.Errorf("the handler was called with %s", r.Method)
			}
		}, func(web *http.Server) { web.DisableGeneralOptionsHandler = true })
		for protocol := range protocolTitles {
			// Behind a proxy only a handshake can tell.
			if protocol == w.protocol || w.tls && protocol == config.ProtocolFastCGI || w.proxied && protocol == config.ProtocolHTTP1 {
				continue
			}
			got := s.clientSpeaking(protocol, "/", "").try(poison())
			if got.Reach != delivery.NotSent || got.Outcome != delivery.Hold || !w.proxied && !strings.HasSuffix(got.Reason, "set handler.protocol: "+w.protocol) {
				t.Errorf("speaking %s: got %+v", protocol, got)
			}
		}
	})
}

func TestAnAnswerAboutTheProtocolIsNoVerdictOnTheMessage(t *testing.T) {
	s := ways["http1 by TLS"].serve(t, accepting)
	expect.Equal(t, newClient(t, "http://"+s.Addr().String(), "").try(poison()), delivery.Result{Outcome: delivery.Hold, Status: 400, Reason: wantsTLS})
	expect.Equal(t, newClient(t, obliging(t), "").try(asking(400, serverAnswers[0].says)).Outcome, delivery.Dead)

	s = ways["http2"].serve(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusHTTPVersionNotSupported) }, func(web *http.Server) {
		web.Protocols.SetHTTP1(true)
		web.DisableGeneralOptionsHandler = true
	})
	expect.Equal(t, s.clientSpeaking(config.ProtocolHTTP1, "/", "").try(poison()),
		delivery.Result{Outcome: delivery.Hold, Status: 505, Reason: "handler speaks HTTP/2 and not HTTP/1.1; set handler.protocol: http2"})
}

func TestAMessageThatBreaksAHandlerOfBothProtocolsIsStillToBlame(t *testing.T) {
	s := ways["http2"].serve(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }, func(web *http.Server) { web.Protocols.SetHTTP1(true) })
	for _, protocol := range []string{config.ProtocolHTTP1, config.ProtocolHTTP2} {
		if got := s.clientSpeaking(protocol, "/", "").try(poison()); got.Reach != delivery.Unanswered || got.HandlerDown {
			t.Errorf("%s: got %+v", protocol, got)
		}
	}
}

func TestHTTP2KeepsToTheServersLimitOnStreams(t *testing.T) {
	for _, name := range []string{"http2", "http2 by TLS"} {
		const count = 12
		var together, senders sync.WaitGroup
		together.Add(count)
		c := ways[name].serve(t, func(_ http.ResponseWriter, r *http.Request) {
			if r.ContentLength > 0 {
				together.Done()
				together.Wait()
			}
		}, func(web *http.Server) { web.HTTP2 = &http.HTTP2Config{MaxConcurrentStreams: 2} }).client("/", "")
		// These come before the server's limit is known.
		for range count {
			senders.Go(func() { expect.Equal(t, c.try(blank(1)), delivery.Result{Outcome: delivery.Ack, Status: 200}) })
		}
		senders.Wait()
		for range count {
			senders.Go(func() { expect.Equal(t, c.try(poison()), delivery.Result{Outcome: delivery.Ack, Status: 200}) })
		}
		senders.Wait()
	}
}

func TestHeadersPastAnHTTP2ServersLimitDraw431(t *testing.T) {
	for _, name := range []string{"http2", "http2 by TLS"} {
		c := ways[name].serve(t, accepting, func(web *http.Server) { web.MaxHeaderBytes = 1024 }).client("/", "")
		mustAccept(t, c, 1)
		got := c.try(items(message.Message{Headers: message.Headers{"a": strings.Repeat("x", 5500)}}))
		if got.Status != http.StatusRequestHeaderFieldsTooLarge || got.Outcome != delivery.Retry {
			t.Errorf("%s: got %+v", name, got)
		}
		mustAccept(t, c, 1)
	}
}

func TestARequestAfterAGoAwayWasNotSent(t *testing.T) {
	listener := rig.Listen(t, rig.Loopback(rig.FreePort()))
	defer listener.Close()
	turnAway := func(socket net.Conn) {
		defer socket.Close()
		_, _ = io.CopyN(io.Discard, socket, int64(len(http2.ClientPreface)))
		framer := http2.NewFramer(socket, socket)
		_ = framer.WriteSettings()
		for frame, err := framer.ReadFrame(); err == nil; frame, err = framer.ReadFrame() {
			if frame.Header().Type == http2.FrameHeaders {
				_ = framer.WriteGoAway(0, http2.ErrCodeNo, nil)
			}
		}
	}
	go func() {
		for socket, err := listener.Accept(); err == nil; socket, err = listener.Accept() {
			go turnAway(socket)
		}
	}()
	got := newClient(t, "http://"+listener.Addr().String(), "handler: {protocol: http2}").try(blank(1))
	expect.Equal(t, got, notSent("cannot connect to the handler: it shuts the HTTP/2 connection down before the request"))
}

func TestARefusedClientCertificateIsAHold(t *testing.T) {
	for name, w := range ways {
		// In 1.3 the client learns of a refusal only after it has sent its request.
		for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
			if !w.tls {
				break
			}
			c := w.serve(t, accepting, func(web *http.Server) {
				web.TLSConfig.ClientAuth, web.TLSConfig.MaxVersion = tls.RequireAnyClientCert, version
			}).client("/", "")
			for _, size := range []int{0, 100 << 10, 1 << 20} {
				if got := c.try(items(message.Message{Body: make([]byte, size)})); got.Reach != delivery.NotSent || !strings.Contains(got.Reason, "tls") {
					t.Errorf("%s, %s, %d bytes: got %+v", name, tls.VersionName(version), size, got)
				}
			}
		}
	}
}
