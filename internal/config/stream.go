package config

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"

	"amqp-supervisor/internal/moment"
)

// Stream says how a stream is read.
type Stream struct {
	Group string `key:"group" doc:"Required for a stream. Each group reads everything, and has its own position."`
	Start string `key:"start" default:"first" doc:"Where a group with no position yet begins: first, next, an RFC 3339 time, or an age such as 24h."`

	// IsShared says that the config lists the stream for other groups too.
	IsShared bool
}

// The names of a group's own queues end in these.
const (
	WorkSuffix     = ".due"
	PositionSuffix = ".position"
)

// IsStream reports whether the queue is a stream, which is read and never written to.
func (q *Queue) IsStream() bool { return q.Type == TypeStream }

// LacksGroup reports whether it is a stream that cannot be read yet. Only a paused one may be so.
func (q *Queue) LacksGroup() bool { return q.IsStream() && q.Stream.Group == "" }

// WorkQueue is the queue in which a message is put to be delivered again, as after a retry's delay or by a replay.
// That is the queue itself, or for a stream a queue of its group.
func (q *Queue) WorkQueue() string {
	if q.IsStream() {
		return q.SidePrefix + WorkSuffix
	}
	return q.Name
}

// PositionQueue is the name of the queue that holds a group's position in its stream.
func (q *Queue) PositionQueue() string { return q.SidePrefix + PositionSuffix }

// HasSameSource reports whether a reload that turns q into other can keep its connector.
func (q *Queue) HasSameSource(other *Queue) bool {
	return q.VHost == other.VHost && q.WorkQueue() == other.WorkQueue() && q.Stream.Group == other.Stream.Group
}

// StreamPlace is a place in a stream, as a user names it.
type StreamPlace struct {
	Kind   PlaceKind
	Time   time.Time // for AtTime
	Offset int64     // for AtOffset
}

// PlaceKind is the way in which a StreamPlace is named.
type PlaceKind uint8

// The kinds of places.
const (
	AtFirst PlaceKind = iota // the oldest message
	AtNext                   // the next to be published
	AtTime
	AtOffset
)

// ParseStreamPlace reads first, next, a time, an offset, or an age, which counts back from now.
func ParseStreamPlace(text string, now time.Time) (StreamPlace, error) {
	text = strings.TrimSpace(text)
	switch strings.ToLower(text) {
	case "first":
		return StreamPlace{Kind: AtFirst}, nil
	case "next":
		return StreamPlace{Kind: AtNext}, nil
	}
	if offset, err := strconv.ParseInt(text, 10, 64); err == nil && offset >= 0 {
		return StreamPlace{Kind: AtOffset, Offset: offset}, nil
	}
	if age, err := time.ParseDuration(text); err == nil && age >= 0 {
		return StreamPlace{Kind: AtTime, Time: now.Add(-age)}, nil
	}
	at, err := moment.Parse(text)
	if errors.Is(err, moment.ErrNotATime) {
		err = errors.New("is no place in a stream; write first, next, a time such as 2026-01-31T08:00:00Z, an age in hours such as 72h, or for seek an offset")
	}
	if err != nil {
		return StreamPlace{}, fmt.Errorf("%.64q %w", text, err)
	}
	return StreamPlace{Kind: AtTime, Time: at}, nil
}

// The broker's form of a stream's x-max-age.
var maxAgeForm = regexp.MustCompile(`^0*[1-9]\d*[YMDhms]$`)

// validateStream takes the stream keys of defaults, which a queue of another type ignores.
func (r *report) validateStream(path string, q *Queue, defaults Stream) {
	if !q.IsStream() {
		if q.Stream != defaults {
			r.add(path+".stream", "is only for streams; add type: stream, or remove it")
		}
		q.Stream = Stream{}
		return
	}
	switch at := path + ".stream.group"; {
	case !q.LacksGroup():
		r.checkName(at, q.Stream.Group)
	case !q.Paused:
		r.add(at, "is required for a stream; write a name for those who share one position in it, such as the service's")
	}
	place, err := ParseStreamPlace(q.Stream.Start, time.Now())
	if err != nil {
		r.add(path+".stream.start", "%v", err)
	} else if place.Kind == AtOffset {
		r.add(path+".stream.start", "%d has no unit; write an age such as 24h, or go to an offset with the seek command", place.Offset)
	}
	if age, isSet := q.Arguments["x-max-age"]; isSet && !maxAgeForm.MatchString(fmt.Sprint(age)) {
		r.add(path+".arguments.x-max-age", "is not an age that the broker takes; write a whole number and one of Y, M, D, h, m and s, such as 7D")
	}
	if q.Rejects() {
		r.add(path+".dead_letter", "reject cannot go with a stream, which has no dead-letter exchange; write queue or discard")
	}
	if q.SingleActiveConsumer {
		r.add(path+".single_active_consumer", "cannot go with a stream, which one replica of a group reads in any case; remove it")
	}
	if q.Retry.QueueType == TypeClassic {
		r.add(path+".retry.queue_type", "classic cannot go with a stream, whose group needs quorum queues in any case, and would lose retries; write quorum")
	}
	if q.Reply {
		r.add(path+".reply", "cannot go with a stream, since every group would answer, and again after each seek; remove it")
	}
}

// validateSharedStreams sees to it that groups declare their stream alike. Otherwise the fastest would
// decide its retention, and the broker would refuse the others.
func (r *report) validateSharedStreams(queues []Queue) {
	declarers := map[place]int{}
	for i := range queues {
		q := &queues[i]
		if !q.Stream.IsShared || !q.Declare {
			continue
		}
		first, isDeclared := declarers[place{q.VHost, q.Name}]
		if !isDeclared {
			declarers[place{q.VHost, q.Name}] = i
		} else if !reflect.DeepEqual(q.streamArguments(), queues[first].streamArguments()) {
			r.add(index("queues", i)+".arguments", "differ from those of %s, which declares the same stream; write the same, or declare: false", queues[first].ID())
		}
	}
}

// streamArguments are the same whether the type is written as a key or as an argument.
func (q *Queue) streamArguments() Arguments {
	all := Arguments{"x-queue-type": TypeStream}
	maps.Copy(all, q.Arguments)
	return all
}

// markSharedStreams finds the streams that are listed for several groups.
func markSharedStreams(queues []Queue) {
	groups := map[place]int{}
	for i := range queues {
		if q := &queues[i]; q.Stream.Group != "" {
			groups[place{q.VHost, q.Name}]++
		}
	}
	for i := range queues {
		q := &queues[i]
		q.Stream.IsShared = q.Stream.Group != "" && groups[place{q.VHost, q.Name}] > 1
	}
}
