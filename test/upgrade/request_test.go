//go:build long

package upgrade

import (
	"encoding/json"
	"strings"
	"testing"

	"amqp-supervisor/test/rig"
)

// Headers that differ between two attempts at one message. The length follows the envelope's attempt and redelivered.
var perAttempt = []string{"X-Amqp-Attempt", "X-Amqp-Redelivered", "Webhook-Timestamp", "Webhook-Signature", "Content-Length"}

// Headers that a request may have although a release did not send them.
var addedHeaders = []string{"X-Amqp-Content-Encoding", "X-Amqp-Vhost"}

// routingKey tells the messages apart, since each has its own.
func routingKey(r *rig.Request) string { return r.Header.Get("X-Amqp-Routing-Key") }

// lasting is all of a request that must be the same at every attempt, by the name of each part.
func lasting(t *testing.T, r *rig.Request, format string) map[string]string {
	t.Helper()
	parts := map[string]string{"request line": r.Method + " " + r.RequestURI}
	for name, values := range r.Header {
		parts[name] = strings.Join(values, "\n")
	}
	for _, name := range perAttempt {
		delete(parts, name)
	}
	if format == "raw" {
		parts["body"] = r.Body
		return parts
	}
	var envelope map[string]json.RawMessage
	rig.Check(t, json.Unmarshal([]byte(r.Body), &envelope))
	for name, value := range envelope {
		if name != "attempt" && name != "redelivered" {
			parts["envelope's "+name] = string(value)
		}
	}
	return parts
}
