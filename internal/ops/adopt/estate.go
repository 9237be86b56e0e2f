package adopt

import (
	"maps"
	"slices"
	"strings"

	"amqp-supervisor/internal/rabbit/definitions"
)

// estate is one virtual host, with the ways that dead letters take in it.
type estate struct {
	*definitions.Definitions
	queues []*queue // by name
	byName map[string]*queue

	sides       map[string][]*queue // by side prefix, the queues that have such names already
	prefixInUse map[string]string   // by queue, where a supervisor has been before
	claimed     map[string]bool     // side prefixes
}

type queue struct {
	definitions.Settings
	estate *estate

	// exchange is the dead-letter exchange, if it HasDeadLetterExchange.
	exchange string
	// targets are the queues that its dead letters may reach; surely means that all of them do.
	targets map[*queue]definitions.Certainty
	// allRouted says that each message which came by a binding reaches some queue as a dead letter.
	allRouted bool
	// directRouted says the same of one that was published straight to the queue.
	directRouted bool

	delays bool
	// deadLettersOf is a queue for which this is a dead-letter queue, or nil.
	deadLettersOf *queue
}

func newEstate(defs *definitions.Definitions) *estate {
	e := &estate{
		Definitions: defs, byName: map[string]*queue{},
		sides: map[string][]*queue{}, prefixInUse: map[string]string{}, claimed: map[string]bool{},
	}
	for _, name := range slices.Sorted(maps.Keys(defs.Queues)) {
		q := &queue{Settings: defs.Settings(defs.Queues[name], strings.HasPrefix(defs.Version, "3.")), estate: e}
		e.queues, e.byName[name] = append(e.queues, q), q
	}
	// Each step needs those before it done for all queues.
	for _, step := range []func(*queue){(*queue).noteAsSide, (*queue).followDeadLetters, (*queue).markIfDelay, (*queue).markDeadLetterQueues} {
		for _, q := range e.queues {
			step(q)
		}
	}
	return e
}

func (q *queue) followDeadLetters() {
	var has bool
	if q.exchange, has = q.Text("dead-letter-exchange"); !has {
		return
	}
	// With no key of its own, the exchange routes by the one that a message came with. The
	// supervisor dead-letters a retry under that key too.
	key, hasKey := q.Text("dead-letter-routing-key")
	if !hasKey {
		key = q.Name
	}
	direct := q.reach(definitions.Exactly(key))
	ways := []map[*queue]definitions.Certainty{direct}
	if bound := q.estate.Router.KeysInto(q.Name); !hasKey && len(bound) > 0 {
		ways = nil
		for _, sent := range bound {
			ways = append(ways, q.reach(sent))
		}
	}
	arrives := func(way map[*queue]definitions.Certainty) bool {
		return slices.Contains(slices.Collect(maps.Values(way)), definitions.Surely)
	}
	q.targets, q.allRouted, q.directRouted = map[*queue]definitions.Certainty{}, true, arrives(direct)
	for target := range direct {
		q.targets[target] = definitions.Maybe
	}
	sureWays := map[*queue]int{}
	for _, way := range ways {
		q.allRouted = q.allRouted && arrives(way)
		for target, reached := range way {
			if q.targets[target] = definitions.Maybe; reached == definitions.Surely {
				sureWays[target]++
			}
		}
	}
	for target, count := range sureWays {
		if count == len(ways) {
			q.targets[target] = definitions.Surely
		}
	}
}

func (q *queue) reach(sent definitions.Keys) map[*queue]definitions.Certainty {
	reached := map[*queue]definitions.Certainty{}
	for name, how := range q.estate.Router.Reach(q.exchange, sent) {
		if target := q.estate.byName[name]; target != nil {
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
