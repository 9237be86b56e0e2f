package webhook

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/handler/transport"
)

type cloudEvent struct {
	attributes  map[string]string
	contentType string
	data        []byte
}

// The AMQP binding's two prefixes, then those that publishers borrow from HTTP and Kafka.
var attributePrefixes = []string{"cloudevents_", "cloudevents:", "ce-", "ce_"}

var attributeName = regexp.MustCompile(`^[a-z0-9]{1,64}$`)

// toCloudEvent keeps the attributes of a message that is an event already, in structured
// or binary mode, and derives them for any other.
func toCloudEvent(m *delivery.Message, c content, idFrom string) cloudEvent {
	event, isEvent := fromStructured(c)
	if !isEvent {
		event = cloudEvent{attributes: prefixedAttributes(m), contentType: c.contentType, data: c.body}
		if m.ContentType == "" {
			event.contentType = event.attributes["datacontenttype"]
		}
	}
	event.contentType = validContentType(event.contentType)
	// A receiver would take this type for structured mode, and ignore the headers.
	if strings.HasPrefix(mediaType(event.contentType), "application/cloudevents") {
		event.contentType = ""
	}
	a := event.attributes
	if a["specversion"] == "" {
		clear(a)
		a["subject"] = m.RoutingKey
		if !m.Timestamp.IsZero() {
			a["time"] = m.Timestamp.Format(time.RFC3339)
		}
	}
	// Receivers refuse an event with a missing or malformed attribute.
	maps.DeleteFunc(a, func(name, value string) bool { return !isValidAttribute(name, value) })
	a["specversion"] = "1.0"
	if a["id"] == "" {
		a["id"] = m.ID(idFrom)
	}
	a["source"] = cmp.Or(a["source"], "/exchanges/"+url.PathEscape(cmp.Or(m.Exchange, "amq.default")))
	a["type"] = cmp.Or(a["type"], c.messageType, m.RoutingKey, "amqp.message")
	return event
}

// isURI holds for the value both as written and as sent, since only some receivers decode it.
func isURI(value string, absolute bool) bool {
	for _, form := range []string{value, string(percentEncode(nil, value, true))} {
		if u, err := url.Parse(form); err != nil || u.String() == "" || absolute && !u.IsAbs() {
			return false
		}
	}
	return true
}

func isValidAttribute(name, value string) bool {
	if value == "" || len(value) > 1024 {
		return false
	}
	switch name {
	case "data", "datacontenttype":
		return false
	case "time":
		_, err := time.Parse(time.RFC3339Nano, value)
		return err == nil
	case "source", "dataschema":
		return isURI(value, name == "dataschema")
	}
	return attributeName.MatchString(name)
}

func prefixedAttributes(m *delivery.Message) map[string]string {
	attributes := map[string]string{}
	// In order, so that an attribute given under two prefixes is the same at every attempt.
	for _, header := range slices.Sorted(maps.Keys(m.Headers)) {
		for _, prefix := range attributePrefixes {
			if name, ok := strings.CutPrefix(strings.ToLower(header), prefix); ok {
				attributes[name] = m.Headers.Text(header)
			}
		}
	}
	return attributes
}

func fromStructured(c content) (cloudEvent, bool) {
	var members map[string]json.RawMessage
	if !isStructuredEvent(c.contentType) || json.Unmarshal(c.body, &members) != nil {
		return cloudEvent{}, false
	}
	event := cloudEvent{attributes: map[string]string{}, data: members["data"]}
	for name, raw := range members {
		var text string
		if json.Unmarshal(raw, &text) != nil {
			text = string(raw)
		}
		event.attributes[name] = text
	}
	event.contentType = cmp.Or(event.attributes["datacontenttype"], "application/json")
	if encoded := event.attributes["data_base64"]; encoded != "" {
		var err error
		event.contentType = event.attributes["datacontenttype"]
		event.data, err = base64.StdEncoding.DecodeString(encoded)
		if err != nil {
			return cloudEvent{}, false
		}
	} else if !isJSONType(event.contentType) {
		event.data = []byte(event.attributes["data"])
	}
	return event, event.attributes["specversion"] != ""
}

var requiredAttributes = []string{"specversion", "id", "source", "type"}

// appendHeaders writes the required attributes, and the others as far as there is room.
// It leaves out those that handler.headers sets.
func (e *cloudEvent) appendHeaders(head transport.Header, fixed map[string]config.Secret) transport.Header {
	limit := len(head) + maxHeadersJSON
	write := func(name string) transport.Header {
		if _, isFixed := fixed[http.CanonicalHeaderKey("ce-"+name)]; isFixed {
			return head
		}
		return percentEncode(head.Begin("ce-"+name), e.attributes[name], true).End()
	}
	for _, name := range requiredAttributes {
		head = write(name)
	}
	for _, name := range slices.Sorted(maps.Keys(e.attributes)) {
		if with := write(name); !slices.Contains(requiredAttributes, name) && len(with) <= limit {
			head = with
		}
	}
	return head
}

func isStructuredEvent(contentType string) bool {
	return mediaType(contentType) == "application/cloudevents+json"
}
