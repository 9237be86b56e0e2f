package stream

import (
	"cmp"
	"encoding/json"
	"errors"
	"math"
)

// record is a message in a position queue, and has one of its fields set. It is part of the stored format.
type record struct {
	Position *position    `json:"position,omitempty"`
	Hello    *hello       `json:"hello,omitempty"`
	Seek     *seekRequest `json:"seek,omitempty"`
}

// position says which messages a group is done with: those below Next that are not Pending.
type position struct {
	Term   int64 `json:"term"`   // rises with each leader
	Serial int64 `json:"serial"` // rises with each save of one term

	Next    int64  `json:"next"`
	Pending []span `json:"pending,omitempty"` // in rising order
	// MaybeSeen is the offset below which the handler may have had a message already.
	MaybeSeen int64  `json:"maybe_seen"`
	Ends      ends   `json:"ends"`
	SeekID    string `json:"seek_id,omitempty"` // of the last request that was carried out
}

// span is the offsets from From up to, but without, To.
type span struct {
	From int64 `json:"from"`
	To   int64 `json:"to"`
}

func (s span) size() int64 { return s.To - s.From }

// hello is for the leader to find, and for a replica to learn that it leads.
type hello struct {
	Replica string `json:"replica"`
	CanWork bool   `json:"can_work,omitempty"` // it is not paused, and knows of no trouble with its handler
	Barrier string `json:"barrier,omitempty"`  // a new leader has read the whole queue when this comes back
}

// seekRequest asks the leader to move the position.
type seekRequest struct {
	ID     string `json:"id"`
	Offset int64  `json:"offset"`
	Ends   ends   `json:"ends"` // of the stream in which Offset was found
}

// supersedes takes nil for no position.
func (p *position) supersedes(other *position) bool {
	return other == nil || cmp.Or(cmp.Compare(p.Term, other.Term), cmp.Compare(p.Serial, other.Serial)) > 0
}

// No position has more pending messages than the largest prefetch and what may go unsaved.
const mostPending = math.MaxUint16 + mostUnsaved

var errNotARecord = errors.New("it is not a record that a supervisor has written")

func parseRecord(body []byte) (r record, _ error) {
	if json.Unmarshal(body, &r) != nil || r == (record{}) || r.Position != nil && !r.Position.isValid() || r.Seek != nil && r.Seek.Offset < 0 {
		return record{}, errNotARecord
	}
	return r, nil
}

func (p *position) isValid() bool {
	var end, pending int64
	for _, s := range p.Pending {
		if s.From < end || s.To <= s.From {
			return false
		}
		end = s.To
		pending += s.size()
	}
	return end <= p.Next && pending <= mostPending
}
