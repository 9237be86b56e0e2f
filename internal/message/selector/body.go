// Package selector reads the values that body:PATH selectors name, and applies filters. It streams, so neither a large body nor a packed one takes memory.
package selector

import (
	"io"
	"math"
	"strconv"
	"strings"

	"github.com/go-faster/jx"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/message"
	"amqp-supervisor/internal/message/amqp10"
	"amqp-supervisor/internal/message/coding"
)

const (
	// A longer value counts as missing.
	maxValueSize = 64 << 10
	bufferSize   = 512
)

// ReadBody gives a message the values that a queue's selectors want of its body, unless it has them.
// open reads the body from its start.
func ReadBody(q *config.Queue, m *message.Message, open func() io.Reader) {
	for _, selector := range q.BodySelectors {
		if _, isRead := m.BodyValue(selector); isRead {
			continue
		}
		value := message.BodyValue{Selector: selector}
		if body, err := unpack(q, m, open()); err == nil {
			value.Text, value.IsBool = scalarAt(body, strings.TrimPrefix(selector, message.BodyPrefix))
		}
		m.BodyValues = append(m.BodyValues, value)
	}
}

func unpack(q *config.Queue, m *message.Message, body io.Reader) (*io.LimitedReader, error) {
	body = amqp10.Open(m.Type, body)
	if !q.Handler.Decompress {
		return &io.LimitedReader{R: body, N: math.MaxInt64}, nil
	}
	unpacked, err := coding.Open(body, coding.Layers(coding.Applied(m.ContentEncoding, m.Headers)))
	return &io.LimitedReader{R: unpacked, N: coding.MaxUnpackedSize}, err
}

// scalarAt reads no further than the value. It is empty where the path leads to nothing else.
func scalarAt(limited *io.LimitedReader, path string) (text string, isBool bool) {
	decoder := jx.Decode(limited, bufferSize)
	for step := range strings.SplitSeq(path, ".") {
		if !enter(decoder, step) {
			return "", false
		}
	}
	limited.N = min(limited.N, maxValueSize)
	switch decoder.Next() {
	case jx.String:
		text, _ = decoder.Str()
		return text, false
	case jx.Number:
		number, _ := decoder.Num()
		return string(number), false
	case jx.Bool:
		flag, err := decoder.Bool()
		if err != nil {
			return "", false
		}
		return strconv.FormatBool(flag), true
	default:
		return "", false
	}
}

// enter moves to the member of an object that step names, or to the item of an array that it numbers from 0.
func enter(decoder *jx.Decoder, step string) (found bool) {
	switch decoder.Next() {
	case jx.Object:
		members, err := decoder.ObjIter()
		for err == nil && members.Next() {
			if string(members.Key()) == step {
				return true
			}
			err = decoder.Skip()
		}
	case jx.Array:
		items, err := decoder.ArrIter()
		for index := 0; err == nil && items.Next(); index++ {
			if strconv.Itoa(index) == step {
				return true
			}
			err = decoder.Skip()
		}
	default:
	}
	return false
}
