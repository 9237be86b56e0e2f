// Package blame decides what the result of a request means. A failure counts against a
// message only as far as the handler is otherwise working.
//
// The Breaker gathers the evidence, and one table turns it into an action. Nothing here has a
// lock, a clock or I/O.
package blame

import (
	"net/http"
	"slices"

	"amqp-supervisor/internal/engine/delivery"
)

// Action is what to do with a message.
type Action string

// The actions. Only Retry and DeadLetter cost attempts.
const (
	Ack            Action = "ack"
	ReturnToBroker Action = "return to the broker"
	Resend         Action = "resend"         // as soon as the breaker allows
	Isolate        Action = "isolate"        // resend apart from the messages that share the blame
	AwaitEvidence  Action = "await evidence" // decide again once another message has shown how the handler is
	Defer          Action = "defer"          // wait out a retry delay at no cost
	Postpone       Action = "postpone"       // likewise, for as long as the handler asks
	GiveUp         Action = "give up"        // dead-letter it, since it has been postponed for too long
	Retry          Action = "retry"
	DeadLetter     Action = "dead-letter"
)

func (a Action) costsAttempts() bool { return a == Retry || a == DeadLetter }

// Outcome is what an action comes to for the message. Every action that resends it at no cost is a Hold.
func (a Action) Outcome() delivery.Outcome {
	switch a {
	case Ack:
		return delivery.Ack
	case Retry:
		return delivery.Retry
	case Postpone:
		return delivery.Later
	case DeadLetter, GiveUp:
		return delivery.Dead
	default:
		return delivery.Hold
	}
}

// Case is all that the rules know of one message's try.
type Case struct {
	Reach   delivery.Reach
	Outcome delivery.Outcome
	Status  int
	Situation
	Evidence
}

// Situation is what the engine knows.
type Situation struct {
	AttemptsLeft int  // before this try
	Batched      bool // one result stands for several messages
	ChannelLost  bool
	Stopping     bool
	// PrefetchFull says that another message can be had only by moving this one to the back of its queue.
	PrefetchFull bool
	GivenUp      bool // it has been answered with later for all of give_up_after
}

// Evidence is what the breaker knows.
type Evidence struct {
	Cost      int  // in attempts, if the message is to blame: this try, and earlier unanswered ones
	NoOverlap bool // no other request overlapped this one
	// OtherAddresses says that the fault may lie with one of the handler's instances.
	OtherAddresses bool

	// Of a hold answer.
	OwnHold bool // the message keeps drawing holds while others are accepted in between
	WasDown bool // the queue was holding already

	// Of an unanswered try.
	Outage           bool // different messages are unanswered, and none has been answered since
	FirstTime        bool // it is the first since the message's last answer
	FailsAgain       bool // it went alone to a handler that had answered others since its last failure
	Pending          bool // nothing is known yet of how other messages fare
	OthersUnanswered bool // other requests went unanswered beside it
	Overloaded       bool // it timed out beside requests that nearly did
	NeedsComparison  bool // there is no other message to compare with, unless this one goes to the back of its queue
	HandlerDown      bool // the handler turned out to be down afterwards
}

type rule struct {
	when func(Case) bool
	then Action
}

// rules is the table in docs/reference/answers.md. The first that applies decides.
var rules = []rule{
	// A tag means nothing on another channel, and the broker has the message again.
	{func(c Case) bool { return c.ChannelLost }, ReturnToBroker},
	{func(c Case) bool { return c.Outcome == delivery.Ack }, Ack},
	// The handler may be shutting down too.
	{func(c Case) bool { return c.Stopping && c.Outcome != delivery.Dead }, ReturnToBroker},

	{func(c Case) bool { return c.Outcome == delivery.Later && c.GivenUp }, GiveUp},
	{func(c Case) bool { return c.Outcome == delivery.Later }, Postpone},

	// Several messages share a status that may be about one. A 502 is how a proxy reports a crash.
	{func(c Case) bool { return c.OwnHold && c.Status == http.StatusBadGateway && !c.NoOverlap }, Isolate},
	{func(c Case) bool { return c.held() && (!c.OwnHold || c.WasDown) }, Resend},

	{func(c Case) bool { return c.unanswered() && (c.Outage || c.Batched) }, Resend},
	{func(c Case) bool { return c.Pending && !c.FailsAgain }, AwaitEvidence},
	{func(c Case) bool { return c.OthersUnanswered || c.NeedsComparison || c.FirstTime && c.HandlerDown }, Resend},
	{func(c Case) bool { return c.Overloaded || c.FirstTime && c.OtherAddresses }, Resend},

	// From here on the handler works, and the fault is in the request.
	{func(c Case) bool { return c.Batched && (c.held() || c.final()) }, Isolate},
	{func(c Case) bool { return c.held() && !mayBeAboutOneMessage(c.Status) }, Defer},
	{Case.final, DeadLetter},
	// Anything else, such as a plain 500.
	{func(Case) bool { return true }, Retry},
}

// Decide gives the action for a case.
func Decide(c Case) Action {
	first := slices.IndexFunc(rules, func(r rule) bool { return r.when(c) })
	return rules[first].then
}

func (c Case) held() bool       { return c.Outcome == delivery.Hold }
func (c Case) unanswered() bool { return c.Reach == delivery.Unanswered }
func (c Case) final() bool      { return c.Outcome == delivery.Dead || c.Cost >= c.AttemptsLeft }

// mayBeAboutOneMessage leaves out the hold statuses that are about load or a login.
func mayBeAboutOneMessage(status int) bool {
	switch status {
	case http.StatusForbidden, http.StatusNotFound, http.StatusMethodNotAllowed, http.StatusBadGateway:
		return true
	}
	return status/100 == 3
}

// mayMeanOverload reports whether a hold status may come of too many requests. A proxy says 502 when its backend's queue is full.
func mayMeanOverload(status int) bool {
	return status == http.StatusBadGateway || status != http.StatusUnauthorized && !mayBeAboutOneMessage(status)
}
