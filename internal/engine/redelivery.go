package engine

import (
	"encoding/binary"
	"hash/maphash"
	"io"
	"slices"
	"time"

	"amqp-supervisor/internal/engine/blame"
	"amqp-supervisor/internal/message"
)

// The record of a message that went to another replica is never asked for, so only the latest
// records are kept: at least this many, and at least twice the prefetch.
const leastRecords = 1024

// record is what a message has been through that the broker knows nothing of. Without it, one
// whose retries in place outlast a connection would start again, and never be dead-lettered.
type record struct {
	history               blame.History
	trouble               message.Trouble
	attempts, deferrals   int
	laterSince, notBefore int64
	madeUpID              string
	delay                 *failure // if it was waiting for a retry in place
}

// redeliveryCache keeps records by fingerprint while their messages are with the broker. Identical
// messages share a fingerprint, and each takes one record.
type redeliveryCache struct {
	prefetch      int
	recent, older map[uint64][]*record
	added         int // to recent
}

// markUnrecorded says that no header has the message's counts and id, so that keepAll must keep them.
func (m *entry) markUnrecorded() {
	m.unrecorded = true
	m.cachedID = m.MadeUpID
}

// keepHistory is for a message whose headers carry all else. It returns nil if there is nothing to keep.
func (c *redeliveryCache) keepHistory(m *entry) *record {
	var delay *failure
	if m.state == delayed && time.Now().Before(m.failure.due) {
		delay = m.failure
	}
	if m.history == (blame.History{}) && delay == nil && m.Trouble.Strikes == 0 {
		return nil
	}
	r := &record{history: m.history, trouble: m.Trouble, delay: delay}
	c.add(m, r)
	return r
}

// keepAll is for a message that goes back unacked.
func (c *redeliveryCache) keepAll(m *entry) {
	if m.cached {
		return
	}
	m.cached = true
	if !m.unrecorded {
		c.keepHistory(m)
		return
	}
	r := &record{
		history: m.history, trouble: m.Trouble, attempts: m.Attempts, deferrals: m.Deferrals,
		laterSince: m.LaterSince, notBefore: m.NotBefore, madeUpID: m.cachedID,
	}
	if m.state == delayed {
		r.delay = m.failure
	}
	c.add(m, r)
}

// withdraw undoes a keepHistory, for a copy that was not made.
func (c *redeliveryCache) withdraw(m *entry, r *record) {
	if r != nil {
		c.take(m, func(other *record) bool { return other == r })
	}
}

// restore gives a redelivered message its record back. It returns the delay that the message was in, if any.
func (c *redeliveryCache) restore(m *entry) *failure {
	if !m.Redelivered {
		return nil
	}
	r := c.take(m, func(*record) bool { return true })
	if r == nil {
		return nil
	}
	m.history = r.history
	if r.trouble.LastFailure > m.Trouble.LastFailure {
		m.Trouble = r.trouble
	}
	if r.attempts > m.Attempts || r.deferrals > m.Deferrals {
		m.Attempts = max(r.attempts, m.Attempts)
		m.Deferrals = max(r.deferrals, m.Deferrals)
		m.LaterSince = r.laterSince
		m.NotBefore = r.notBefore
		// A copy has an id of its own, which must not be swapped for that of an identical message.
		if m.MadeUpID == "" {
			m.MadeUpID = r.madeUpID
		}
		m.markUnrecorded()
	}
	return r.delay
}

func (c *redeliveryCache) add(m *entry, r *record) {
	if c.recent == nil || c.added >= max(2*c.prefetch, leastRecords) {
		c.older = c.recent
		c.recent = map[uint64][]*record{}
		c.added = 0
	}
	key := m.fingerprint()
	c.recent[key] = append(c.recent[key], r)
	c.added++
}

// take removes and returns the oldest of a message's records that matches, or nil.
func (c *redeliveryCache) take(m *entry, matches func(*record) bool) *record {
	key := m.fingerprint()
	for _, generation := range [...]map[uint64][]*record{c.older, c.recent} {
		records := generation[key]
		i := slices.IndexFunc(records, matches)
		if i < 0 {
			continue
		}
		r := records[i]
		if len(records) == 1 {
			delete(generation, key)
		} else {
			generation[key] = slices.Delete(records, i, i+1)
		}
		return r
	}
	return nil
}

// Fingerprint is the same for a message, its redeliveries and its copies. It is for before Receive.
func (d *Delivery) Fingerprint() uint64 {
	if d.fingerprint == 0 {
		d.fingerprint = fingerprint(&d.Message, readBody(d.Message.Body, d.Body))
	}
	return d.fingerprint
}

func (m *entry) fingerprint() uint64 {
	if m.hash == 0 {
		m.hash = fingerprint(&m.Message.Message, m.readBody())
	}
	return m.hash
}

var fingerprintSeed = maphash.MakeSeed()

func fingerprint(m *message.Message, body io.Reader) uint64 {
	described := m.Headers.AppendJSON(m.AppendProperties([]byte(m.RoutingKey)))
	var hash maphash.Hash
	hash.SetSeed(fingerprintSeed)
	hash.Write(binary.BigEndian.AppendUint64(described, uint64(len(described))))
	_, _ = io.Copy(&hash, body) // a body that cannot be read is not sent either
	return hash.Sum64()
}
