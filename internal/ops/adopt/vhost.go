package adopt

import (
	"maps"
	"slices"
	"strings"

	"amqp-supervisor/internal/rabbit/definitions"
)

// vhost is one virtual host, with the routes that dead letters take in it.
type vhost struct {
	*definitions.Definitions
	queues []*queue // by name
	byName map[string]*queue

	sides       map[string][]*queue // by side prefix, the queues that have such names already
	prefixInUse map[string]string   // by queue, the prefix of wait queues that a supervisor has made for it
	claimed     map[string]bool     // side prefixes
}

type queue struct {
	definitions.Settings
	vhost *vhost

	// exchange is the dead-letter exchange, if it HasDeadLetterExchange.
	exchange string
	// targets are the queues that its dead letters may reach; surely means that all of them do.
	targets map[*queue]definitions.Certainty
	// allRouted says that each message which came by a binding reaches some queue as a dead letter.
	allRouted bool
	// directRouted says the same of one that was published straight to the queue.
	directRouted bool

	// isDelay says that its messages only wait there, to be dead-lettered to another queue.
	isDelay bool
	// deadLettersOf is a queue for which this is a dead-letter queue, or nil.
	deadLettersOf *queue
}

func newVHost(defs *definitions.Definitions) *vhost {
	v := &vhost{
		Definitions: defs, byName: map[string]*queue{},
		sides: map[string][]*queue{}, prefixInUse: map[string]string{}, claimed: map[string]bool{},
	}
	for _, name := range slices.Sorted(maps.Keys(defs.Queues)) {
		q := &queue{Settings: defs.Settings(defs.Queues[name], strings.HasPrefix(defs.Version, "3.")), vhost: v}
		v.queues = append(v.queues, q)
		v.byName[name] = q
	}
	// Each step needs those before it done for all queues.
	for _, step := range []func(*queue){(*queue).noteAsSide, (*queue).followDeadLetters, (*queue).markIfDelay, (*queue).markDeadLetterQueues} {
		for _, q := range v.queues {
			step(q)
		}
	}
	return v
}

func (q *queue) followDeadLetters() {
	exchange, hasExchange := q.Text("dead-letter-exchange")
	if !hasExchange {
		return
	}
	q.exchange = exchange
	// With no key of its own, the exchange routes by the one that a message came with. The
	// supervisor dead-letters a retry under that key too.
	key, hasKey := q.Text("dead-letter-routing-key")
	if !hasKey {
		key = q.Name
	}
	direct := q.reach(definitions.Exactly(key))
	routes := []map[*queue]definitions.Certainty{direct}
	if bound := q.vhost.Router.KeysInto(q.Name); !hasKey && len(bound) > 0 {
		routes = nil
		for _, sent := range bound {
			routes = append(routes, q.reach(sent))
		}
	}
	arrives := func(route map[*queue]definitions.Certainty) bool {
		return slices.Contains(slices.Collect(maps.Values(route)), definitions.Surely)
	}
	q.allRouted = true
	q.directRouted = arrives(direct)
	q.targets = map[*queue]definitions.Certainty{}
	for target := range direct {
		q.targets[target] = definitions.Maybe
	}
	sureRoutes := map[*queue]int{}
	for _, route := range routes {
		q.allRouted = q.allRouted && arrives(route)
		for target, reached := range route {
			q.targets[target] = definitions.Maybe
			if reached == definitions.Surely {
				sureRoutes[target]++
			}
		}
	}
	for target, count := range sureRoutes {
		if count == len(routes) {
			q.targets[target] = definitions.Surely
		}
	}
}

func (q *queue) reach(sent definitions.Keys) map[*queue]definitions.Certainty {
	reached := map[*queue]definitions.Certainty{}
	for name, how := range q.vhost.Router.Reach(q.exchange, sent) {
		if target := q.vhost.byName[name]; target != nil {
			reached[target] = how
		}
	}
	return reached
}

// otherTargets lists the targets but for the queue itself, by name.
func (q *queue) otherTargets() []*queue {
	others := slices.DeleteFunc(slices.Collect(maps.Keys(q.targets)), func(target *queue) bool { return target == q })
	slices.SortFunc(others, func(a, b *queue) int { return strings.Compare(a.Name, b.Name) })
	return others
}
