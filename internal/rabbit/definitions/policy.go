package definitions

import (
	"slices"
	"strings"
	"time"

	"github.com/dlclark/regexp2/v2"
)

// Policy is a policy or an operator policy.
type Policy struct {
	Name       string `json:"name"`
	Pattern    string `json:"pattern"`
	ApplyTo    string `json:"apply-to"`
	Priority   Value  `json:"priority"`
	Definition Table  `json:"definition"`
	Operator   bool   `json:"-"`

	pattern *regexp2.Regexp // nil if it cannot be read
}

// AddPolicy adds a policy.
func (d *Definitions) AddPolicy(p Policy, operator bool) {
	// Go's own regexp lacks the lookahead of a common pattern such as ^(?!amq\.).
	if pattern, err := regexp2.Compile(p.Pattern, regexp2.RE2); err == nil {
		pattern.MatchTimeout = time.Second
		p.pattern = pattern
	}
	p.Operator = operator
	d.Policies = append(d.Policies, &p)
}

// Rank is the policy's priority, which is 0 unless it is given.
func (p *Policy) Rank() int64 {
	rank, _ := p.Priority.Int()
	return rank
}

// Unreadable reports whether the policy's pattern is in a dialect that cannot be matched here.
func (p *Policy) Unreadable() bool { return p.pattern == nil }

func (p *Policy) matches(name string) bool {
	if p.pattern == nil {
		return false
	}
	matched, _ := p.pattern.MatchString(name) // on a timeout there is no match, as with the broker
	return matched
}

// A policy that has any key which a queue's type does not support does not apply to that queue at all.
var unsupportedKeys = map[string][]string{
	Classic: {
		"delivery-limit", "dead-letter-strategy", "max-in-memory-length", "max-in-memory-bytes", "target-group-size",
		"max-age", "stream-max-segment-size-bytes", "initial-cluster-size",
	},
	Quorum: {
		"max-priority", "queue-mode", "queue-master-locator", "ha-mode", "ha-params", "ha-sync-mode", "ha-promote-on-shutdown", "ha-promote-on-failure",
		"max-age", "stream-max-segment-size-bytes", "initial-cluster-size",
	},
}

func (p *Policy) appliesTo(q *Queue, version3 bool) bool {
	if version3 && q.Type == Classic && p.Definition["queue-leader-locator"] != nil {
		return false
	}
	return slices.Contains([]string{"", "all", "queues", q.Type + "_queues"}, p.ApplyTo) &&
		!slices.ContainsFunc(unsupportedKeys[q.Type], func(key string) bool { return p.Definition[key] != nil }) &&
		p.matches(q.Name)
}

// alternateExchange is where an exchange surely sends what it cannot route, or empty.
func (d *Definitions) alternateExchange(e Exchange) string {
	if own := e.Arguments["alternate-exchange"]; own != nil {
		return own.Text()
	}
	tied := d.highest(func(p *Policy) bool {
		return !p.Operator && slices.Contains([]string{"", "all", "exchanges"}, p.ApplyTo) && p.matches(e.Name)
	})
	alternate := ""
	for i, p := range tied {
		named := p.Definition["alternate-exchange"].Text()
		if i > 0 && named != alternate {
			return ""
		}
		alternate = named
	}
	return alternate
}

// highest gives the policies of the highest priority among those that apply.
func (d *Definitions) highest(applies func(*Policy) bool) (best []*Policy) {
	for _, p := range d.Policies {
		switch {
		case len(best) > 0 && p.Rank() < best[0].Rank(), !applies(p):
		case len(best) > 0 && p.Rank() > best[0].Rank():
			best = []*Policy{p}
		default:
			best = append(best, p)
		}
	}
	return best
}

// Settings is a queue with the policies that apply to it.
type Settings struct {
	Queue
	// Policies has the policy of highest priority, and then the operator policy of highest priority.
	// Where several tie, the broker may choose any, so all are here, and the riskier reading counts.
	Policies []*Policy
}

// Settings finds the policies of a queue. With nil definitions it finds none.
func (d *Definitions) Settings(q Queue, version3 bool) Settings {
	s := Settings{Queue: q}
	if d == nil {
		return s
	}
	for _, operator := range []bool{false, true} {
		best := d.highest(func(p *Policy) bool { return p.Operator == operator && p.appliesTo(&q, version3) })
		s.Policies = append(s.Policies, best...)
	}
	return s
}

// Limit is the lowest of the argument and the policies for a key such as "max-length". A negative
// value, which stands for no limit, counts only if there is no other.
func (s *Settings) Limit(key string) (lowest int64, set bool) {
	lowest, set = s.Arguments["x-"+key].Int()
	for _, p := range s.Policies {
		n, isNumber := p.Definition[key].Int()
		isLower := !set || lowest < 0 || n >= 0 && n < lowest
		if isNumber && isLower {
			lowest = n
			set = true
		}
	}
	return lowest, set
}

// IsSure reports whether a key is set whichever of several tied policies the broker has chosen.
func (s *Settings) IsSure(key string) bool {
	return s.Arguments["x-"+key] != nil || slices.ContainsFunc(s.Policies, func(p *Policy) bool { return s.allTiedSet(p, key) })
}

// allTiedSet reports whether p and all policies that tie with it set the key.
func (s *Settings) allTiedSet(p *Policy, key string) bool {
	return p.Definition[key] != nil && !slices.ContainsFunc(s.Policies, func(tied *Policy) bool {
		return tied.Operator == p.Operator && tied.Definition[key] == nil
	})
}

// Text is the value in force for a key such as "dead-letter-exchange". The argument wins, except
// for the overflow of a quorum queue.
func (s *Settings) Text(key string) (text string, set bool) {
	value := s.Arguments["x-"+key]
	if value != nil && (key != "overflow" || s.Type != Quorum) {
		return value.Text(), true
	}
	var dropping *Policy // sets drop-head, and so wins over the policies that tie with it
	for _, p := range s.Policies {
		switch {
		case key == "overflow" && p.Definition[key].Text() == "drop-head":
			value = p.Definition[key]
			dropping = p
		case s.allTiedSet(p, key) && (dropping == nil || dropping.Operator != p.Operator):
			value = p.Definition[key]
		}
	}
	return value.Text(), value != nil
}

// PoliciesDiffer reports whether tied policies differ on a key that no argument sets.
func (s *Settings) PoliciesDiffer(key string) bool {
	differs := func(p *Policy) bool {
		return !p.Operator && !slices.Equal(p.Definition[key], s.Policies[0].Definition[key])
	}
	return s.Arguments["x-"+key] == nil && slices.ContainsFunc(s.Policies, differs)
}

// DropsHead reports whether the queue, once full, drops its oldest message instead of refusing a new one.
func (s *Settings) DropsHead() bool {
	overflow, _ := s.Text("overflow")
	if s.Type == Quorum {
		return overflow != "reject-publish" // it does not know reject-publish-dlx
	}
	return !strings.HasPrefix(overflow, "reject-publish")
}

// IsBounded reports whether the queue can be full.
func (s *Settings) IsBounded() bool {
	_, byCount := s.Limit("max-length")
	_, byBytes := s.Limit("max-length-bytes")
	return byCount || byBytes
}

// HasDeadLetterExchange reports whether what the queue gives up on goes to an exchange.
func (s *Settings) HasDeadLetterExchange() bool {
	_, set := s.Text("dead-letter-exchange")
	return set
}
