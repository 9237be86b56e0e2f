package page

import (
	"fmt"
	"net/http"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/test/rig"
)

func TestAnEditChangesOnlyTheEditedBytes(t *testing.T) {
	// An edit selects a range of the box, in which each line end is one character, and types over it.
	type edit struct {
		from, to int
		keys     string
	}
	const undo = "undo"
	cases := []struct {
		body  string
		edits []edit
		want  string
	}{
		{"a\r\nb\nc\r\nd", []edit{{1, 1, "1"}, {7, 8, "D"}}, "a1\r\nb\nc\r\nD"},
		{"a\rb\rc\r", []edit{{2, 3, "B"}}, "a\rB\rc\r"},
		{"a\r\nb\rc\nd", []edit{{3, 3, "\rnew"}}, "a\r\nb\rnew\rc\nd"},
		{"a\r\nb\nc\rd", []edit{{4, 4, "\b"}}, "a\r\nbc\rd"},
		{"x\r\nx\nx\rx", []edit{{0, 2, "\b"}}, "x\nx\rx"},
		{"a\r\n\n\rb", []edit{{3, 3, "\b"}}, "a\r\n\rb"},
		{"a\r\nb\nc\rd", []edit{{1, 4, "\b"}, {keys: undo}, {0, 1, "A"}}, "A\r\nb\nc\rd"},
	}
	s := newScene(t)
	s.handler.Answer(func(r *rig.Request) int {
		if r.Header.Get("X-Amqp-Message-Id") == "" {
			return http.StatusOK
		}
		return http.StatusBadRequest
	})
	d := s.start(withAdmin + `queues: [{name: line-ends}]`)
	b := s.openLetters(d.URL)
	for i, c := range cases {
		s.Publish("line-ends", amqp.Publishing{MessageId: "unedited", Body: []byte(c.body)})
		s.AwaitDepth("line-ends.dead", 1)
		b.reload()
		b.click(".opener")
		b.click(".edit")
		b.fill("#editor-envelope", "{}")
		b.click("#editor-body")
		for _, e := range c.edits {
			if e.keys == undo {
				b.eval(`document.execCommand('undo')`)
				continue
			}
			b.eval(fmt.Sprintf(`document.querySelector('#editor-body').setSelectionRange(%d, %d)`, e.from, e.to))
			b.press(e.keys)
		}
		b.click("#editor-send")
		b.awaitTexts("#no-letters", "No dead letters.")
		if got := s.handler.AwaitRequests(2 * (i + 1))[2*i+1].Body; got != c.want {
			t.Errorf("%q became %q, want %q", c.body, got, c.want)
		}
	}
}
