//go:build long

// Package upgrade checks that this build takes over what each release left on a broker.
package upgrade

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/internal/ops/deadletter"
	"amqp-supervisor/test/expect"
	"amqp-supervisor/test/rig"
)

var suite rig.Suite

func TestMain(m *testing.M) { suite.Run(m, rig.BrokerOptions{}) }

func TestStoredMessagesOutlastAnUpgrade(t *testing.T) {
	t.Parallel()
	for _, release := range rig.Releases {
		binary := rig.Must(release.Build(t.TempDir()))(t)
		for _, typeLine := range []string{"type: quorum", "type: classic", ""} {
			// Only the envelope shows a message's expiration.
			for _, format := range []string{"raw", "json"} {
				t.Run(fmt.Sprintf("%s/%s/%s", release, cmp.Or(typeLine, "no type"), format), func(t *testing.T) {
					t.Parallel()
					newScene(t, typeLine, format).upgradeFrom(binary)
				})
			}
		}
	}
}

func (s *scene) upgradeFrom(release rig.Binary) {
	began := time.Now().Truncate(time.Second) // AMQP's times have whole seconds
	s.leaveMessages(release)
	stopped, old := time.Now(), s.handler.Requests()

	s.handler.Always(http.StatusOK)
	d := suite.Binary.Start(s.T, s.config)
	if q := d.AwaitQueue(s.q, "set up", func(q *health.QueueReport) bool { return q.State != health.Connecting }); q.State == health.Refused {
		s.Fatalf("%s is refused: %s", s.q, q.Reason)
	}
	d.AwaitOK()

	waited := s.handler.AwaitRequests(len(old) + s.count)[len(old):]
	s.checkDelivered(waited, old, waitingPrefix, attemptsBefore+1)

	s.checkListed(d, began, stopped)
	s.dead(d, "replay")
	seen := len(old) + len(waited)
	s.checkDelivered(s.handler.AwaitRequests(seen + s.count)[seen:], old, deadPrefix, 1)

	d.AwaitQueue(s.q, "done with every message", func(q *health.QueueReport) bool { return q.Totals.Ack == uint64(2*s.count) })
	s.AwaitDepth(s.deadQueue(), 0)

	// A dead queue of format 1 lacks x-overflow, and takes new letters as it is.
	s.handler.Answer(failAll)
	s.store(deadPrefix, s.deadQueue())
	expect.Equal(s.T, d.Stop(), 0)
	s.requireDepths(map[string]int{s.q: 0, s.waitQueue(): 0, s.bystander: 0})
}

func TestRetryOfAReleaseIsRejectedUnderItsFirstKey(t *testing.T) {
	t.Parallel()
	for _, release := range rig.Releases {
		s := newScene(t, "", "raw")
		config := strings.Replace(string(rig.Must(os.ReadFile(s.config))(t)), "    bindings:",
			"    dead_letter: reject\n    arguments: {x-dead-letter-exchange: amq.topic}\n    bindings:", 1)
		s.config = rig.WriteConfig(t, config)
		s.Declare(s.q+"-dlq", nil)
		s.Do(func(ch *amqp.Channel) error {
			return ch.QueueBind(s.q+"-dlq", waitingPrefix+"*", "amq.topic", false, nil)
		})
		s.handler.Answer(failAll)
		d := rig.Must(release.Build(t.TempDir()))(t).Start(t, s.config).AwaitOK()
		s.Route(s.q+".x", waitingPrefix+"order", amqp.Publishing{Body: []byte("m")})
		s.AwaitDepth(s.waitQueue(), 1)
		expect.Equal(t, d.Stop(), 0)

		s.handler.Always(http.StatusBadRequest)
		suite.Binary.Start(t, s.config)
		expect.Equal(t, s.Take(s.q+"-dlq").RoutingKey, waitingPrefix+"order")
	}
}

// checkDelivered wants one request for each sample, equal to the first that the release sent for it.
func (s *scene) checkDelivered(requests, old []*rig.Request, prefix string, attempt int) {
	s.Helper()
	var keys []string
	for _, r := range requests {
		keys = append(keys, routingKey(r))
	}
	s.requireEachSampleOnce(keys, prefix)
	for _, r := range requests {
		key := routingKey(r)
		if r.Attempt() != strconv.Itoa(attempt) {
			s.Errorf("%s came as attempt %s, want %d", key, r.Attempt(), attempt)
		}
		first := old[slices.IndexFunc(old, func(r *rig.Request) bool { return routingKey(r) == key })]
		got, want := lasting(s.T, r, s.format), lasting(s.T, first, s.format)
		if want["Webhook-Id"] == "" {
			s.Errorf("the release sent %s without a webhook-id to compare", key)
		}
		both := maps.Clone(got)
		maps.Copy(both, want)
		for part := range both {
			if _, released := want[part]; got[part] != want[part] && (released || !slices.Contains(addedHeaders, part)) {
				s.Errorf("%s, %s: got %q, and the release sent %q", key, part, got[part], want[part])
			}
		}
	}
}

// checkListed wants each dead letter shown with the failure that the release met between from and to.
func (s *scene) checkListed(d *rig.Daemon, from, to time.Time) {
	s.Helper()
	var listing, again deadletter.Listing
	rig.Check(s.T, json.Unmarshal([]byte(s.dead(d, "list", "--json")), &listing))
	// The first look has stamped the letters of a quorum queue, which must change no id, order or content.
	rig.Check(s.T, json.Unmarshal([]byte(s.dead(d, "list", "--json")), &again))
	expect.Equal(s.T, again.Messages, listing.Messages)
	var keys []string
	for _, letter := range listing.Messages {
		keys = append(keys, letter.RoutingKey)
		if letter.Status != http.StatusUnprocessableEntity || letter.Attempts != attemptsBefore || !strings.Contains(letter.Error, refusal) {
			s.Errorf("%s is listed with status %d, %d attempts and error %q; want 422, %d and %q in the error",
				letter.RoutingKey, letter.Status, letter.Attempts, letter.Error, attemptsBefore, refusal)
		}
		if letter.FailedAt.Before(from) || letter.FailedAt.After(to) {
			s.Errorf("%s is listed as failed at %s, want between %s and %s", letter.RoutingKey, letter.FailedAt, from, to)
		}
	}
	s.requireEachSampleOnce(keys, deadPrefix)
}

func (s *scene) requireEachSampleOnce(keys []string, prefix string) {
	s.Helper()
	var want []string
	for _, name := range slices.Sorted(maps.Keys(samples(s.bystander))) {
		want = append(want, prefix+name)
	}
	if slices.Sort(keys); !slices.Equal(keys, want) {
		s.Fatalf("got the routing keys %q, want %q", keys, want)
	}
}
