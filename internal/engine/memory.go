package engine

import (
	"encoding/binary"
	"hash/maphash"
	"io"
	"slices"
	"time"

	"amqp-supervisor/internal/engine/blame"
)

// Records of messages that went to another replica are never recalled, so only the latest are kept:
// at least this many, and at least twice the prefetch.
const leastRecords = 1024

// record is what a message has been through that the broker knows nothing of. Without it, one
// whose retries in place outlast a connection would start again, and never be dead-lettered.
type record struct {
	history               blame.History
	attempts, deferrals   int
	laterSince, notBefore int64
	madeUpID              string
	delay                 *failure // if it was waiting for a retry in place
}

// memory keeps records by fingerprint while their messages are with the broker. Identical
// messages share a fingerprint, and each takes one record.
type memory struct {
	recent, older map[uint64][]*record
	added         int // to recent
}

// markUnrecorded has rememberAll keep the message's counts and id, which no header has.
func (e *entry) markUnrecorded() { e.unrecorded, e.keptID = true, e.MadeUpID }

// rememberHistory is for a message whose copy carries all else. It returns nil if there is nothing to keep.
func (m *memory) rememberHistory(e *entry, prefetch int) *record {
	r := &record{history: e.history}
	if e.state == delayed && time.Now().Before(e.failure.due) {
		r.delay = e.failure
	}
	if r.history == (blame.History{}) && r.delay == nil {
		return nil
	}
	return m.add(e, r, prefetch)
}

// rememberAll is for a message that goes back unacked.
func (m *memory) rememberAll(e *entry, prefetch int) {
	if e.remembered {
		return
	}
	if e.remembered = true; !e.unrecorded {
		m.rememberHistory(e, prefetch)
		return
	}
	r := &record{history: e.history, attempts: e.Attempts, deferrals: e.Deferrals, laterSince: e.LaterSince, notBefore: e.NotBefore, madeUpID: e.keptID}
	if e.state == delayed {
		r.delay = e.failure
	}
	m.add(e, r, prefetch)
}

func (m *memory) add(e *entry, r *record, prefetch int) *record {
	if m.recent == nil || m.added >= max(2*prefetch, leastRecords) {
		m.older, m.recent, m.added = m.recent, map[uint64][]*record{}, 0
	}
	m.recent[e.fingerprint()] = append(m.recent[e.fingerprint()], r)
	m.added++
	return r
}

// take removes and returns the oldest of a message's records that matches, or nil.
func (m *memory) take(e *entry, matches func(*record) bool) *record {
	for _, generation := range [...]map[uint64][]*record{m.older, m.recent} {
		records := generation[e.fingerprint()]
		if i := slices.IndexFunc(records, matches); i >= 0 {
			r := records[i]
			if generation[e.fingerprint()] = slices.Delete(records, i, i+1); len(records) == 1 {
				delete(generation, e.fingerprint())
			}
			return r
		}
	}
	return nil
}

// withdraw drops the record of a copy that was not made.
func (m *memory) withdraw(e *entry, r *record) {
	if r != nil {
		m.take(e, func(other *record) bool { return other == r })
	}
}

// recall restores a redelivered message's record. It returns the delay that it was in, if any.
func (m *memory) recall(e *entry) *failure {
	if !e.Redelivered {
		return nil
	}
	r := m.take(e, func(*record) bool { return true })
	if r == nil {
		return nil
	}
	e.history = r.history
	if r.attempts > e.Attempts || r.deferrals > e.Deferrals {
		e.Attempts, e.Deferrals = max(r.attempts, e.Attempts), max(r.deferrals, e.Deferrals)
		e.LaterSince, e.NotBefore = r.laterSince, r.notBefore
		// A copy has an id of its own, which must not be swapped for that of an identical message.
		if e.MadeUpID == "" {
			e.MadeUpID = r.madeUpID
		}
		e.markUnrecorded()
	}
	return r.delay
}

var fingerprintSeed = maphash.MakeSeed()

// fingerprint is the same for a message, its redeliveries and its copies.
func (e *entry) fingerprint() uint64 {
	if e.hash == 0 {
		described := e.Headers.AppendJSON(e.AppendProperties([]byte(e.RoutingKey)))
		var hash maphash.Hash
		hash.SetSeed(fingerprintSeed)
		hash.Write(binary.BigEndian.AppendUint64(described, uint64(len(described))))
		_, _ = io.Copy(&hash, e.readBody()) // a body that cannot be read is not sent either
		e.hash = hash.Sum64()
	}
	return e.hash
}
