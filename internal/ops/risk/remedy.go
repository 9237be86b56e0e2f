package risk

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/internal/rabbit/definitions"
)

// Where the policies cannot be seen, this should outrank them.
const priorityOverUnseen = 1000

// overridingPolicy makes a policy that takes p's place on the queue. Only one policy
// applies to a queue, so the new one keeps all that is harmless in p. A nil p is one that cannot be seen.
func overridingPolicy(q *queue, p *definitions.Policy) health.Override {
	e := q.evidence
	name := "supervisor-" + q.Name
	pattern := "^" + regexp.QuoteMeta(q.Name) + "$"
	switch {
	case q.role == lane:
		name = "supervisor-" + e.Config.WorkQueue() + "-set-aside"
		pattern = "^" + regexp.QuoteMeta(e.Config.SidePrefix) + `\.set-aside\.[0-9]+$`
	case q.role&delayed != 0:
		name = "supervisor-" + e.Config.Name
		pattern = "^" + regexp.QuoteMeta(e.Config.Name) + `(\.dead|\.wait\..+)?$`
	case q.isOurs():
		name = "supervisor-" + e.Config.WorkQueue() + "-retry-and-dead"
		pattern = "^" + regexp.QuoteMeta(e.Config.SidePrefix) + `\.(dead|retry\..+)$`
	}
	command := "set_policy"
	priority := int64(priorityOverUnseen)
	definition := definitions.Table{}
	if p != nil {
		if p.Operator {
			command = "set_operator_policy"
		}
		priority = 0
		for _, other := range e.Definitions.Policies {
			if other.Operator == p.Operator && other.Name != name {
				priority = max(priority, other.Rank()+1)
			}
		}
		definition = q.harmless(p.Definition)
	}
	if q.isOurs() || len(definition) == 0 {
		definition["overflow"] = definitions.Value(`"reject-publish"`)
	}
	text, _ := json.Marshal(definition) // its values were read as JSON
	return health.Override{
		Command: fmt.Sprintf("rabbitmqctl %s -p %s --priority %d --apply-to queues", command, Quote(e.VHost), priority),
		Name:    name, Pattern: pattern, Definition: string(text),
	}
}

// argumentRemedy offers no policy: one can lower an argument's limit, but never lift it.
func (q *queue) argumentRemedy(r *rule, name string) string {
	change := "without " + name
	switch name {
	case "x-delivery-limit":
		change = "with x-delivery-limit: 2147483647" // with none, RabbitMQ 4 takes 20
	case "x-consumer-timeout":
		change = "with a longer x-consumer-timeout"
	}
	remedy := "have its owner make the queue anew " + change
	if q.role == consumed && q.evidence.Config.Declare {
		remedy = "write the queue's arguments " + change + ", and delete the queue once it is empty so that it is made anew"
	}
	if r.harm == losesUnlessCaught && q.gap.remedy != "" {
		return q.gap.remedy + "; or " + remedy
	}
	return remedy
}

// isOurs reports whether the queue is one that the supervisor makes for its own use.
func (q *queue) isOurs() bool { return q.role&(wait|ourDead|lane|delayed) != 0 }

func (q *queue) harmless(definition definitions.Table) definitions.Table {
	kept := definitions.Table{}
	for key, value := range definition {
		// One policy covers the wait queues and the dead queue, so it drops what would harm either.
		isRisky := slices.ContainsFunc(rules, func(r rule) bool { return r.covers(key) })
		if !q.isOurs() {
			isRisky = q.ruleFor(key, value) != nil
		}
		if !isRisky {
			kept[key] = value
		}
	}
	return kept
}

// Quote makes text one word for a POSIX shell.
func Quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
