package engine

import (
	"context"
	"errors"
	"time"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/limits/memlimit"
	"amqp-supervisor/internal/message"
)

// Source is the broker's side of one subscription, and all that the engine knows of a broker. It
// gives its messages to Subscription.Receive, and the engine tells it what becomes of each.
// Packages rabbit/queue and rabbit/stream implement it, each in its type subscription.
//
// All methods but Settle are called under the engine's lock. They must not block or call the engine.
type Source interface {
	// Ack settles a message that the handler has accepted.
	Ack(tag uint64)
	// Settle ends a delivery in any other way, and returns once the broker has what it needs for that,
	// such as a confirmed copy. After an error the message is unacked as before.
	Settle(context.Context, Unacked, Disposition) (Receipt, error)
	// Risk says whether the broker may drop the message if it goes back unacked.
	Risk(*message.Message) Risk
	// State says whether the unacked messages are still ours.
	State() SourceState
}

// SourceState is how far a source can still settle its messages.
type SourceState uint8

const (
	// Open can settle them.
	Open SourceState = iota
	// Revoked may have lost them to another consumer. An ack is worth a try, but a copy could double one.
	Revoked
	// Closed has lost them, and the broker delivers them again.
	Closed
)

// Risk is how soon a message needs a Rescue.
type Risk uint8

const (
	// Safe needs none.
	Safe Risk = iota
	// RescueIfItWaits needs none if the handler takes it at once.
	RescueIfItWaits
	// RescueFirst must not even be tried.
	RescueFirst
)

// Delivery is a message as a source hands it over.
type Delivery struct {
	Message message.Message
	Tag     uint64         // the source's own name for it
	Body    *memlimit.Body // a large body from an inbox, which Message then lacks
	// Requeued says that the broker has delivered this very message before, and got it back unacked.
	Requeued bool
	// Gather keeps it from its turn until EnqueueGathered, for a source that has yet to learn the right order.
	Gather bool

	fingerprint uint64 // 0 until it is worked out
}

// Unacked is a message that is being settled. It belongs to Settle until that returns.
type Unacked struct {
	*message.Message
	Tag      uint64
	Settings *config.Queue
	Parked   *memlimit.Body // if set, the body, which Message then lacks
	// Released ends when the subscription takes no more work, and a copy is no longer worth waiting for.
	Released context.Context
}

// Disposition is what Settle is to do with a message: Reply, RetryAfter, DeadLetter, Requeue, SetAside or Rescue.
type Disposition interface{ isDisposition() }

// Reply sends the handler's answer to the requester.
type Reply struct{ *delivery.Reply }

// RetryAfter has the message delivered again after a delay. It may fail with ErrRetryInPlace.
type RetryAfter struct{ Delay time.Duration }

// DeadLetter ends the message as dead_letter says.
type DeadLetter struct{ Failure message.Failure }

// Requeue puts the message behind those that wait with the broker. It gives up soon if it cannot.
type Requeue struct{ WithoutPriority bool }

// SetAside moves the message to a lane: a place at the source from which it comes again through a
// subscription of AttachLane. Messages of one key should share a lane. It gives up soon if it cannot.
type SetAside struct{ Key string }

// Rescue takes a message out of Risk, as by swapping it for a fresh copy before a delivery limit drops it.
// It gives up soon if it cannot.
type Rescue struct{}

func (Reply) isDisposition()      {}
func (RetryAfter) isDisposition() {}
func (DeadLetter) isDisposition() {}
func (Requeue) isDisposition()    {}
func (SetAside) isDisposition()   {}
func (Rescue) isDisposition()     {}

// ErrRetryInPlace says that the source has nowhere to keep a retry, so the engine has to.
var ErrRetryInPlace = errors.New("the message has to wait in the process")

// Receipt says what a Settle has come to.
type Receipt struct {
	// DeadLettered is set once the message is a dead letter. A Rescue can end so, and a DeadLetter
	// may not yet: the message then comes once more, with PendingReject.
	DeadLettered bool
	InLane       bool   // after SetAside, which may have moved the message to the back of its queue for now
	Cause        string // of a dead letter that the source has decided on
}

// Constraints are what a queue's source has found out about it. The zero value has none.
type Constraints struct {
	RetriesInPlace bool // a copy of a failed message would not be safe
	FixedPrefetch  bool // a new prefetch costs too much to follow the window
	Lanes          Lanes
	AckTimeout     time.Duration // the broker takes back a message that stays unacked for this long
}

// Lanes says whether a source can SetAside.
type Lanes uint8

const (
	// NoLanes is a source that cannot set messages aside.
	NoLanes Lanes = iota
	// LanesOnDemand is one that opens its lanes once Status says WantsLanes.
	LanesOnDemand
	// LanesOpen is one that can do so now.
	LanesOpen
)
