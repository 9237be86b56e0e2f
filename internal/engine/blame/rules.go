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
	GiveUp         Action = "give up"        // dead-letter it, since its free tries have gone on for too long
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
	GivenUp      bool // it has been postponed, or has failed among accepted messages, for all of give_up_after
	KeyIsDown    bool // different messages of its key of fair_by are refused, and none is accepted
	ProbesItsKey bool // and it is to stay here, for that key's next try
	KnownBad     bool // it has been charged for a failure among accepted messages
}

// Evidence is what the breaker knows.
type Evidence struct {
	Cost      int  // in attempts, if the message is to blame: this try, and earlier unanswered ones
	NoOverlap bool // no other request overlapped this one
	// OtherAddresses says that the fault may lie with one of the handler's instances.
	OtherAddresses bool

	// Own says that the message keeps failing in this way while others are accepted in between.
	Own bool
	// Outage says that other messages fail too, and none has got through since.
	Outage bool

	// Of an unanswered try.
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
	{Case.isCutShort, ReturnToBroker},
	{func(c Case) bool { return c.Outcome == delivery.Ack }, Ack},
	{func(c Case) bool { return c.GivenUp && c.mayGoRoundForEver() }, GiveUp},
	{func(c Case) bool { return c.Outcome == delivery.Later }, Postpone},

	{Case.needsEvidence, AwaitEvidence},
	{Case.mayBeTheHandlersFault, Resend},
	{Case.mayBeAnotherMessagesFault, Isolate},

	// From here on the fault is in the message.
	{Case.isOwnRefusal, Defer},
	{Case.final, DeadLetter},
	{func(Case) bool { return true }, Retry},
}

// Decide gives the action for a case.
func Decide(c Case) Action {
	first := slices.IndexFunc(rules, func(r rule) bool { return r.when(c) })
	return rules[first].then
}

func (c Case) drewHold() bool   { return c.Outcome == delivery.Hold }
func (c Case) unanswered() bool { return c.Reach == delivery.Unanswered }
func (c Case) final() bool      { return c.Outcome == delivery.Dead || c.Cost >= c.AttemptsLeft }

// isCutShort covers a lost channel, after which the broker has the message again, and a shutdown, which the handler may share.
func (c Case) isCutShort() bool {
	return c.ChannelLost || c.Stopping && c.Outcome != delivery.Ack && c.Outcome != delivery.Dead
}

// mayGoRoundForEver reports whether the try is free, although other messages are accepted.
func (c Case) mayGoRoundForEver() bool {
	return c.Outcome == delivery.Later || !c.Outage && !c.Batched && (c.isOwnRefusal() || c.Overloaded)
}

func (c Case) needsEvidence() bool { return c.Pending && !c.FailsAgain && !c.Outage && !c.Batched }

func (c Case) mayBeTheHandlersFault() bool {
	switch {
	case c.mayBeACrashBehindAProxy(), c.unanswered() && c.Own:
		return false
	case c.Outage:
		return true
	case c.unanswered():
		isExcused := c.FirstTime && (c.HandlerDown || c.OtherAddresses)
		return isExcused || c.Batched || c.OthersUnanswered || c.NeedsComparison || c.Overloaded
	default:
		return c.drewHold() && (!c.Own || c.ProbesItsKey)
	}
}

func (c Case) mayBeAnotherMessagesFault() bool {
	return c.mayBeACrashBehindAProxy() || c.Batched && (c.drewHold() || c.final())
}

// mayBeACrashBehindAProxy reports whether another request in flight may be why this one keeps drawing a 502.
func (c Case) mayBeACrashBehindAProxy() bool {
	return c.drewHold() && c.Own && c.Status == http.StatusBadGateway && !c.NoOverlap && !c.KeyIsDown
}

// isOwnRefusal is for statuses about load or a login, which never cost an attempt. Nor does a 502 that a whole key draws.
func (c Case) isOwnRefusal() bool {
	return c.drewHold() && c.Own && !delivery.TurnsAway(c.Status) && (c.Status != http.StatusBadGateway || c.KeyIsDown)
}
