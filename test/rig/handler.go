package rig

import (
	"bytes"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"slices"
	"sync"
	"testing"
	"time"
)

// Request is one that a Handler has received.
type Request struct {
	*http.Request
	Body   string
	At     time.Time
	Writer http.ResponseWriter // for answers that are more than a status
}

// Attempt is the X-Amqp-Attempt header.
func (r *Request) Attempt() string { return r.Header.Get("X-Amqp-Attempt") }

// Handler is a webhook that remembers its requests. It answers 200 until told otherwise.
type Handler struct {
	Addr string
	TLS  *tls.Config // for the next Start

	t             testing.TB
	mu            sync.Mutex
	server        *http.Server
	stopListening func() error
	answer        func(*Request) int
	requests      []*Request
	accepted      []*Request
	busy, peak    int
	connections   int
}

// NewHandler returns a running handler that stops with the test.
func NewHandler(t testing.TB) *Handler {
	h := &Handler{t: t, Addr: Loopback(FreePort())}
	h.Always(http.StatusOK)
	h.Start()
	t.Cleanup(h.Stop)
	return h
}

// URL is where it listens.
func (h *Handler) URL() string { return "http://" + h.Addr }

// Start listens again after Stop.
func (h *Handler) Start() {
	listener := Listen(h.t, h.Addr)
	if h.TLS != nil {
		listener = tls.NewListener(listener, h.TLS)
	}
	h.server = &http.Server{Handler: h, ReadHeaderTimeout: Patience, ErrorLog: log.New(panicsOnly{}, "", 0), ConnState: func(_ net.Conn, state http.ConnState) {
		h.mu.Lock()
		defer h.mu.Unlock()
		if state == http.StateNew {
			h.connections++
		}
	}}
	go func(server *http.Server) { _ = server.Serve(listener) }(h.server)
	h.stopListening = listener.Close
}

// panicsOnly drops a server's complaints, such as the failed handshakes that tests provoke. A panic is shown:
// an answer that fails its test too late panics, and the run would fail with no word of why.
type panicsOnly struct{}

func (panicsOnly) Write(line []byte) (int, error) {
	if bytes.Contains(line, []byte("panic serving")) {
		return os.Stderr.Write(line)
	}
	return len(line), nil
}

// Stop closes the port and every connection.
func (h *Handler) Stop() {
	_ = h.stopListening()
	h.server.Close()
}

// Answer sets what gives each request its status. It may block. 0 means that it has written the answer itself.
func (h *Handler) Answer(answer func(*Request) int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.answer = answer
}

// Always answers with one status.
func (h *Handler) Always(status int) { h.Answer(func(*Request) int { return status }) }

// Stall keeps requests waiting until release is called, and then answers them and all later ones with its status.
func (h *Handler) Stall() (release func(status int)) {
	released, answer := make(chan struct{}), 0
	h.Answer(func(r *Request) int {
		select {
		case <-released:
			return answer
		case <-r.Context().Done():
			return http.StatusInternalServerError
		}
	})
	return func(status int) {
		answer = status
		close(released)
	}
}

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	request := &Request{Request: r, Body: string(body), At: time.Now(), Writer: w}
	h.mu.Lock()
	h.requests = append(h.requests, request)
	h.busy++
	h.peak = max(h.peak, h.busy)
	answer := h.answer
	h.mu.Unlock()

	status := answer(request)
	h.mu.Lock()
	h.busy--
	if status/100 == 2 {
		h.accepted = append(h.accepted, request)
	}
	h.mu.Unlock()
	if status != 0 {
		w.WriteHeader(status)
	}
}

// Requests lists all so far, in order of arrival.
func (h *Handler) Requests() []*Request {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.requests)
}

// Accepted lists the bodies of the requests that got a 2xx, in that order.
func (h *Handler) Accepted() []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	bodies := make([]string, len(h.accepted))
	for i, r := range h.accepted {
		bodies[i] = r.Body
	}
	return bodies
}

// Load says how many requests were at work at once at the most, and how many connections there have been.
func (h *Handler) Load() (peak, connections int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.peak, h.connections
}

// AwaitRequests waits for at least count requests, and returns all.
func (h *Handler) AwaitRequests(count int) []*Request {
	h.t.Helper()
	if !Poll(Patience, func() bool { return len(h.Requests()) >= count }) {
		h.t.Fatalf("the handler got %d requests, want %d", len(h.Requests()), count)
	}
	return h.Requests()
}

// AwaitAccepted waits until each of the bodies has been accepted.
func (h *Handler) AwaitAccepted(bodies ...string) {
	h.t.Helper()
	var missing []string
	if !Poll(Patience, func() bool {
		accepted := map[string]bool{}
		for _, body := range h.Accepted() {
			accepted[body] = true
		}
		missing = slices.DeleteFunc(slices.Clone(bodies), func(body string) bool { return accepted[body] })
		return len(missing) == 0
	}) {
		h.t.Fatalf("the handler never accepted %d messages, such as %.80q", len(missing), missing[0])
	}
}
