package topology

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"amqp-supervisor/internal/config"
)

// The name under which permissions know the default exchange.
const defaultExchange = "amq.default"

// Permissions are the three patterns of rabbitmqctl set_permissions.
type Permissions struct{ Configure, Write, Read string }

// LeastPermissions allows the plans, exchanges and targets, and wait queues of any delay, so that it still holds when a delay is changed.
func LeastPermissions(plans []Plan, unbound []Exchange, targets ...*config.PublishTarget) Permissions {
	var configure, read []string
	write := writesOf(targets)
	// To declare something that forwards to an exchange takes reading it and writing to that exchange.
	declare := func(name string, arguments map[string]any, forwardingKey string) {
		configure = append(configure, name)
		if target, forwards := arguments[forwardingKey].(string); forwards {
			if target == "" {
				target = defaultExchange
			}
			read = append(read, name)
			write = append(write, target)
		}
	}
	if len(plans) > 0 {
		configure = append(configure, config.PauseQueue)
		write = append(write, defaultExchange)
		read = append(read, config.PauseQueue)
	}
	exchanges := slices.Clone(unbound)
	for i := range plans {
		p := &plans[i]
		source := p.Source()
		exchanges = append(exchanges, source.Exchanges...)
		consumed := append(p.GroupQueues(), source.Queue)
		for _, q := range consumed {
			read = append(read, q.Name)
		}
		for _, q := range append(p.SideQueues(), consumed...) {
			if !q.Passive {
				declare(q.Name, q.Arguments, "x-dead-letter-exchange")
			}
		}
		for _, b := range source.Bindings {
			read = append(read, b.Exchange)
			write = append(write, source.Queue.Name)
		}
		for _, lane := range p.Lanes {
			if p.SetsAside {
				read = append(read, lane.Name)
			}
		}
		if p.Dead != nil {
			read = append(read, p.Dead.Name)
		}
		if p.Roster != nil {
			configure = append(configure, p.Roster.Name)
			read = append(read, p.Roster.Name)
		}
		if p.OwnersDead != "" {
			read = append(read, p.OwnersDead)
		}
		if exchange, described := p.Queue.Arguments["x-dead-letter-exchange"].(string); described && p.Rejects {
			write = append(write, cmp.Or(exchange, defaultExchange))
		}
	}
	for _, e := range exchanges {
		for _, b := range e.Bindings {
			read = append(read, b.Exchange)
			write = append(write, e.Name)
		}
		if !e.Passive {
			declare(e.Name, e.Arguments, "alternate-exchange")
		}
	}
	wider := waitQueuePatterns(plans)
	return Permissions{Configure: pattern(configure, wider), Write: pattern(write, wider), Read: pattern(read, wider)}
}

// waitQueuePatterns gives for the name of each wait queue a pattern that leaves its delay open.
func waitQueuePatterns(plans []Plan) map[string]string {
	patterns := map[string]string{}
	for i := range plans {
		infix := config.WaitInfix
		if plans[i].Queue.role == dueRole {
			infix = config.DelayInfix
		}
		for _, wait := range slices.Concat(plans[i].Waits, plans[i].HighWaits) {
			prefix := wait.Name[:strings.LastIndex(wait.Name, infix)]
			patterns[wait.Name] = regexp.QuoteMeta(prefix+infix) + ".+"
		}
	}
	return patterns
}

// pattern matches the names, each exactly or else by its wider pattern.
func pattern(names []string, wider map[string]string) string {
	if len(names) == 0 {
		return "^$"
	}
	for i, name := range names {
		names[i] = cmp.Or(wider[name], regexp.QuoteMeta(name))
	}
	slices.Sort(names)
	return "^(" + strings.Join(slices.Compact(names), "|") + ")$"
}
