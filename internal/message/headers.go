package message

import "time"

// Headers is a table of fields. A value is nil, a bool, a number of a fixed width, a string,
// []byte, a time.Time, a Decimal, a nested Headers, or a []any of these.
type Headers map[string]any

// Decimal is Value divided by ten to the power of Scale.
type Decimal struct {
	Scale uint8
	Value int32
}

// Text is a header's value as text: a string or bytes as they are, a time in RFC 3339, and
// anything else as JSON. It is empty for a missing header.
func (h Headers) Text(name string) string {
	switch value := h[name].(type) {
	case nil:
		return ""
	case string:
		return value
	case []byte:
		return string(value)
	case time.Time:
		return value.UTC().Format(time.RFC3339)
	default:
		return string(appendValue(nil, value))
	}
}

// AsInt64 reads a value that is an integer of any width.
func AsInt64(value any) (int64, bool) {
	switch n := value.(type) {
	case int8:
		return int64(n), true
	case int16:
		return int64(n), true
	case int32:
		return int64(n), true
	case int64:
		return n, true
	case uint8:
		return int64(n), true
	case uint16:
		return int64(n), true
	case uint32:
		return int64(n), true
	}
	return 0, false
}

// MemorySize is about what the table takes in memory. Many small values take ten times their size on the wire.
func (h Headers) MemorySize() int {
	const tableCost, fieldCost = 300, 64
	if len(h) == 0 {
		return 0
	}
	size := tableCost
	for name, value := range h {
		size += fieldCost + len(name) + memorySize(value)
	}
	return size
}

func memorySize(value any) int {
	const valueCost = 48
	size := valueCost
	switch value := value.(type) {
	case string:
		size += len(value)
	case []byte:
		size += len(value)
	case []any:
		for _, item := range value {
			size += memorySize(item)
		}
	case Headers:
		size += value.MemorySize()
	}
	return size
}
