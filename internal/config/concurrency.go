package config

import (
	"fmt"
	"math"
	"reflect"
	"strconv"
	"strings"
)

// Concurrency is a number of requests in flight, or Auto.
type Concurrency int

// Auto has the supervisor find the number.
const Auto Concurrency = -1

// UsualConcurrency is the default number, and what auto is assumed to be before it is known.
const UsualConcurrency = 8

func (c Concurrency) String() string {
	if c == Auto {
		return "auto"
	}
	return strconv.Itoa(int(c))
}

func setConcurrency(target reflect.Value, text string, tag reflect.StructTag) error {
	if strings.EqualFold(text, Auto.String()) {
		target.SetInt(int64(Auto))
		return nil
	}
	if _, err := parseInteger(text); err != nil {
		return fmt.Errorf("%q is not a whole number; write one such as 10, or auto", text)
	}
	return set(target, text, bounded(parseInteger, tag))
}

// Ceiling is the most requests that may be in flight.
func (q *Queue) Ceiling() int {
	if q.Concurrency != Auto {
		return int(q.Concurrency)
	}
	if q.OrderBy == OrderByQueue {
		return min(q.MaxConcurrency, UsualConcurrency) // one runs at a time, so more would only raise the prefetch
	}
	return min(q.MaxConcurrency, math.MaxUint16/q.Batch.Size)
}

// PrefetchFor is the prefetch that feeds so many requests, unless the file sets one.
func (q *Queue) PrefetchFor(requests int) int {
	if !q.PrefetchIsDerived {
		return q.Prefetch
	}
	busy := min(requests, q.Ceiling()) * q.Batch.Size
	return max(min(4*busy, 256), busy)
}

// fixedPrefetch is the prefetch of a queue where it cannot follow the window. With auto, the ceiling
// is taken as a number of messages, or a batched queue would hold 256 whole batches from the start.
func (q *Queue) fixedPrefetch() int {
	if q.Concurrency == Auto {
		return q.PrefetchFor(max(q.Ceiling()/q.Batch.Size, UsualConcurrency))
	}
	return q.PrefetchFor(q.Ceiling())
}

// PrefetchMayFollow reports whether the prefetch may grow and shrink with the window. Each change
// takes a new consumer, which would upset the order of messages, or hand a single active consumer's
// turn to a standby. And messages that wait unacked for a retry use up the prefetch, so it must not shrink.
func (q *Queue) PrefetchMayFollow() bool {
	return q.PrefetchIsDerived && !q.RetriesInPlace() && !q.SingleActiveConsumer
}
