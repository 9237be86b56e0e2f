// Package journal keeps the latest log lines for the status page.
package journal

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	capacity     = 200
	detailLength = 1000
)

// publicKeys name the attributes that hold no value from a message. A line with any other attribute
// may be about messages, and its error may quote them too, so all of its detail is private.
var publicKeys = []string{
	"added", "changed", "connection", "count", "error", "in_flight", "keys", "limit", "listen", "memory_limit", "old_tag",
	"policies", "queues", "reason", "remedy", "removed", "risk", "target", "timeout", "url", "version", "vhost", "warning", "was",
}

// Event is one log line at info or above.
type Event struct {
	Time    time.Time `json:"time"`
	Level   string    `json:"level"`
	Queue   string    `json:"queue,omitempty"`
	Message string    `json:"message"`
	Detail  string    `json:"detail,omitempty"`

	private bool // Detail may hold values from messages
}

// Journal is safe for concurrent use.
type Journal struct {
	mu     sync.Mutex
	events []Event
}

func (j *Journal) add(event Event) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if len(j.events) == capacity {
		j.events = j.events[1:]
	}
	j.events = append(j.events, event)
}

// Events returns the latest events, newest first.
func (j *Journal) Events() []Event {
	j.mu.Lock()
	defer j.mu.Unlock()
	events := append([]Event{}, j.events...)
	slices.Reverse(events)
	return events
}

// PublicEvents is Events without the details that may hold values from messages.
func (j *Journal) PublicEvents() []Event {
	events := j.Events()
	for i := range events {
		if events[i].private {
			events[i].Detail = ""
		}
	}
	return events
}

// Handler returns a log handler that records into the journal, whatever log.level is.
func (j *Journal) Handler() slog.Handler { return &handler{journal: j} }

type handler struct {
	journal *Journal
	attrs   []slog.Attr
}

func (*handler) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelInfo }

func (h *handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return &handler{h.journal, slices.Concat(h.attrs, attrs)}
}

func (h *handler) WithGroup(string) slog.Handler { return h }

func (h *handler) Handle(_ context.Context, record slog.Record) error {
	event := Event{Time: record.Time.UTC(), Level: strings.ToLower(record.Level.String()), Message: record.Message}
	var details []string
	for _, attr := range slices.AppendSeq(slices.Clone(h.attrs), record.Attrs) {
		if attr.Key == "message_id" {
			return nil // lines about single messages would crowd out reconnects and reloads
		}
		value := attr.Value.String()
		if attr.Key == "queue" {
			event.Queue = value
		} else if value != "" && value != "[]" {
			details = append(details, attr.Key+": "+value[:min(len(value), detailLength)])
			event.private = event.private || !slices.Contains(publicKeys, attr.Key)
		}
	}
	event.Detail = strings.Join(details, "; ")

	h.journal.add(event)
	return nil
}
