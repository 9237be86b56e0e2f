package selector

import (
	"io"
	"slices"
	"strings"

	"github.com/go-faster/jx"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/message"
)

// Verdict is what a queue's filter makes of a message.
type Verdict uint8

// NotJSON is for a message that only its body could rule out.
const (
	Wanted Verdict = iota
	Unwanted
	NotJSON
)

// Filter judges a message whose body values have been read. open reads the body from its start.
func Filter(q *config.Queue, m *message.Message, open func() io.Reader) Verdict {
	verdict := Wanted
	needsBody := false
	for selector, values := range q.Filter {
		isOfBody := strings.HasPrefix(selector, message.BodyPrefix)
		needsBody = needsBody || isOfBody
		switch {
		case selector == message.RoutingKeySelector && isSentByName(m):
		case matches(selector, values, m.Select(selector)):
		case isOfBody:
			verdict = Unwanted
		default:
			return Unwanted
		}
	}
	if needsBody && !isJSON(q, m, open) {
		return NotJSON
	}
	return verdict
}

// isSentByName reports whether a message's key only names its queue, as that of a dead letter does that someone has moved back.
func isSentByName(m *message.Message) bool { return m.Exchange == "" && m.RoutingKey == m.Queue }

func isJSON(q *config.Queue, m *message.Message, open func() io.Reader) bool {
	body, err := unpack(q, m, open())
	return err == nil && jx.Decode(body, bufferSize).Validate() == nil
}

func matches(selector string, values []string, value string) bool {
	if selector != message.RoutingKeySelector {
		return slices.Contains(values, value)
	}
	key := words(value)
	return slices.ContainsFunc(values, func(pattern string) bool { return matchesTopic(words(pattern), key) })
}

// words follows the broker, for which an empty key has none.
func words(key string) []string {
	if key == "" {
		return nil
	}
	return strings.Split(key, ".")
}

// matchesTopic takes * for one word and # for any number. Only the latest # is ever widened, so its time is at most quadratic.
func matchesTopic(pattern, key []string) bool {
	p, k := 0, 0
	afterHash, hashEnd := -1, 0
	for k < len(key) {
		switch {
		case p < len(pattern) && pattern[p] == "#":
			p++
			afterHash, hashEnd = p, k
		case p < len(pattern) && (pattern[p] == "*" || pattern[p] == key[k]):
			p++
			k++
		case afterHash >= 0:
			hashEnd++
			p, k = afterHash, hashEnd
		default:
			return false
		}
	}
	return !slices.ContainsFunc(pattern[p:], func(word string) bool { return word != "#" })
}
