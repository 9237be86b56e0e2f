package deadletter

import (
	"hash/maphash"
	"strconv"
)

// identities tells the letters of one scan apart. It holds hashes, which take little memory.
// A nil one takes every letter to be different.
type identities struct {
	stamps map[stamp]struct{}
	ids    map[idHash]int // how many letters have had each
}

// stamp is the same only for a letter and its copy. It covers the message too, since a publisher
// may have reused the headers of a letter.
type stamp struct {
	place   int64
	content uint64
}

type idHash uint64

var hashSeed = maphash.MakeSeed()

func hashID(id string) idHash { return idHash(maphash.String(hashSeed, id)) }

// newIdentities reserves the ids of removed letters, so that no other letter takes one over in a later scan of the job.
func newIdentities(removed map[idHash]bool) *identities {
	known := &identities{stamps: map[stamp]struct{}{}, ids: map[idHash]int{}}
	for id := range removed {
		known.ids[id] = 1
	}
	return known
}

// seenBefore records a letter, and reports whether it is a duplicate. A crash leaves one where it
// comes between a letter's copy and its ack.
func (known *identities) seenBefore(l letter) bool {
	if known == nil || !l.Stamped {
		return false
	}
	names := [...]string{l.ID, l.MessageID, l.RoutingKey}
	own := stamp{l.Place, maphash.Bytes(hashSeed, l.Body) ^ maphash.Comparable(hashSeed, names)}
	_, seen := known.stamps[own]
	known.stamps[own] = struct{}{}
	return seen
}

// makeUnique adds a number to an id that is taken, as it is for letters that are the same in every byte.
func (known *identities) makeUnique(l letter) {
	if known == nil {
		return
	}
	wanted := l.ID
	for known.ids[hashID(l.ID)] > 0 {
		known.ids[hashID(wanted)]++
		l.ID = wanted + "-" + strconv.Itoa(known.ids[hashID(wanted)])
	}
	known.ids[hashID(l.ID)] = 1
}
