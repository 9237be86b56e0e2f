package topology

import (
	"math"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/rabbit/definitions"
)

const (
	// NoLimit stands for a limit that a queue does not have.
	NoLimit = -1
	// OutOfReach is a delivery limit that is as good as none.
	OutOfReach = 100_000

	defaultDeliveryLimit = 20 // from RabbitMQ 4 on
	// Where policies cannot be seen, one may set a limit as low as this.
	lowDeliveryLimit = 3
)

// Traits are what a queue's kind and settings mean for its messages. Where the broker reveals
// nothing, they are those of the riskier kind.
type Traits struct {
	Type            string // empty if unknown
	MayAutoDelete   bool   // it goes with its last consumer
	Expires         bool   // it goes once it has had no consumer for a while, whoever asks about it
	SingleActive    bool
	ConsumerTimeout time.Duration
	MessageTTL      time.Duration // 0 where none is known
	// DeliveryLimit is how often a message may be returned, as far as is known. LowestDeliveryLimit
	// allows for a policy that cannot be seen.
	DeliveryLimit, LowestDeliveryLimit int64

	Bounded     bool // it can be full, by MaxLength or in bytes
	MaxLength   int64
	LimitsBytes bool
	DropsHead   bool // when full, instead of refusing
	// Full says that it drops its head so soon that a copy or a returned message would cost another.
	Full bool

	DeadLettering DeadLettering

	NoWaitQueues  bool   // they are refused, or would lose messages
	WhyNoLanes    string // empty where fair_by may set messages aside
	DeadMayDrop   bool   // the dead queue may drop its oldest letter for a new one
	DeadMaxLength int64
	// DeadExpiry is how long a classic dead queue lasts unless it is asked about. It is 0 where the queue
	// seems to expire after an unknown time, and NoLimit where it does not, or asking would not help.
	DeadExpiry time.Duration
	// DeadDeliveryLimit is how often a dead letter is known to survive being returned: 0 where policies cannot be seen.
	DeadDeliveryLimit int64
	// WaitDeliveryLimit is the lowest that any wait queue may have, also by a policy that cannot be seen.
	WaitDeliveryLimit int64
}

// DeadLettering is where the broker sends a message that is rejected.
type DeadLettering struct {
	Exchange    string
	HasExchange bool // if not, a policy that cannot be seen may still give it one
	Key         string
	HasKey      bool // if not, a message keeps its own
	// Definitions is nil where policies and bindings cannot be seen.
	Definitions *definitions.Definitions
}

// MayExist reports whether the queue has, or may have, a dead-letter exchange.
func (d DeadLettering) MayExist() bool { return d.HasExchange || d.Definitions == nil }

// KeysFor gives the routing keys under which a message with these is dead-lettered.
func (d DeadLettering) KeysFor(own []string) []string {
	if d.HasKey {
		return []string{d.Key}
	}
	return own
}

// SurelyKeeps reports whether a message that is rejected under a key is known to reach a queue.
func (d DeadLettering) SurelyKeeps(key string) bool {
	return d.HasExchange && d.Definitions.SurelyRoutes(d.Exchange, d.KeysFor([]string{key})[0])
}

func (k Knowledge) deadLettering(q *definitions.Settings) DeadLettering {
	d := DeadLettering{Definitions: k.Definitions}
	d.Exchange, d.HasExchange = q.Text("dead-letter-exchange")
	d.Key, d.HasKey = q.Text("dead-letter-routing-key")
	return d
}

// Assumed gives a queue's traits before anything has been seen of it.
func Assumed(q *config.Queue) Traits {
	return Knowledge{Plan: new(For(q, nil)), Found: new(Found)}.Traits(time.Time{})
}

// Traits works out the consumed queue's traits from all that is known.
func (k Knowledge) Traits(now time.Time) Traits {
	q, sure := k.Queue()
	_, expires := q.Limit("expires")
	_, limitsBytes := q.Limit("max-length-bytes")
	t := Traits{
		Type:              q.Type,
		MayAutoDelete:     q.AutoDelete || !sure && q.Type != definitions.Quorum,
		Expires:           expires && q.Type == definitions.Quorum,
		SingleActive:      string(q.Arguments["x-single-active-consumer"]) == "true",
		ConsumerTimeout:   config.DefaultConsumerTimeout,
		Bounded:           q.IsBounded(),
		MaxLength:         maxLength(&q),
		LimitsBytes:       limitsBytes,
		DropsHead:         q.DropsHead(),
		DeadLettering:     k.deadLettering(&q),
		DeadMaxLength:     NoLimit,
		DeadExpiry:        NoLimit,
		DeadDeliveryLimit: k.deadDeliveryLimit(),
		WaitDeliveryLimit: k.waitDeliveryLimit(),
	}
	if ms, set := q.Limit("consumer-timeout"); set && ms > 0 {
		t.ConsumerTimeout = config.Milliseconds(ms)
	}
	if ms, set := q.Limit("message-ttl"); set && ms > 0 {
		t.MessageTTL = config.Milliseconds(ms)
	}
	t.DeliveryLimit, t.LowestDeliveryLimit = k.deliveryLimits(&q)
	t.NoWaitQueues = k.lacksWaitQueues(&t, now)
	t.WhyNoLanes = k.whyNoLanes(&t)
	if k.Plan.Dead != nil {
		dead := k.Side(*k.Plan.Dead)
		mayBeBounded := dead.IsBounded() || k.Definitions == nil
		t.DeadMayDrop = dead.DropsHead() && mayBeBounded
		t.DeadMaxLength = maxLength(&dead)
		t.DeadExpiry = k.deadExpiry(&dead)
	}
	return t
}

// lacksWaitQueues reports whether any wait queue is refused, or would lose retries. One for high
// priorities counts only once it exists, since the ordinary one can stand in for it.
func (k Knowledge) lacksWaitQueues(target *Traits, now time.Time) bool {
	for _, wait := range k.Plan.Waits {
		if k.Found.Sides[wait.Name].Refusal != nil || k.losesRetries(wait, target, now) {
			return true
		}
	}
	for _, high := range k.Plan.HighWaits {
		if k.Found.Sides[high.Name].Arguments != nil && k.losesRetries(high, target, now) {
			return true
		}
	}
	return false
}

func (k Knowledge) deadExpiry(dead *definitions.Settings) time.Duration {
	ms, expires := dead.Limit("expires")
	switch {
	case dead.Type != definitions.Classic:
		return NoLimit
	case expires:
		return config.Milliseconds(ms)
	case k.Definitions == nil && !k.Found.Sides[dead.Name].vanished[0].IsZero():
		return 0
	default:
		return NoLimit
	}
}

func (k Knowledge) deadDeliveryLimit() int64 {
	var dead definitions.Settings
	listed, isListed := k.listed(k.Plan.OwnersDead)
	switch {
	case k.Definitions != nil && k.Plan.Dead != nil:
		dead = k.Side(*k.Plan.Dead)
	case isListed:
		dead = k.settings(listed)
	default:
		return 0
	}
	limit, _ := k.deliveryLimits(&dead)
	if limit == NoLimit {
		return math.MaxInt32
	}
	return limit
}

func (k Knowledge) waitDeliveryLimit() int64 {
	limit := int64(math.MaxInt32)
	for _, planned := range slices.Concat(k.Plan.Waits, k.Plan.HighWaits) {
		if _, lowest := k.deliveryLimits(new(k.Side(planned))); lowest != NoLimit {
			limit = min(limit, lowest)
		}
	}
	return limit
}

func maxLength(q *definitions.Settings) int64 {
	if length, set := q.Limit("max-length"); set {
		return length
	}
	return NoLimit
}

// deliveryLimits does not ask for the type: only a quorum queue counts returns, so on any other no
// message ever nears the limit.
func (k Knowledge) deliveryLimits(q *definitions.Settings) (known, lowest int64) {
	known, set := q.Limit("delivery-limit")
	switch {
	case set && known < 0 && k.IsVersion3():
		return 0, 0 // RabbitMQ 3 takes a negative limit for none left, and drops at the first return
	case set && !q.IsSure("delivery-limit") && !k.IsVersion3() && (known < 0 || known > defaultDeliveryLimit):
		// Of several tied policies, the broker may have chosen one that leaves the default in force.
		return defaultDeliveryLimit, defaultDeliveryLimit
	case set:
		return max(known, NoLimit), max(known, NoLimit)
	case k.IsVersion3():
		known = NoLimit
	default:
		known = defaultDeliveryLimit
	}
	if k.Definitions == nil {
		return known, lowDeliveryLimit
	}
	return known, known
}

func (k Knowledge) losesRetries(planned Queue, target *Traits, now time.Time) bool {
	wait := k.Side(planned)
	_, expires := wait.Limit("expires")
	// An unseen policy shows on the dead queue, which is there from the start, before it costs a retry.
	if k.Definitions == nil && k.Plan.Dead != nil {
		expires = k.Found.Sides[k.Plan.Dead.Name].KeepsVanishing(now)
	}
	atMostOnce := wait.Type != definitions.Quorum || wait.DropsHead()
	isDeleted := k.Found.Sides[planned.Name].KeepsVanishing(now) || expires && wait.Type == definitions.Quorum
	return isDeleted || atMostOnce && target.RefusesWhenFull()
}

// RefusesWhenFull reports whether a retry may find no room. Only at-least-once tries again then.
func (t Traits) RefusesWhenFull() bool { return t.Bounded && !t.DropsHead }

// LosesRetriesIn judges a wait queue that has just been found, by its arguments alone.
func (t Traits) LosesRetriesIn(arguments amqp.Table) bool {
	return !IsQuorum(arguments) && t.RefusesWhenFull()
}

// CountsReturns reports whether returning a message to the queue may use up a delivery limit.
func (t Traits) CountsReturns() bool {
	return t.Type != definitions.Classic && t.LowestDeliveryLimit != NoLimit && t.LowestDeliveryLimit < OutOfReach
}
