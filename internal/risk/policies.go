package risk

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/definitions"
	"amqp-supervisor/internal/health"
	"amqp-supervisor/internal/topology"
)

type rule struct {
	keys   string // of a policy, with spaces between them
	roles  role
	when   func(*subject, definitions.Value) bool
	loses  bool
	effect string
}

func (r rule) covers(key string) bool { return slices.Contains(strings.Fields(r.keys), key) }

// rules is the table in docs/policies.md. For each key of a policy, the first that applies decides.
var rules = []rule{
	{"expires", consumed, always, true, "the queue is deleted with its messages once it has had no consumer for that long, as while the supervisor is down"},
	{"expires", wait, always, true, "the queue is deleted with the retries that wait in it"},
	{"expires", dead, always, true, "the queue is deleted with its dead letters"},

	{"message-ttl", consumed, discards, true, "a message is dropped once it has waited that long, as while the handler is down"},
	{"message-ttl", wait, isBelowArgument, false, "retries come back early, and wait out the rest of their delay in the supervisor"},
	{"message-ttl", dead, always, true, "dead letters are dropped at that age"},

	{"max-length max-length-bytes", consumed, both(dropsHead, discards), true, "once the queue is full, each new message drops the oldest"},
	{"max-length max-length-bytes", wait, dropsHead, false, "once the queue is full, retries come back early, and wait out the rest of their delay in the supervisor"},
	{"max-length max-length-bytes", dead, dropsHead, true, "once the queue is full, each new dead letter drops the oldest"},
	{"max-length max-length-bytes", wait | dead, always, false, "once the queue is full, failed messages stay unacked and block the consumed queue"},

	{"overflow", consumed, both(overrulesArgument, discards), true, "once the queue is full, each new message drops the oldest, although its argument says to refuse"},
	{"overflow", wait, both(isQuorum, dropsHead), true, "retries return at most once, so one is lost if its queue is full, missing or without a leader just then"},

	{"delivery-limit", consumed, both(discards, allowsNoReturn), true, "a message is dropped at its first return, as at any restart"},
	{"delivery-limit", consumed, both(discards, isLow), false, "a message that restarts have returned nearly that often is copied, or dead-lettered if it must keep its order"},
	{"delivery-limit", dead, either(isLow, allowsNoReturn), true, "a dead letter is dropped once other tools, such as the management UI, have looked at it that often"},

	{"consumer-timeout", consumed, isOutlasted, false, "a message can stay unacked for longer, and then the requests in flight are repeated"},
}

type condition = func(*subject, definitions.Value) bool

func both(a, b condition) condition {
	return func(s *subject, v definitions.Value) bool { return a(s, v) && b(s, v) }
}

func either(a, b condition) condition {
	return func(s *subject, v definitions.Value) bool { return a(s, v) || b(s, v) }
}

func always(*subject, definitions.Value) bool        { return true }
func discards(s *subject, _ definitions.Value) bool  { return !s.HasDeadLetterExchange() }
func dropsHead(s *subject, _ definitions.Value) bool { return s.DropsHead() }
func isQuorum(s *subject, _ definitions.Value) bool  { return s.Type == definitions.Quorum }

func overrulesArgument(s *subject, _ definitions.Value) bool {
	return s.IsBounded() && s.DropsHead() && s.Arguments["x-overflow"].Text() == "reject-publish"
}

func isBelowArgument(s *subject, v definitions.Value) bool {
	ttl, _ := v.Int()
	delay, _ := s.Arguments["x-message-ttl"].Int()
	return ttl < delay
}

func allowsNoReturn(s *subject, v definitions.Value) bool {
	limit, _ := v.Int()
	return limit == 0 || limit < 0 && s.evidence.IsVersion3()
}

func isLow(_ *subject, v definitions.Value) bool {
	limit, _ := v.Int()
	return limit >= 0 && limit < topology.OutOfReach
}

func isOutlasted(s *subject, v definitions.Value) bool {
	ms, _ := v.Int()
	return s.evidence.Config.LongestUnacked() > config.Milliseconds(ms).Seconds()
}

func (s *subject) policyRisks() (risks []health.Risk) {
	for _, p := range s.Policies {
		for _, key := range slices.Sorted(maps.Keys(p.Definition)) {
			if r := s.ruleFor(key, p.Definition[key]); r != nil {
				risks = append(risks, health.Risk{
					Queue: s.Name, Policy: p.Name, OperatorPolicy: p.Operator, Loses: r.loses,
					Effect: fmt.Sprintf("with %s: %s, %s", key, strings.Trim(string(p.Definition[key]), `"`), r.effect), Remedy: shield(s, p),
				})
			}
		}
	}
	return risks
}

func (s *subject) ruleFor(key string, value definitions.Value) *rule {
	if key == "overflow" && value.Text() == "reject-publish" {
		return nil // another policy may overrule it, and is named for that
	}
	for i := range rules {
		if r := &rules[i]; r.roles&s.role != 0 && r.covers(key) && r.when(s, value) {
			return r
		}
	}
	return nil
}
