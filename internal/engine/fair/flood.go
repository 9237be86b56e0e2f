package fair

import (
	"cmp"
	"slices"
	"time"
)

const (
	// Setting aside fewer messages of a key than this gains nothing.
	leastFlood = 4
	// A key counts as a flood for this long, and then for as long as it has a part in a backlog of this many in the lanes.
	floodTime   = time.Second
	laneBacklog = 256
)

// Movable counts the waiting messages that have not been set aside before.
func (t *Turns[M]) Movable() int { return t.movable }

// FindFloods marks the keys that have sent the most as floods, until the others have at most room waiting.
func (t *Turns[M]) FindFloods(room int, now time.Time) {
	var candidates []*key[M]
	others := 0
	for _, k := range t.keys {
		if _, isFlood := t.floods[k]; isFlood {
			continue
		}
		others += k.line.movable
		if k.line.movable >= leastFlood {
			candidates = append(candidates, k)
		}
	}
	slices.SortFunc(candidates, func(a, b *key[M]) int { return cmp.Or(b.arrivals-a.arrivals, cmp.Compare(a.name, b.name)) })
	for _, k := range candidates {
		if others <= room {
			break
		}
		others -= k.line.movable
		k.floodsUntil = now.Add(floodTime)
		t.floods[k] = struct{}{}
	}
}

// HasFloods reports whether any key is one.
func (t *Turns[M]) HasFloods() bool { return len(t.floods) > 0 }

// Excess lists the messages that are to be set aside, so that all floods together keep about keep here.
func (t *Turns[M]) Excess(keep int, now time.Time) (excess []M) {
	quota := max(keep/max(len(t.floods), 1), 1)
	for k := range t.floods {
		if now.After(k.floodsUntil) && (k.setAside == 0 || t.setAside < laneBacklog) {
			delete(t.floods, k)
			continue
		}
		over := k.line.movable - quota
		found := len(excess)
		for ticket := k.line.last; over > 0; ticket = ticket.prev {
			if !ticket.wasAside {
				excess = append(excess, ticket.Message)
				over--
			}
		}
		slices.Reverse(excess[found:]) // oldest first
	}
	return excess
}

// NoteSetAside counts a message that has gone to a lane.
func (t *Turns[M]) NoteSetAside(ticket *Ticket[M]) {
	ticket.key.setAside++
	t.setAside++
}

// NoteLaneBacklog takes the number of all messages in lanes. Other replicas take their share of them, which no key's
// count shows. It reports whether a key has newly run out of messages here, and so may be stuck behind others in its lane.
func (t *Turns[M]) NoteLaneBacklog(total int) (keyStarves bool) {
	t.setAside = total
	for _, k := range t.keys {
		k.setAside = min(k.setAside, total)
		if k.setAside > 0 && k.tickets == 0 && !k.isStarved {
			k.isStarved = true
			keyStarves = true
		}
	}
	return keyStarves
}

// A key that has had messages waiting for this long, and may have no more requests, is in the way of others.
const blockingAfter = 2 * time.Second

// IsInTheWay reports whether a waiting message will take up its place for long, although the handler may have room.
// A key keeps one message as its probe if it is held, and otherwise up to keep.
func (t *Turns[M]) IsInTheWay(ticket *Ticket[M], keep int, now time.Time) bool {
	k := ticket.key
	if k.pace.isHeldForLong(now) {
		return k.line.length > 1
	}
	return k.heap != &t.due && k.line.length > keep && now.Sub(k.waitingSince) >= blockingAfter
}
