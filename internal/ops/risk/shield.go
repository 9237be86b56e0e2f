package risk

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"amqp-supervisor/internal/rabbit/definitions"
)

// Where the policies cannot be seen, this should outrank them.
const blindPriority = 1000

// shield writes the command for a policy that takes p's place on the subject. Only one policy
// applies to a queue, so the new one keeps all that is harmless in p. With a nil p, it is unknown.
func shield(s *subject, p *definitions.Policy) string {
	e := s.evidence
	name, pattern := "supervisor-"+s.Name, "^"+regexp.QuoteMeta(s.Name)+"$"
	if s.isOurs() {
		name, pattern = "supervisor-"+e.Config.Name+"-retry-and-dead", "^"+regexp.QuoteMeta(e.Config.SidePrefix)+`\.(dead|retry\..+)$`
	}
	command, priority, definition := "set_policy", int64(blindPriority), definitions.Table{}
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
		definition = s.harmless(p.Definition)
	}
	if s.isOurs() || len(definition) == 0 {
		definition["overflow"] = definitions.Value(`"reject-publish"`)
	}
	text, _ := json.Marshal(definition) // its values were read as JSON
	return fmt.Sprintf("rabbitmqctl %s -p %s --priority %d --apply-to queues %s %s %s",
		command, Quote(e.VHost), priority, Quote(name), Quote(pattern), Quote(string(text)))
}

// isOurs reports whether the queue is a wait or dead queue that the supervisor makes.
func (s *subject) isOurs() bool { return s.role&(wait|ourDead) != 0 }

func (s *subject) harmless(definition definitions.Table) definitions.Table {
	kept := definitions.Table{}
	for key, value := range definition {
		// One policy covers the wait queues and the dead queue, so it drops what would harm either.
		isRisky := slices.ContainsFunc(rules, func(r rule) bool { return r.covers(key) })
		if !s.isOurs() {
			isRisky = s.ruleFor(key, value) != nil
		}
		if !isRisky {
			kept[key] = value
		}
	}
	return kept
}

// Quote makes text one word for a POSIX shell.
func Quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
