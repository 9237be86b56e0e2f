// Package stored converts between AMQP and package message. That includes the stored format: the
// headers in which a copy in a wait or dead queue carries the supervisor's record of a message.
package stored

import (
	"strings"

	"amqp-supervisor/internal/message"
	"amqp-supervisor/internal/pool/frame"
)

// The stored format. Every later release must read what these headers hold.
const (
	ownPrefix          = "x-supervisor-"
	headerQueue        = ownPrefix + "queue"
	headerExchange     = ownPrefix + "exchange"
	headerRoutingKey   = ownPrefix + "routing-key"
	headerAttempts     = ownPrefix + "attempts"
	headerDeferrals    = ownPrefix + "deferrals"
	headerID           = ownPrefix + "id"
	headerUserID       = ownPrefix + "user-id"
	headerExpiration   = ownPrefix + "expiration"
	headerPriority     = ownPrefix + "priority"
	headerDue          = ownPrefix + "due"
	headerLaterSince   = ownPrefix + "later-since"
	headerNotBefore    = ownPrefix + "not-before"
	headerLastFailure  = ownPrefix + "last-failure"
	headerFailingSince = ownPrefix + "failing-since"
	headerStrikes      = ownPrefix + "strikes"
	headerReplay       = ownPrefix + "replay"
	headerStatus       = ownPrefix + "status"
	headerError        = ownPrefix + "error"
	headerFailedAt     = ownPrefix + "failed-at"
	headerLetter       = ownPrefix + "letter"
	headerPlace        = ownPrefix + "place"
	headerLap          = ownPrefix + "lap"
	movedPrefix        = ownPrefix + "moved-"
)

// isMoved reports whether a copy carries a header of the publisher's under movedPrefix. Such a
// header may be another queue's record, where this one consumes its dead letters.
func isMoved(name string) bool { return steersBroker(name) || isRecord(name) }

// steersBroker reports whether a header would change what the broker does with a copy: CC and
// BCC route it to other queues too, and x-death can make 3.13 drop it as a cycle.
func steersBroker(name string) bool {
	switch name {
	case "CC", "BCC", "x-death", "x-first-death-exchange", "x-first-death-queue", "x-first-death-reason",
		"x-last-death-exchange", "x-last-death-queue", "x-last-death-reason":
		return true
	}
	return false
}

func isRecord(name string) bool {
	return strings.HasPrefix(name, ownPrefix) && name != frame.HeaderUndecodable && name != frame.HeaderRawTable && name != frame.HeaderRawLength
}

func text(value any) string {
	s, _ := value.(string)
	return s
}

// shortText cuts what only a forged record can hold, which would make the request too large to send.
func shortText(value any) string {
	s := text(value)
	return s[:min(len(s), message.MaxShortString)]
}

// integer takes any width, since a shovel may change it, and nothing that could overflow a sum.
func integer(value any) int {
	n, _ := message.AsInt64(value)
	return int(min(max(n, 0), 1<<31-2))
}
