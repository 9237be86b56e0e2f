package journal

import (
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"testing"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/test/expect"
)

func TestALineBecomesAnEvent(t *testing.T) {
	var j Journal
	log := slog.New(j.Handler())
	log.With("queue", "orders").Warn("holding", "token", config.Secret("hunter2"), "added", []string{}, "error", strings.Repeat("e", 5000))
	log.Debug("not kept")
	log.Warn("not kept either", "message_id", "m1")
	events := j.Events()
	want := Event{Time: events[0].Time, Level: "warn", Queue: "orders", Message: "holding", Detail: "token: ***; error: " + strings.Repeat("e", detailLength), private: true}
	if len(events) != 1 || events[0] != want {
		t.Errorf("got %+v", events)
	}
}

func TestALineWithAnUnlistedAttributeHasNoPublicDetail(t *testing.T) {
	var j Journal
	log := slog.New(j.Handler())
	log.Warn("connection lost", "error", "timeout", "unlisted_and_empty", "")
	log.With("reply_to", "ann").Warn("reply dropped", "error", "no queue ann")
	details := func(events []Event) []string { return []string{events[0].Detail, events[1].Detail} }
	expect.Equal(t, details(j.PublicEvents()), []string{"", "error: timeout"})
	expect.Equal(t, details(j.Events()), []string{"reply_to: ann; error: no queue ann", "error: timeout"})
}

func TestOnlyTheLatestAreKeptNewestFirst(t *testing.T) {
	var j Journal
	var reader sync.WaitGroup
	log := slog.New(j.Handler())
	for i := range capacity + 50 {
		reader.Go(func() { j.Events() })
		log.Info(strconv.Itoa(i))
	}
	reader.Wait()
	if events := j.Events(); len(events) != capacity || events[0].Message != strconv.Itoa(capacity+49) || events[capacity-1].Message != "50" {
		t.Errorf("got %+v", events)
	}
}
