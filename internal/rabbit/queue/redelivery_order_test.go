package queue

import (
	"strings"
	"testing"
	"time"

	"amqp-supervisor/test/fake"
)

func TestRedeliveriesRegainTheirFirstOrder(t *testing.T) {
	// Each time "a" was accepted, and "b" and "c" were handed back.
	for burst, want := range map[string]string{
		"d e b c":   "b c d e",
		"d a b c":   "a b c d",
		"a b c d":   "a b c d",
		"b c a":     "b c a", // another a, which had not been seen
		"d b c d":   "d b c d",
		"something": "something",
	} {
		slow := fake.Slowly(time.Second, fake.Status(200))
		withFixture(t, "order_by: queue", slow, func(f *fixture) {
			f.deliver(fresh, "a", "b", "c")
			f.unsubscribe()
			f.subscribe()
			f.deliver(redelivered, strings.Fields(burst)...)
			attempts, _ := f.after(time.Minute)
			var got []string
			for _, a := range attempts[1:] {
				got = append(got, a.Body)
			}
			if strings.Join(got, " ") != want {
				f.t.Errorf("%s: got %v", burst, got)
			}
		})
	}
}
