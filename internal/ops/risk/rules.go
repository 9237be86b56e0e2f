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
	delays      harm = iota // or repeats them
	loses                   // whatever else is set
	deadLetters             // so they are lost unless a dead-letter exchange catches them
)

func (r rule) covers(key string) bool { return slices.Contains(strings.Fields(r.keys), key) }

// rules is the table in docs/reference/policies.md. For each key of a policy and each argument, the first that applies decides.
var rules = []rule{
	{"expires", consumed, always, loses, "the queue is deleted with its messages once it has had no consumer for that long, as while the supervisor is down"},
	{"expires", wait, always, loses, "the queue is deleted with the retries that wait in it"},
	{"expires", dead, always, loses, "the queue is deleted with its dead letters"},

	{"message-ttl", consumed, always, deadLetters, "a message is dropped once it has waited that long, as while the handler is down"},
	{"message-ttl", wait, isBelowArgument, delays, "retries come back early, and wait out the rest of their delay in the supervisor"},
	{"message-ttl", dead, always, deadLetters, "dead letters are dropped at that age"},

	{"max-length max-length-bytes", consumed, dropsHead, deadLetters, "once the queue is full, each new message drops the oldest"},
	{"max-length max-length-bytes", wait, dropsHead, delays, "once the queue is full, retries come back early, and wait out the rest of their delay in the supervisor"},
	{"max-length max-length-bytes", dead, dropsHead, deadLetters, "once the queue is full, each new dead letter drops the oldest"},
	{"max-length max-length-bytes", wait | dead, refusesWhenFull, delays, "once the queue is full, failed messages stay unacked and block the consumed queue"},

	{"overflow", consumed, overrulesArgument, deadLetters, "once the queue is full, each new message drops the oldest, although its argument says to refuse"},
	{"overflow", wait, both(isQuorum, dropsHead), loses, "retries return at most once, so one is lost if its queue is full, missing or without a leader just then"},

	{"delivery-limit", consumed, allowsNoReturn, deadLetters, "a message is dropped at its first return, as at any restart"},
	{"delivery-limit", consumed, both(leaks, isLow), delays, "a message that restarts have returned nearly that often is copied, or dead-lettered if it must keep its order"},
	{"delivery-limit", dead, either(isLow, allowsNoReturn), deadLetters, "a dead letter is dropped once other tools, such as the management UI, have looked at it that often"},
	{"delivery-limit", consumed | dead, both(leaks, isNegativeOnUnknownVersion), delays, "RabbitMQ 3 would drop a message at its first return; 2147483647 works on every version"},

	{"consumer-timeout", consumed, isOutlasted, delays, "a message can stay unacked for longer, and then the requests in flight are repeated"},
}

type condition = func(*subject, definitions.Value) bool

func both(a, b condition) condition {
	return func(s *subject, v definitions.Value) bool { return a(s, v) && b(s, v) }
}

func either(a, b condition) condition {
	return func(s *subject, v definitions.Value) bool { return a(s, v) || b(s, v) }
}

func always(*subject, definitions.Value) bool              { return true }
func leaks(s *subject, _ definitions.Value) bool           { return s.leak != nil }
func refusesWhenFull(s *subject, _ definitions.Value) bool { return !s.DropsHead() }
func dropsHead(s *subject, _ definitions.Value) bool       { return s.DropsHead() }
func isQuorum(s *subject, _ definitions.Value) bool        { return s.Type == definitions.Quorum }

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

func isNegativeOnUnknownVersion(s *subject, v definitions.Value) bool {
	limit, _ := v.Int()
	return limit < 0 && s.evidence.Version() == ""
}

func isLow(_ *subject, v definitions.Value) bool {
	limit, _ := v.Int()
	return limit >= 0 && limit < topology.OutOfReach
}

func isOutlasted(s *subject, v definitions.Value) bool {
	ms, _ := v.Int()
	return s.evidence.Config.LongestUnacked() > config.Milliseconds(ms).Seconds()
}

// settingRisks judges the queue's arguments and its policies by the same rules.
func (s *subject) settingRisks() (risks []health.Risk) {
	for _, name := range slices.Sorted(maps.Keys(s.Arguments)) {
		key, isSetting := strings.CutPrefix(name, "x-")
		if r := s.ruleFor(key, s.Arguments[name]); r != nil && isSetting {
			risk := s.risk(r, name, s.Arguments[name])
			risk.Remedy = s.argumentRemedy(r, name)
			risks = append(risks, risk)
		}
	}
	for _, p := range s.Policies {
		for _, key := range slices.Sorted(maps.Keys(p.Definition)) {
			if r := s.ruleFor(key, p.Definition[key]); r != nil {
				risk := s.risk(r, key, p.Definition[key])
				risk.Policy = p.Name
				risk.OperatorPolicy = p.Operator
				risk.Remedy = shield(s, p)
				risks = append(risks, risk)
			}
		}
	}
	return risks
}

func (s *subject) risk(r *rule, name string, value definitions.Value) health.Risk {
	risk := health.Risk{Queue: s.Name, Loses: r.harm == loses, Effect: fmt.Sprintf("with %s: %s, %s", name, strings.Trim(string(value), `"`), r.effect)}
	if r.harm == deadLetters {
		risk.Loses = !s.leak.isDoubtful
		if s.leak.cause != "" {
			risk.Effect += "; " + s.leak.cause
		}
	}
	return risk
}

// argumentRemedy offers no shield: a policy can lower an argument's limit, but never lift it.
func (s *subject) argumentRemedy(r *rule, name string) string {
	change := "without " + name
	switch name {
	case "x-delivery-limit":
		change = "with x-delivery-limit: 2147483647" // with none, RabbitMQ 4 takes 20
	case "x-consumer-timeout":
		change = "with a longer x-consumer-timeout"
	}
	remedy := "have its owner make the queue anew " + change
	if s.role == consumed && s.evidence.Config.Declare {
		remedy = "write the queue's arguments " + change + ", and delete the queue once it is empty so that it is made anew"
	}
	if r.harm == deadLetters && s.leak.remedy != "" {
		return s.leak.remedy + "; or " + remedy
	}
	return remedy
}

func (s *subject) ruleFor(key string, value definitions.Value) *rule {
	if key == "overflow" && value.Text() == "reject-publish" {
		return nil // another policy may overrule it, and is named for that
	}
	for i := range rules {
		if r := &rules[i]; r.roles&s.role != 0 && r.covers(key) && r.when(s, value) && (r.harm != deadLetters || s.leak != nil) {
			return r
		}
	}
	return nil
}
