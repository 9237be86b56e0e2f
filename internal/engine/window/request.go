package window

import "time"

// Traits are what the caller knows of a request as it starts.
type Traits struct {
	Unusual      bool // a probe, or one that must run alone: its latency says nothing of the load
	AfterRefusal bool // the latest answer was a refusal
}

// Request is what Start knew of a request, for End to take back.
type Request struct {
	number         uint64
	began          time.Time
	round          uint64
	sampled        bool    // it is in its round's sample
	size           float64 // of the window
	acceptedBefore int
	afterRefusal   bool
}

// Signal is what a result says of the handler's load.
type Signal uint8

const (
	// Ignored is a result that says nothing of the load.
	Ignored Signal = iota
	// Accepted is an ack.
	Accepted
	// Postponed is a later, which shows a working handler that may have skipped the work.
	Postponed
	// Refused is a status that can mean too many requests.
	Refused
	// TimedOut is a timeout beside other requests that were slow too, or got no answer.
	TimedOut
)

// Result is how a request ended.
type Result struct {
	Signal     Signal
	RetryAfter time.Duration // the break that a refusal asks of the whole queue
}
