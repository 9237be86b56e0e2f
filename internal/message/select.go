package message

import "strings"

// A selector names one value of a message. It is RoutingKeySelector, or a prefix and then a name.
const (
	RoutingKeySelector = "routing_key"
	HeaderPrefix       = "header:"
	BodyPrefix         = "body:"
)

// BodyValue is what a body has at one path.
type BodyValue struct {
	Selector string
	Text     string // empty if it is missing, or no scalar
	IsBool   bool
}

// Select is a selector's value as text, and empty if that is missing. Values of the body must have been read: see package selector.
func (m *Message) Select(selector string) string {
	if name, isHeader := strings.CutPrefix(selector, HeaderPrefix); isHeader {
		return m.Headers.Text(name)
	}
	if selector == RoutingKeySelector {
		return m.RoutingKey
	}
	value, _ := m.BodyValue(selector)
	return value.Text
}

// BodyValue reports whether the value of a selector has been read from the body.
func (m *Message) BodyValue(selector string) (_ BodyValue, isRead bool) {
	for _, value := range m.BodyValues {
		if value.Selector == selector {
			return value, true
		}
	}
	return BodyValue{}, false
}
