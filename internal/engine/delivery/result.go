package delivery

import (
	"net/http"
	"strconv"
	"time"
)

// Outcome is what a handler asks for with its status.
type Outcome string

// The outcomes, by their names in on_status and in the metrics.
const (
	Ack   Outcome = "ack"
	Retry Outcome = "retry"
	Hold  Outcome = "hold"
	Dead  Outcome = "dead"
	Later Outcome = "later"

	// Filtered is no answer's: the message was acked with no request.
	Filtered Outcome = "filtered"
)

// Reach is how far a request got.
type Reach uint8

const (
	// Answered means that the handler gave a status.
	Answered Reach = iota
	// Unanswered means that the handler may have seen the request, and did not answer: the
	// connection broke, the time ran out, or a gateway said 504.
	Unanswered
	// NotSent means that the handler cannot have seen the request.
	NotSent
)

// MaxRetryAfter bounds the RetryAfter of any outcome but Later.
const MaxRetryAfter = 5 * time.Minute

// Result is what came of a request.
type Result struct {
	Reach   Reach
	Outcome Outcome // Retry if unanswered; if not sent, Hold, or Dead for a message of which no request can be made
	Status  int     // 0 where there was none
	Reason  string  // safe to show anywhere
	Excerpt string  // the start of a failure's body, for the dead letter alone
	// ErrorOutput is the start of what a FastCGI script wrote to its error stream, whatever the outcome.
	ErrorOutput string

	// These describe an unanswered request.
	TimedOut    bool
	HandlerDown bool // right afterwards, the handler took no connection
	SentTwice   bool // on a kept-alive connection, and again on a new one

	// OtherAddresses says of a failure that the handler has another address, which has not failed.
	OtherAddresses bool
	// RetryAfter is the time that the handler asks for, if it names one.
	RetryAfter time.Duration
	// Each has a result for every message of a batch, after a 207.
	Each []Result
	// Reply is set where an accepted message's requester waits for one.
	Reply *Reply
}

// CappedRetryAfter is RetryAfter as far as a failure can ask for it.
func (r *Result) CappedRetryAfter() time.Duration { return min(r.RetryAfter, MaxRetryAfter) }

// IsUnsendable reports whether the fault is in a message, and nothing has been learnt of the handler.
func (r *Result) IsUnsendable() bool { return r.Reach == NotSent && r.Outcome == Dead }

// IsRefusal reports whether a hold is about load, a login or a handler that is down, and so probably not about the message.
func (r *Result) IsRefusal() bool {
	return r.Outcome == Hold && (r.RetryAfter > 0 || !TurnsAway(r.Status))
}

// TurnsAway reports whether a status may be about one message just as well as about all, as a 404 is.
func TurnsAway(status int) bool {
	return status == http.StatusForbidden || status == http.StatusNotFound || status == http.StatusMethodNotAllowed || status/100 == 3
}

// Label names what came of a request in a word: its status, or why there was none.
func (r *Result) Label() string {
	switch {
	case r.Status != 0:
		return strconv.Itoa(r.Status)
	case r.IsUnsendable():
		return "unsendable"
	case r.Reach == NotSent:
		return "not_sent"
	case r.TimedOut:
		return "timeout"
	default:
		return "broken"
	}
}

// Reply is a handler's answer to a requester.
type Reply struct {
	ContentType     string
	ContentEncoding string
	Body            []byte
}

// ExcerptSize is the most bytes of a Result's Excerpt.
const ExcerptSize = 200
