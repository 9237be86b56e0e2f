package sim

import (
	"context"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/handler/balance"
	"amqp-supervisor/internal/handler/webhook"
)

// Condition is how the handler treats every request.
type Condition string

// The conditions.
const (
	Working   Condition = "working"
	Refusing  Condition = "refusing"  // connections
	Forwarder Condition = "forwarder" // connections are accepted and closed
	Busy      Condition = "busy"      // 503
	Hanging   Condition = "hanging"
	Erring    Condition = "erring" // 500
)

// A working handler goes by the first word of a body. Three digits are the status to answer,
// and any word but those and these is accepted.
const (
	Crash    = "crash"  // kills the handler, which is back after RestartTime
	Crash502 = "proxy"  // likewise, behind a proxy that answers 502 meanwhile
	Break    = "break"  // breaks its own connection
	Hang     = "hang"   // is never answered
	Freeze   = "freeze" // keeps every request from being answered, for three timeouts
	Flaky    = "flaky"  // draws a 500 at its first attempt
	Slow     = "slow"   // takes SlowTime
	NotDue   = "later"  // is answered with later, for as many seconds from its first try as its second word says
)

// How long things take.
const (
	RestartTime = 2 * time.Second
	SlowTime    = 5 * time.Minute
	WorkTime    = 20 * time.Millisecond
)

// Try is a message in a request that may have reached the handler.
type Try struct {
	Body     string
	Attempt  int
	At       time.Time
	Beside   int       // other messages in flight when it began
	During   Condition // the handler's when it began; a frozen one is Hanging
	Ended    bool
	EndedAt  time.Time
	Status   int
	TimedOut bool
	Reach    delivery.Reach
	Accepted bool
	Held     bool
	Returned bool // to a quorum queue, before this try
}

// Handler is a scripted handler. It is safe for concurrent use.
type Handler struct {
	// OnTry sees each try as it begins. Set it before the first.
	OnTry func(Try)

	mu          sync.Mutex
	condition   Condition
	killed      chan struct{} // closed when the requests in flight break
	downUntil   time.Time
	proxied     bool
	frozenUntil time.Time
	inFlight    int
	tries       []*Try
	workers
	script    Script
	instances *balance.Balancer
}

func newHandler() *Handler {
	return &Handler{OnTry: func(Try) {}, instances: balance.New("", nil, nil), condition: Working, killed: make(chan struct{})}
}

// Set changes the handler's condition. Going down breaks the requests in flight.
func (h *Handler) Set(c Condition) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.condition = c
	if c == Refusing || c == Forwarder {
		h.kill()
	}
}

func (h *Handler) conditionAt(now time.Time) Condition {
	if h.condition == Working && now.Before(h.frozenUntil) {
		return Hanging
	}
	return h.condition
}

func (h *Handler) kill() {
	close(h.killed)
	h.killed = make(chan struct{})
}

// Tries lists all so far, in the order of their start.
func (h *Handler) Tries() []Try {
	h.mu.Lock()
	defer h.mu.Unlock()
	tries := make([]Try, len(h.tries))
	for i, try := range h.tries {
		tries[i] = *try
	}
	return tries
}

// TriesOf lists those of one message.
func (h *Handler) TriesOf(body string) []Try {
	return slices.DeleteFunc(h.Tries(), func(try Try) bool { return try.Body != body })
}

// Accepted lists the bodies that were accepted.
func (h *Handler) Accepted() (bodies []string) {
	for _, try := range h.Tries() {
		if try.Accepted {
			bodies = append(bodies, try.Body)
		}
	}
	return bodies
}

// Kind is the first word of a body.
func Kind(body string) string {
	kind, _, _ := strings.Cut(body, " ")
	return kind
}

func answer(status int) delivery.Result {
	result := delivery.Result{Outcome: webhook.Classify(status, nil), Status: status, Reason: "handler answers " + strconv.Itoa(status)}
	if status == http.StatusGatewayTimeout {
		result.Reach = delivery.Unanswered
	}
	return result
}

var (
	notSent  = delivery.Result{Reach: delivery.NotSent, Outcome: delivery.Hold, Reason: "refused"}
	broken   = delivery.Result{Reach: delivery.Unanswered, Outcome: delivery.Retry, Reason: "broken"}
	crashed  = delivery.Result{Reach: delivery.Unanswered, Outcome: delivery.Retry, Reason: "broken", HandlerDown: true}
	timedOut = delivery.Result{Reach: delivery.Unanswered, Outcome: delivery.Retry, Reason: "timed out", TimedOut: true}
)

type sender struct {
	*Handler
	timeout time.Duration
}

func (sender) Addresses() []delivery.Address                        { return nil }
func (sender) Close()                                               {}
func (sender) Scratch(*delivery.Message, int, func() io.Reader) int { return 0 }
func (sender) BatchSize(*delivery.Message) int                      { return 1 }

func (s sender) Send(ctx context.Context, r delivery.Request) delivery.Result {
	s.mu.Lock()
	instances := s.instances
	s.mu.Unlock()
	result, _ := instances.Send(ctx, r.Messages, func(balance.Route) (delivery.Result, bool) {
		result := s.sendToOne(ctx, r)
		return result, result.Reach != delivery.NotSent
	})
	return result
}

func (s sender) sendToOne(ctx context.Context, r delivery.Request) delivery.Result {
	s.mu.Lock()
	now := time.Now()
	killed := s.killed
	during := s.conditionAt(now)
	result, takes := s.plan(r, now)
	var tries []*Try
	if result.Reach != delivery.NotSent {
		for _, m := range r.Messages {
			tries = append(tries, &Try{
				Body: string(m.Body), Attempt: m.Attempts + 1, Returned: m.Returns > 0,
				At: now, During: during, Beside: s.inFlight + len(r.Messages) - 1,
			})
		}
	}
	s.tries = append(s.tries, tries...)
	s.inFlight += len(tries)
	s.mu.Unlock()
	for _, try := range tries {
		s.OnTry(*try)
	}

	if takes > s.timeout {
		result = timedOut
		takes = s.timeout
	}
	select {
	case <-time.After(takes):
	case <-killed:
		if result.Reach != delivery.NotSent {
			result = s.afterCrash()
		}
	case <-ctx.Done():
		result = broken
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	s.inFlight -= len(tries)
	for _, try := range tries {
		try.Ended = true
		try.Reach = result.Reach
		try.EndedAt = time.Now()
		try.Status = result.Status
		try.TimedOut = result.TimedOut
		try.Accepted = result.Outcome == delivery.Ack
		try.Held = result.Outcome == delivery.Hold
	}
	return result
}

func (h *Handler) afterCrash() delivery.Result {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.proxied {
		return answer(502)
	}
	return crashed
}

// plan says what comes of a request and when, unless the handler is killed first. In a batch,
// the first message that is not accepted decides.
func (s sender) plan(r delivery.Request, now time.Time) (delivery.Result, time.Duration) {
	const never = 1000 * time.Hour
	restarting := now.Before(s.downUntil)
	switch {
	case restarting && s.proxied:
		return answer(502), time.Millisecond
	case restarting, s.condition == Refusing, s.condition == Forwarder && r.Caution == delivery.CheckFirst:
		return notSent, time.Millisecond
	case s.condition == Forwarder:
		return crashed, time.Millisecond
	case s.condition == Busy:
		return answer(503), time.Millisecond
	case s.condition == Erring:
		return answer(500), WorkTime
	case s.conditionAt(now) == Hanging:
		return timedOut, never
	}
	if s.script != nil {
		return s.script(r, now)
	}
	for _, m := range r.Messages {
		switch kind := Kind(string(m.Body)); kind {
		case Crash, Crash502:
			s.downUntil = now.Add(RestartTime)
			s.proxied = kind == Crash502
			time.AfterFunc(WorkTime/4, func() {
				s.mu.Lock()
				defer s.mu.Unlock()
				s.kill()
			})
			return crashed, never
		case Break:
			return broken, WorkTime
		case Freeze:
			s.frozenUntil = now.Add(3 * s.timeout)
			return timedOut, never
		case Hang:
			return timedOut, never
		case Slow:
			return answer(200), SlowTime
		case NotDue:
			if left := s.untilDue(string(m.Body), now); left > 0 {
				return delivery.Result{Outcome: delivery.Later, Status: 202, RetryAfter: left, Reason: "handler answers 202"}, WorkTime
			}
		case Flaky:
			if m.Attempts == 0 {
				return answer(500), WorkTime
			}
		default:
			if status, err := strconv.Atoi(kind); err == nil && len(kind) == 3 {
				return answer(status), WorkTime
			}
		}
	}
	return s.work(now)
}

func (h *Handler) untilDue(body string, now time.Time) time.Duration {
	wait, _ := time.ParseDuration(strings.Fields(body)[1] + "s")
	if first := slices.IndexFunc(h.tries, func(try *Try) bool { return try.Body == body }); first >= 0 {
		wait -= now.Sub(h.tries[first].At)
	}
	return wait
}
