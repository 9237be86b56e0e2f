package sim

import (
	"strings"
	"testing"
	"time"

	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/internal/pause"
	"amqp-supervisor/test/expect"
)

func setKeyPaused(t *testing.T, w *World, key string, paused bool) {
	t.Helper()
	_, err := w.Pause(Queue, pause.Command{Paused: paused, Key: &key, By: "ops", Local: true})
	expect.Equal(t, err, nil)
}

func TestAPausedKeyHoldsUpNoOther(t *testing.T) {
	for name, keys := range map[string]string{
		"classic":        "type: classic",
		"quorum":         "type: quorum",
		"batches":        "type: classic, batch: {size: 5, wait: 10ms}",
		"retry in place": "type: classic, retry: {mode: memory}",
		"without lanes":  "type: classic, arguments: {x-single-active-consumer: true}",
	} {
		t.Run(name, func(t *testing.T) {
			Run(t, fairQueue+", "+keys, func(t *testing.T, w *World) {
				setKeyPaused(t, w, "paused", true)
				sendAs(w, "good", "paused", 3000)
				expectWithin(t, "a tenant behind it", serve(t, w, "first", 10), 5*time.Second)
				report := w.After(7 * time.Minute)
				expect.Equal(t, []any{report.State, report.PausedKeys}, []any{health.Idle, 1})
				expect.Contains(t, report.Reason, "1 key of fair_by is paused")
				expect.Contains(t, report.Summary, "belongs to paused keys")
				expect.Equal(t, report.EmptyInSeconds, nil)
				expectWithin(t, "a later flood", serve(t, w, "second", 5000), 15*time.Second)
				expect.Equal(t, len(triesOf(w, "paused")), 0)
				listed, _ := w.Keys(Queue)
				expect.Equal(t, []any{listed.Keys[0].Key, listed.Keys[0].State, listed.Keys[0].Pause.By}, []any{"paused", health.KeyPaused, "ops"})

				setKeyPaused(t, w, "paused", false)
				expectWithin(t, "its own messages", untilAccepted(t, w, 8010), 10*time.Second)
				expect.Equal(t, *w.After(time.Minute).Backlog, 0)
				expect.Equal(t, len(w.Handler.Accepted()), 8010)
			})
		})
	}
}

func TestAKeyThatSharesALaneWithPausedOnesIsResumed(t *testing.T) {
	Run(t, fairQueue+", type: classic", func(t *testing.T, w *World) {
		for tenant := range strings.FieldsSeq("a b c d e f g h i j k l") {
			setKeyPaused(t, w, tenant, true)
			sendAs(w, "good", tenant, 300)
			w.After(5 * time.Second)
		}
		expectWithin(t, "a flood", serve(t, w, "flood", 5000), 20*time.Second)
		setKeyPaused(t, w, "l", false)
		expectWithin(t, "the resumed key", untilAccepted(t, w, 5300), 15*time.Second)
		expect.Equal(t, acceptedOf(w, "l"), 300)
	})
}

func TestAHoldEndsThoughAPausedKeyHasFilledThePrefetch(t *testing.T) {
	Run(t, fairQueue+", type: classic", func(t *testing.T, w *World) {
		w.Handler.SetScript(func(delivery.Request, time.Time) (delivery.Result, time.Duration) {
			return delivery.Result{Outcome: delivery.Hold, Reach: delivery.NotSent, Reason: "connection refused"}, 0
		})
		sendAs(w, "good", "paused", 3000)
		expect.Equal(t, w.After(5*time.Second).State, health.Holding)
		setKeyPaused(t, w, "paused", true)
		answerByTenant(w, nil)
		expectWithin(t, "another tenant", serve(t, w, "other", 10), 20*time.Second)
		expect.Equal(t, acceptedOf(w, "paused"), 0)
	})
}

func TestKeysAreNoLongerPausedWithoutFairBy(t *testing.T) {
	Run(t, fairQueue, func(t *testing.T, w *World) {
		setKeyPaused(t, w, "paused", true)
		sendAs(w, "good", "paused", 100)
		w.After(time.Minute)
		w.Reload(twentyWorkers)
		expect.Equal(t, w.After(time.Minute).PausedKeys, 0)
		expect.Equal(t, acceptedOf(w, "paused"), 100)
	})
}
