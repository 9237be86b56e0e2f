//go:build long && linux

package bench

import (
	"encoding/json"
	"fmt"
	"regexp"

	amqp "github.com/rabbitmq/amqp091-go"
)

// newJobs makes messages that their bodies tell apart, since a peer may pass on nothing else.
func newJobs(count int) []amqp.Publishing {
	jobs := make([]amqp.Publishing, count)
	for i := range jobs {
		jobs[i] = newMessage(128, fmt.Sprintf(`{"id":"job#%d",`, i))
	}
	return jobs
}

var jobPattern = regexp.MustCompile(`job#\d+`)

// jobID finds the id in a body that is bare, wrapped as text, or in a CloudEvent as base64.
func jobID(body []byte) (id string, found bool) {
	var event struct {
		Data []byte `json:"data_base64"`
	}
	if json.Unmarshal(body, &event) == nil && event.Data != nil {
		body = event.Data
	}
	id = string(jobPattern.Find(body))
	return id, id != ""
}
