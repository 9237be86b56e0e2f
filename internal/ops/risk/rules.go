package risk

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/internal/rabbit/definitions"
	"amqp-supervisor/internal/rabbit/topology"
)

type rule struct {
	keys   string // of a policy, with spaces between them; an argument has x- in front
	roles  role
	when   condition
	harm   harm
	effect string
}

// harm is what a setting does to messages.
type harm uint8

const (
	delays            harm = iota // or repeats them
	loses                         // whatever else is set
	losesUnlessCaught             // by a dead-letter exchange
)

func (r rule) covers(key string) bool { return slices.Contains(strings.Fields(r.keys), key) }

// rules is the table in docs/reference/policies.md. For each key of a policy and each argument, the first that applies decides.
var rules = []rule{
	{"expires", due | delayWait, always, loses,
		"the queue is deleted with the delayed messages in it"},
	{"message-ttl", due, always, loses,
		"a delayed message is dropped once it has waited that long for a replica to release it"},
	{"message-ttl", delayWait, isBelowArgument, delays,
		"delayed messages are moved once in each such time, which can make others late"},
	{"max-length max-length-bytes", due, dropsHead, loses,
		"once the queue is full, each delayed message that ends a wait drops the oldest"},
	{"max-length max-length-bytes", due | delayWait | delayDead, refusesWhenFull, delays,
		"once the queue is full, delayed messages are refused or late"},
	{"overflow", delayWait, dropsHead, loses,
		"a delayed message is lost if its due queue is full, missing or without a leader when a wait ends"},
	{"delivery-limit", due, either(isLow, allowsNoReturn), loses,
		"a delayed message is dropped once restarts or lost connections have returned it that often"},

	{"expires", consumed, always, loses,
		"the queue is deleted with its messages once it has had no consumer for that long, as while the supervisor is down"},
	{"expires", wait, always, loses,
		"the queue is deleted with the retries that wait in it"},
	{"expires", dead, always, loses,
		"the queue is deleted with its dead letters"},
	{"expires", lane, always, loses,
		"the lane is deleted with what is set aside in it, as while the supervisor is down"},

	{"expires message-ttl", position, always, loses,
		"the group's position is dropped once no replica has run for that long, and the group then begins at stream.start"},
	{"delivery-limit", position, allowsNoReturn, loses,
		"the group's position is dropped at any restart, and the group then begins at stream.start"},

	{"message-ttl", lane, always, losesUnlessCaught,
		"what is set aside is dropped at that age"},
	{"message-ttl", consumed, always, losesUnlessCaught,
		"a message is dropped once it has waited that long, as while the handler is down"},
	{"message-ttl", wait, isBelowArgument, delays,
		"retries come back early, and wait out the rest of their delay in the supervisor"},
	{"message-ttl", dead, always, losesUnlessCaught,
		"dead letters are dropped at that age"},

	{"max-length max-length-bytes", consumed | lane, dropsHead, losesUnlessCaught,
		"once the queue is full, each new message drops the oldest"},
	{"max-length max-length-bytes", wait, dropsHead, delays,
		"once the queue is full, retries come back early, and wait out the rest of their delay in the supervisor"},
	{"max-length max-length-bytes", dead, dropsHead, losesUnlessCaught,
		"once the queue is full, each new dead letter drops the oldest"},
	{"max-length max-length-bytes", wait | dead, refusesWhenFull, delays,
		"once the queue is full, failed messages stay unacked and block the consumed queue"},

	{"overflow", consumed, overrulesArgument, losesUnlessCaught,
		"once the queue is full, each new message drops the oldest, although its argument says to refuse"},
	{"overflow", wait, both(isQuorum, dropsHead), loses,
		"retries return at most once, so one is lost if its queue is full, missing or without a leader just then"},

	{"delivery-limit", consumed | lane, allowsNoReturn, losesUnlessCaught,
		"a message is dropped at its first return, as at any restart"},
	{"delivery-limit", consumed, both(hasGap, isLow), delays,
		"a message that restarts have returned nearly that often is copied, or dead-lettered if it must keep its order"},
	{"delivery-limit", dead, either(isLow, allowsNoReturn), losesUnlessCaught,
		"a dead letter is dropped once other tools, such as the management UI, have looked at it that often"},
	{"delivery-limit", consumed | dead, both(hasGap, isNegativeOnUnknownVersion), delays,
		"RabbitMQ 3 would drop a message at its first return; 2147483647 works on every version"},

	{"consumer-timeout", consumed, isShorterThanUnacked, delays,
		"a message can stay unacked for longer, and then the requests in flight are repeated"},
}

type condition = func(*queue, definitions.Value) bool

func both(a, b condition) condition {
	return func(q *queue, v definitions.Value) bool { return a(q, v) && b(q, v) }
}

func either(a, b condition) condition {
	return func(q *queue, v definitions.Value) bool { return a(q, v) || b(q, v) }
}

func always(*queue, definitions.Value) bool              { return true }
func hasGap(q *queue, _ definitions.Value) bool          { return q.gap != nil }
func refusesWhenFull(q *queue, _ definitions.Value) bool { return !q.DropsHead() }
func dropsHead(q *queue, _ definitions.Value) bool       { return q.DropsHead() }
func isQuorum(q *queue, _ definitions.Value) bool        { return q.Type == definitions.Quorum }

func overrulesArgument(q *queue, _ definitions.Value) bool {
	return q.IsBounded() && q.DropsHead() && q.Arguments["x-overflow"].Text() == "reject-publish"
}

func isBelowArgument(q *queue, v definitions.Value) bool {
	ttl, _ := v.Int()
	delay, _ := q.Arguments["x-message-ttl"].Int()
	return ttl < delay
}

func allowsNoReturn(q *queue, v definitions.Value) bool {
	limit, _ := v.Int()
	return limit == 0 || limit < 0 && q.evidence.IsVersion3()
}

func isNegativeOnUnknownVersion(q *queue, v definitions.Value) bool {
	limit, _ := v.Int()
	return limit < 0 && q.evidence.Version() == ""
}

func isLow(_ *queue, v definitions.Value) bool {
	limit, _ := v.Int()
	return limit >= 0 && limit < topology.OutOfReach
}

func isShorterThanUnacked(q *queue, v definitions.Value) bool {
	ms, _ := v.Int()
	return q.evidence.Config.LongestUnacked() > config.Milliseconds(ms).Seconds()
}

// settingRisks judges the queue's arguments and its policies by the same rules.
func (q *queue) settingRisks() (risks []health.Risk) {
	for _, name := range slices.Sorted(maps.Keys(q.Arguments)) {
		key, isSetting := strings.CutPrefix(name, "x-")
		if r := q.ruleFor(key, q.Arguments[name]); r != nil && isSetting {
			risk := q.risk(r, name, q.Arguments[name])
			risk.Remedy = q.argumentRemedy(r, name)
			risks = append(risks, risk)
		}
	}
	for _, p := range q.Policies {
		for _, key := range slices.Sorted(maps.Keys(p.Definition)) {
			if r := q.ruleFor(key, p.Definition[key]); r != nil {
				risk := q.risk(r, key, p.Definition[key])
				risk.Policy = p.Name
				risk.OperatorPolicy = p.Operator
				risk.Override = overridingPolicy(q, p)
				risk.Remedy = commandFor(risk.Override)
				risks = append(risks, risk)
			}
		}
	}
	return risks
}

func (q *queue) risk(r *rule, name string, value definitions.Value) health.Risk {
	risk := health.Risk{Queue: q.Name, Loses: r.harm == loses, Effect: fmt.Sprintf("with %s: %s, %s", name, strings.Trim(string(value), `"`), r.effect)}
	risk.Setting = strings.TrimPrefix(name, "x-")
	if r.harm == losesUnlessCaught {
		risk.Loses = !q.gap.isDoubtful
		if q.gap.cause != "" {
			risk.Effect += "; " + q.gap.cause
		}
	}
	return risk
}

func (q *queue) ruleFor(key string, value definitions.Value) *rule {
	if key == "overflow" && value.Text() == "reject-publish" {
		return nil // another policy may overrule it, and is named for that
	}
	for i := range rules {
		r := &rules[i]
		isCaught := r.harm == losesUnlessCaught && q.gap == nil
		if r.roles&q.role != 0 && r.covers(key) && r.when(q, value) && !isCaught {
			return r
		}
	}
	return nil
}
