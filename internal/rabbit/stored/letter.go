package stored

import (
	"crypto/sha256"
	"encoding/base32"
	"fmt"
	"maps"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/message"
)

// Letter is a message in a dead queue.
type Letter struct {
	message.Message
	Failure message.Failure

	// ID and Place are the letter's stamp, and Stamped says that they were stored with it. One that lacks
	// them, such as a letter of format 1, has an ID made from its content, and no Place until a scan gives it one.
	ID      string
	Place   int64 // orders the letters that failed within one second
	Stamped bool
	Scan    string // the name of the scan of the dead queue that last copied it, or empty
	Foreign bool   // it is another queue's, in a dead queue that they share
	Size    int    // of its headers and body, in memory

	stored amqp.Delivery
}

const letterIDLength = 16

func letterID(base32Text string) string { return strings.ToLower(base32Text[:letterIDLength]) }

// FromDeadLetter reads a delivery from the supervisor's own dead queue for queue.
func FromDeadLetter(queue string, d *amqp.Delivery) *Letter {
	l := readLetter(queue, d, d.Headers[headerQueue] != nil)
	l.identify()
	return l
}

// FromRejected reads a delivery from the queue behind the dead-letter exchange of queue.
func FromRejected(queue string, d *amqp.Delivery) *Letter {
	death := lastDeath(d.Headers)
	hasRecord := d.Headers[headerQueue] == queue
	l := readLetter(queue, d, hasRecord)
	l.Foreign = death["queue"] != queue
	if l.Foreign {
		return l
	}
	// A stamp counts here only once a scan has written it. Most letters come with none, so one that
	// brought its own would sort ahead of older ones.
	l.Stamped = l.Stamped && l.Scan != ""
	if !hasRecord {
		l.Exchange = shortText(death["exchange"])
		l.Expiration = shortText(death["original-expiration"])
		if keys, _ := death["routing-keys"].([]any); len(keys) > 0 {
			l.RoutingKey = shortText(keys[0])
		}
		maps.DeleteFunc(l.Headers, func(name string, _ any) bool { return name != "CC" && steersBroker(name) })
	}
	if l.Failure.Error == "" {
		l.Failure.Error = "dead-lettered by the broker as " + shortText(death["reason"])
		l.Failure.At, _ = death["time"].(time.Time)
	}
	l.identify()
	return l
}

// IsDeadLettered reports whether a delivery has the supervisor's record or the broker's.
func IsDeadLettered(d *amqp.Delivery) bool {
	return d.Headers[headerQueue] != nil || d.Headers["x-death"] != nil
}

func readLetter(queue string, d *amqp.Delivery, hasRecord bool) *Letter {
	h := d.Headers
	l := &Letter{Message: read(queue, d), Failure: failureOf(d), ID: shortText(h[headerLetter]), Scan: text(h[headerLap]), stored: *d}
	l.Size = l.Headers.MemorySize() + len(d.Body)
	l.Place, _ = message.AsInt64(h[headerPlace])
	l.Stamped = l.ID != "" && l.Place != 0
	if hasRecord {
		restore(&l.Message)
		return l
	}
	l.Headers = maps.Clone(l.Headers)
	if l.Scan != "" {
		l.undoReplacement()
	}
	return l
}

func (l *Letter) identify() {
	if !l.Stamped {
		l.ID = l.contentID()
		l.Place = 0
	}
}

func (l *Letter) contentID() string {
	about := fmt.Appendf(nil, "%q %q %q %d %d %q %d",
		l.Exchange, l.RoutingKey, l.MadeUpID, l.Attempts, l.Failure.Status, l.Failure.Error, l.Failure.At.Unix())
	hash := sha256.New()
	hash.Write(l.Headers.AppendJSON(l.AppendProperties(about)))
	hash.Write(l.Body)
	return letterID(base32.StdEncoding.EncodeToString(hash.Sum(nil)))
}

// Replacement is a copy of the letter as it is stored, to take its place with a fresh delivery count.
// It carries the stamp and the scan's name, unless that is empty. What a copy cannot keep moves to a header.
func (l *Letter) Replacement(scan string) amqp.Publishing {
	d := &l.stored
	h := make(amqp.Table, len(d.Headers)+3)
	maps.Copy(h, d.Headers)
	if d.UserId != "" {
		h[headerUserID] = d.UserId
	}
	if others, has := h["CC"]; has {
		h[movedPrefix+"CC"] = others
		delete(h, "CC")
	}
	if scan != "" {
		h[headerLap] = scan
		if h[headerRoutingKey] == nil {
			h[headerExchange] = d.Exchange
			h[headerRoutingKey] = d.RoutingKey
		}
		if !l.Foreign {
			h[headerLetter] = l.ID
			h[headerPlace] = l.Place
		}
	}
	return amqp.Publishing{
		Headers: h, Body: d.Body, DeliveryMode: amqp.Persistent, Expiration: d.Expiration,
		ContentType: d.ContentType, ContentEncoding: d.ContentEncoding, MessageId: d.MessageId, CorrelationId: d.CorrelationId,
		ReplyTo: d.ReplyTo, Type: d.Type, AppId: d.AppId, Priority: d.Priority, Timestamp: d.Timestamp,
	}
}

// Imported is the stored form of a letter that comes from an export. One with no ID gets that from its
// content, and one with no time fails now. In an owner's dead queue, only x-death says whose a letter is.
func (l *Letter) Imported(inOwnersQueue bool) amqp.Publishing {
	id := l.ID
	if id == "" {
		id = l.contentID()
	}
	failure := l.Failure
	if failure.At.IsZero() {
		failure.At = time.Now()
	}
	p := DeadLetter(&l.Message, failure)
	p.Headers[headerLetter] = id
	p.Headers[headerPlace] = l.Place
	if inOwnersQueue {
		p.Headers[headerLap] = "import" // there, a stamp counts only beside this header
		p.Headers["x-death"] = deathsAfterRejection(&l.Message, failure.At)
	}
	return p
}

// WithoutPriority moves a replacement's priority to a header, so that it does not go ahead of other letters.
// One whose priority has been moved before stays as it is.
func WithoutPriority(replacement amqp.Publishing) amqp.Publishing {
	if replacement.Priority != 0 && replacement.Headers[headerPriority] == nil {
		replacement.Headers[headerPriority] = int64(replacement.Priority)
		replacement.Priority = 0
	}
	return replacement
}

// WithLowestPriority is WithoutPriority for RabbitMQ 4.3, where no priority counts as 4. It sets 1,
// since the client library cannot send a 0.
func WithLowestPriority(replacement amqp.Publishing) amqp.Publishing {
	if replacement.Headers[headerPriority] == nil {
		replacement.Headers[headerPriority] = int64(replacement.Priority)
	}
	replacement.Priority = 1
	return replacement
}

// undoReplacement is restore for a letter that has no record.
func (l *Letter) undoReplacement() {
	h := l.Headers
	l.Exchange = shortText(h[headerExchange])
	l.RoutingKey = shortText(h[headerRoutingKey])
	l.UserID = shortText(h[headerUserID])
	restorePriority(&l.Message)
	if others, moved := h[movedPrefix+"CC"]; moved {
		h["CC"] = others
	}
	added := [...]string{headerExchange, headerRoutingKey, headerUserID, headerPriority, movedPrefix + "CC", headerLetter, headerPlace, headerLap}
	for _, name := range added {
		delete(h, name)
	}
}
