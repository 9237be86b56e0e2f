//go:build long

package page

import (
	"fmt"
	"math"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/test/rig"
)

// TestPortrait plays a small incident for long enough to fill the charts. It takes the manual's picture:
//
//	SCREENSHOTS=/tmp go test -tags long -run Portrait ./test/page && cp /tmp/status-page.png docs/
func TestPortrait(t *testing.T) {
	s := newScene(t)
	payments := rig.NewHandler(t)
	s.handler.Answer(func(r *rig.Request) int {
		if r.Header.Get("X-Amqp-Queue") == "emails.outgoing" && r.Header.Get("X-Amqp-Message-Id") == "order-3-0" {
			return http.StatusUnprocessableEntity
		}
		if r.Header.Get("X-Amqp-Queue") == "search.updates" && strings.HasSuffix(r.Header.Get("X-Amqp-Message-Id"), "7-1") {
			return http.StatusInternalServerError
		}
		return http.StatusOK
	})
	d := s.start(withAdmin + `queues: [{name: orders.created}, {name: search.updates, retry: {delays: [5m]}}, {name: emails.outgoing}, {name: users.deleted},
  {name: reports.nightly, paused: true}, {name: payments.captured, handler: {url: '` + payments.URL() + `/payments'}}]`)
	s.Send("reports.nightly", rig.Numbers(12)...)
	b := open(t, d.URL+"/")

	beat := time.NewTicker(500 * time.Millisecond)
	defer beat.Stop()
	for step := range 70 {
		if <-beat.C; step == 30 {
			payments.Stop()
		}
		for i, queue := range []string{"emails.outgoing", "search.updates", "payments.captured", "orders.created"} {
			messages := make([]amqp.Publishing, int(float64(4+i*9)*(1+0.4*math.Sin(float64(step)/5+float64(i)))))
			for n := range messages {
				messages[n] = amqp.Publishing{
					MessageId: fmt.Sprintf("order-%d-%d", step, n), ContentType: "application/json",
					Headers: amqp.Table{"tenant": "eu-1"}, Body: fmt.Appendf(nil, `{"order": %d, "template": "receipt"}`, 4100+step),
				}
			}
			s.Publish(queue, messages...)
		}
	}
	b.awaitText(row(1, ""), "payments.captured", "holding")
	b.do(chromedp.EmulateViewport(1280, 812))
	b.screenshot("status-page")
	b.setColorScheme("dark")
	b.screenshot("dark")
	b.setColorScheme("light")
	b.requireFitsPhone()
	b.screenshot("phone")
	b.eval(`scrollTo(0, 560)`)
	b.screenshot("phone-scrolled")
	b.desktop()
	b.click(row(3, ".view"))
	b.giveToken(rig.AdminToken)
	b.click(".opener")
	b.awaitText(".contents", "receipt")
	b.screenshot("dead-letters")
}
