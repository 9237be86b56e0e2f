package delivery

import "time"

// Outcome is what a handler asks for with its status.
type Outcome string

// The outcomes, by their names in on_status and in the metrics.
const (
	Ack   Outcome = "ack"
	Retry Outcome = "retry"
	Hold  Outcome = "hold"
	Dead  Outcome = "dead"
	Later Outcome = "later"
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

// LongestBreak bounds the RetryAfter of any outcome but Later.
const LongestBreak = 5 * time.Minute

// Result is what came of a request.
type Result struct {
	Reach   Reach
	Outcome Outcome // Retry if unanswered, Hold if not sent
	Status  int     // 0 where there was none
	Reason  string  // safe to show anywhere
	Excerpt string  // the start of a failure's body, for the dead letter alone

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

// Reply is a handler's answer to a requester.
type Reply struct {
	ContentType     string
	ContentEncoding string
	Body            []byte
}

// ExcerptSize is the most bytes of a Result's Excerpt.
const ExcerptSize = 200
