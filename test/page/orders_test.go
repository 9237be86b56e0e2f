package page

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/test/rig"
)

func orderBody(n int) string { return fmt.Sprintf(`{"order":%d,"total":1.50}`, n) }

func orderIDs(from, to int) (ids []string) {
	for n := from; n <= to; n++ {
		ids = append(ids, fmt.Sprintf("order-%d", n))
	}
	return ids
}

// startWithOrders runs a daemon whose queue has the orders 1 to count as dead letters, in that order.
// Every third drew a 422 and the others a 400. The handler is then mended.
func (s *scene) startWithOrders(queue string, count int, keys ...string) *rig.Daemon {
	s.Helper()
	s.handler.Answer(func(r *rig.Request) int {
		if n, _ := strconv.Atoi(strings.TrimPrefix(r.Header.Get("X-Amqp-Message-Id"), "order-")); n%3 == 0 {
			return http.StatusUnprocessableEntity
		}
		return http.StatusBadRequest
	})
	d := s.start(withAdmin + fmt.Sprintf("queues: [{%s}]", strings.Join(append(keys, "name: "+queue, "order_by: queue"), ", ")))
	var orders []amqp.Publishing
	for i, id := range orderIDs(1, count) {
		orders = append(orders, amqp.Publishing{
			MessageId: id, ContentType: "application/json", Body: []byte(orderBody(i + 1)),
			Headers: amqp.Table{"tenant": fmt.Sprintf("eu-%d", (i+1)%2), "serial": int64(9007199254740993)},
		})
	}
	s.Publish(queue, orders...)
	s.AwaitDepth(queue+".dead", count)
	s.handler.Always(http.StatusOK)
	return d
}

// openLetters goes to the dead letters of the first queue at a base URL, and waits until they are read.
func (s *scene) openLetters(base string) *tab {
	s.Helper()
	b := open(s.T, base+"/")
	b.signIn()
	b.click(".view")
	b.awaitText("#reading-status", "read at")
	return b
}

// letter selects a part of the letter at a place on the page, counted from 1.
func letter(place int, part string) string {
	return fmt.Sprintf(".letter:nth-child(%d) %s", place, part)
}

// awaitLetters waits until no reading is under way, and the page lists just these.
func (b *tab) awaitLetters(ids ...string) {
	b.t.Helper()
	b.awaitTexts("#dead[aria-busy=false] .letter .id", ids...)
}

// confirm agrees to a question that holds all the words.
func (b *tab) confirm(words ...string) {
	b.t.Helper()
	b.awaitText("#question", words...)
	b.click("#question-yes")
}

func (b *tab) awaitOutcome(tone string, words ...string) {
	b.t.Helper()
	b.awaitText("#job:has(#job-stop[hidden])", words...)
	b.require(fmt.Sprintf(`document.querySelector('#job').dataset.tone === %q`, tone))
}

func (s *scene) requireAcceptedOnly(bodies ...string) {
	s.Helper()
	s.handler.AwaitAccepted(bodies...)
	if got := s.handler.Accepted(); !slices.Equal(got, bodies) {
		s.Fatalf("the handler accepted %q, want %q", got, bodies)
	}
}
