package topology

import (
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/definitions"
)

// syncLanes counts the lanes, and makes those that are needed and missing. A refusal stops nothing: no message is set aside then.
func (p *Plan) syncLanes(ch Declarer, f *Found, whole bool) (setAside int, _ error) {
	for i, q := range p.Lanes {
		side := f.Sides[q.Name]
		canAsk := ch.CanRefuse(q.Name)
		// Where the broker cannot safely be asked whether a lane exists, a fair queue makes it at once.
		wanted := p.SetsAside && (side.used || !canAsk)
		isInUse := wanted || side.Arguments != nil
		if side.isDue() || whole && isInUse {
			wasSought := side.mayExist
			if err := side.syncLane(ch, q, wanted, canAsk); err != nil {
				return 0, err
			}
			f.Sides[q.Name] = side
			// Lanes are made in order, so the first that is missing ends the search.
			if wasSought && side.Arguments != nil && i+1 < len(p.Lanes) {
				f.ScheduleLookup(p.Lanes[i+1].Name)
			}
		}
		setAside += side.ready
	}
	return setAside, nil
}

func (s *Side) syncLane(ch Declarer, q Queue, wanted, canAsk bool) (err error) {
	var counts pool.Counts
	if canAsk || wanted || s.used {
		counts, err = s.apply(ch, q, wanted || !canAsk)
	}
	if err != nil && !pool.IsRefusal(err) {
		return err
	}
	s.mayExist = false
	s.Refusal = nil
	if wanted || s.Arguments != nil {
		s.Refusal = explain(err, "lane", q.Name, sideHints)
	}
	s.count(counts, false)
	return nil
}

// whyNoLanes is empty where messages may be set aside.
func (k Knowledge) whyNoLanes(target *Traits) string {
	if !k.Plan.SetsAside {
		return ""
	}
	if target.SingleActive {
		return "standby consumers would take from the lanes"
	}
	for _, planned := range k.Plan.Lanes {
		if refusal := k.Found.Sides[planned.Name].Refusal; refusal != nil {
			return pool.Describe(refusal)
		}
		if lane := k.Side(planned); mayDrop(&lane) {
			return "a policy could drop messages in the lanes"
		}
	}
	return ""
}

func mayDrop(q *definitions.Settings) bool {
	_, expires := q.Limit("expires")
	_, hasTTL := q.Limit("message-ttl")
	limit, isLimited := q.Limit("delivery-limit")
	return expires || hasTTL || q.IsBounded() && q.DropsHead() || isLimited && limit <= 0
}
