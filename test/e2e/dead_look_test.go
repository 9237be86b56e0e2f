package e2e

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/message"
	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/internal/ops/deadletter"
	"amqp-supervisor/test/rig"
)

const pausedQuorum = "queues: [{name: <Q>, type: quorum, paused: true}]\n"

func TestAListingShowsTheLetters(t *testing.T) {
	s := newScene(t)
	const hostile = "\x1b[2J\u202e"
	d := s.startWithDeadLetters(oneAtATime, hostile, "b", "\xff", "d")
	listing := s.list(d, "limit=3")
	equal(t, "total and shown", fmt.Sprint(listing.Total, len(listing.Messages)), "4 3")
	first := listing.Messages[0]
	equal(t, "the first", fmt.Sprintf("%s %s %d %d", *first.Body, first.RoutingKey, first.Status, first.Attempts), hostile+" order.1 400 1")
	equal(t, "the binary one", string(listing.Messages[2].BodyBase64), "\xff")
	equal(t, "a recent time", time.Since(first.FailedAt) < time.Hour, true)

	out := s.dead(d, "list")
	contains(t, out, "4 of 4", `\x1b[2J`, first.ID)
	lacks(t, out+s.dead(d, "summary")+d.Output.String(), "\x1b")
	_, next, _ := strings.Cut(s.dead(d, "list", "--limit", "3"), "For the next page, add ")
	contains(t, s.dead(d, "list", strings.TrimSpace(next)), `id "d"`, "1 of 4")
}

func TestLooksLoseNoLetterAndKeepTheirOrder(t *testing.T) {
	for _, c := range []struct{ name, kind, policy string }{
		{"no policy", "quorum", ""}, {"a limit of 5", "quorum", `{"delivery-limit": 5}`}, {"a limit of 0", "quorum", `{"delivery-limit": 0}`},
		{"classic", "classic", ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := newScene(t)
			if c.policy != "" {
				s.setPolicy(c.policy)
			}
			config := queue("paused: true, type: " + c.kind)
			replicas := []*rig.Daemon{s.start(config), s.start(config)}
			letters := s.storedLetters(30, func(i int, m *message.Message, _ *message.Failure) { m.Priority = uint8(i % 2 * 3) })
			inFormat1(letters[10:])
			s.Publish(s.q+".dead", letters...)

			ids := idsOf(s.listAll(replicas[0]))
			for i, size := range []int{20, 5, 5, 20, 1, 30, 7} {
				page := s.list(replicas[i%2], fmt.Sprint("limit=", size))
				equal(t, "the total", page.Total, 30)
				equal(t, "the bodies", bodiesOf(page.Messages), numbersUpTo(size))
				equal(t, "the ids", fmt.Sprint(idsOf(page.Messages)), fmt.Sprint(ids[:size]))
			}
			contains(t, s.dead(replicas[1], "replay", "--limit", "1"), "replayed 1 of 1")
			contains(t, s.dead(replicas[0], "replay"), "replayed 29 of 29")
			equal(t, "the order of the replay", s.takeBodies(s.workQueue(), 30), numbersUpTo(30))
			s.AwaitDepth(s.q+".dead", 0)
		})
	}
}

func TestLooksFromSeveralReplicasAtOnceEachSeeAll(t *testing.T) {
	for _, kind := range []string{"quorum", "classic"} {
		t.Run(kind, func(t *testing.T) {
			s := newScene(t)
			s.setPolicy(`{"delivery-limit": 0}`)
			config := queue("paused: true, type: " + kind)
			replicas := []*rig.Daemon{s.start(config), s.start(config), s.start(config)}
			s.Publish(s.q+".dead", s.storedLetters(100, nil)...)
			var looks sync.WaitGroup
			for _, d := range replicas {
				looks.Go(func() {
					for range 4 {
						if _, body := d.Call("GET", s.deadRoute("/summary"), rig.AdminToken); !strings.Contains(body, `"total":100,`) {
							t.Errorf("a summary says %s", body)
						}
					}
				})
			}
			looks.Wait()
			equal(t, "the letters", bodiesOf(s.listAll(replicas[0])), numbersUpTo(100))
		})
	}
}

// interruptAt calls interrupt when the daemon has sent so many more bodies to the broker.
func (s *scene) interruptAt(bodies int64, interrupt func()) {
	var sent atomic.Int64
	s.proxy.Filter(func(f *rig.Frame) bool {
		if !f.FromBroker && f.Type == 3 && sent.Add(1) == bodies {
			interrupt()
		}
		return true
	})
}

func TestInterruptedLooksLoseNoLetterAndKeepTheirOrder(t *testing.T) {
	const count = 1200
	for _, c := range []struct {
		name, limit string
		interrupt   func(s *scene, d *rig.Daemon, client *rig.Process)
	}{
		{"the client goes", "0", func(_ *scene, _ *rig.Daemon, client *rig.Process) { client.Signal(syscall.SIGINT) }},
		{"a shutdown", "0", func(_ *scene, d *rig.Daemon, _ *rig.Process) { d.Signal(syscall.SIGTERM) }},
		{"a crash", "2", func(_ *scene, d *rig.Daemon, _ *rig.Process) { d.Signal(syscall.SIGKILL) }},
		{"a lost connection", "2", func(s *scene, _ *rig.Daemon, _ *rig.Process) { go s.proxy.Cut() }},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := newScene(t)
			s.setPolicy(`{"delivery-limit": ` + c.limit + `}`)
			other := s.start(pausedQuorum)
			s.Publish(s.q+".dead", s.storedLetters(count, nil)...)
			for _, at := range []int64{700, 1, 300} {
				d, started := s.start(pausedQuorum), make(chan *rig.Process, 1)
				s.interruptAt(at, func() { c.interrupt(s, d, <-started) })
				client := s.spawnDead(d, "summary")
				started <- client
				client.Wait()
				d.Stop()
				s.proxy.Filter(nil)
				s.AwaitConsumers(s.q+".dead", 0)
			}
			other.AwaitOK()
			equal(t, "the letters", bodiesOf(s.listAll(other)), numbersUpTo(count))
			s.dead(other, "replay")
			equal(t, "the order of the replay", s.takeBodies(s.workQueue(), count), numbersUpTo(count))
			s.AwaitDepth(s.q+".dead", 0)
		})
	}
}

func TestLettersOfFormat1KeepTheirOrderOverAnInterruptedFirstLook(t *testing.T) {
	s := newScene(t)
	d := s.start(pausedQuorum)
	s.Publish(s.q+".dead", inFormat1(s.storedLetters(2000, nil))...)
	s.interruptAt(100, func() { d.Signal(syscall.SIGTERM) })
	s.spawnDead(d, "summary").Wait()
	d.Wait()
	equal(t, "the letters", bodiesOf(s.listAll(s.start(pausedQuorum))), numbersUpTo(2000))
}

func TestLettersThatAreTheSameInEveryByteAreToldApart(t *testing.T) {
	for _, kind := range []string{"quorum", "classic"} {
		t.Run(kind, func(t *testing.T) {
			s := newScene(t)
			d := s.start(queue("paused: true, type: " + kind))
			s.Send(s.q+".dead", "same", "same", "same", "other")
			ids := idsOf(s.listAll(d))
			equal(t, "distinct ids", len(slices.Compact(slices.Sorted(slices.Values(ids)))), 4)
			contains(t, s.dead(d, "drop", "--id", ids[2], "--yes"), "dropped 1 of 1")
			equal(t, "what is left", fmt.Sprint(idsOf(s.listAll(d))), fmt.Sprint([]string{ids[0], ids[1], ids[3]}))
		})
	}
}

func TestLettersOfHighPriorityAreListedAndReplayedInTheirTurn(t *testing.T) {
	s := newScene(t)
	d := s.start(pausedQuorum)
	s.Publish(s.q+".dead", s.storedLetters(600, func(i int, m *message.Message, _ *message.Failure) { m.Priority = uint8(i % 2 * 9) })...)
	for range 2 {
		equal(t, "the letters", bodiesOf(s.listAll(d)), numbersUpTo(600))
	}
	high := 0
	for _, m := range s.takeAll(s.q+".dead", 600) {
		high += int(m.Priority / 9)
	}
	equal(t, "letters that are stored with their priority", high, 300)
}

func TestPagesComeFromOneScan(t *testing.T) {
	s := newScene(t)
	d := s.start(pausedQuorum)
	s.Publish(s.q+".dead", s.storedLetters(150, nil)...)
	page := s.list(d, "limit=50")
	consumers := len(s.proxy.QueueTags())
	second, third := s.list(d, "limit=50&after="+page.Next), s.list(d, "limit=60&offset=100&look="+page.Look)
	equal(t, "the pages", bodiesOf(slices.Concat(page.Messages, second.Messages, third.Messages)), numbersUpTo(150))
	equal(t, "a summary", answer[deadletter.Summary](s, d, "GET", "/summary?look="+page.Look).Causes[0].Count, 150)
	equal(t, "consumers started", len(s.proxy.QueueTags()), consumers)
	equal(t, "a page after the last", third.Next, "")

	// Another replica has no index, and the letter that the cursor names has gone.
	s.dead(d, "drop", "--limit", "50", "--yes")
	equal(t, "the next page", bodiesOf(s.list(s.start(pausedQuorum), "limit=2&after="+page.Next).Messages), "50 51")
}

func TestLargeLettersArePagedAndReplayedInOrderFromAScrambledQueue(t *testing.T) {
	s := newScene(t)
	d := s.start("broker: {urls: ['" + suite.Broker.URL() + "']}\n" + queue("paused: true"))
	padding := strings.Repeat(" ", 200_000) // in all, more than a replay holds in memory
	letters := s.storedLetters(200, func(i int, m *message.Message, _ *message.Failure) { m.Body = fmt.Append(nil, i, padding) })
	slices.Reverse(letters)
	s.Publish(s.q+".dead", letters...)
	first := s.list(d, "limit=1")
	last := s.list(d, "limit=1&offset=199&look="+first.Look)
	equal(t, "the first and the last", strings.Join(strings.Fields(bodiesOf(append(first.Messages, last.Messages...))), " "), "0 199")
	s.dead(d, "replay")
	equal(t, "the order of the replay", s.takeBodies(s.workQueue(), 200), numbersUpTo(200))
}

func TestALookEndsThoughLettersVanishOrArriveDuringIt(t *testing.T) {
	for name, during := range map[string]func(*scene){
		"vanish": func(s *scene) {
			s.Do(func(ch *amqp.Channel) error { _, err := ch.QueuePurge(s.q+".dead", false); return err })
		},
		"arrive": func(s *scene) { s.Send(s.q+".dead", rig.Numbers(300)...) },
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			d := s.start(pausedQuorum)
			s.Publish(s.q+".dead", s.storedLetters(1500, nil)...)
			s.interruptAt(200, func() { during(s) })
			seen := answer[deadletter.Summary](s, d, "GET", "/summary").Total
			left := strings.Fields(bodiesOf(s.listAll(d)))
			s.AwaitDepth(s.q+".dead", len(left))
			if name == "arrive" {
				equal(t, "the letters that were there, and those that are", fmt.Sprint(seen, len(left)), "1500 1800")
			} else {
				equal(t, "some outlast the purge, each once", len(left) > 0 && len(left) == len(slices.Compact(left)), true)
			}
		})
	}
}

func TestAFullDeadQueueIsReadAndReplayed(t *testing.T) {
	for _, overflow := range []string{"reject-publish", "drop-head"} {
		t.Run(overflow, func(t *testing.T) {
			s := newScene(t)
			suite.Broker.SetPolicy(t, s.vhost, "full-"+s.q, "^"+s.q+`\.dead$`, `{"max-length": 40, "delivery-limit": 3, "overflow": "`+overflow+`"}`)
			d := s.start(pausedQuorum)
			s.Publish(s.q+".dead", s.storedLetters(40, nil)...)
			if overflow == "reject-publish" {
				for s.Route("", s.q+".dead", s.storedLetters(1, func(_ int, _ *message.Message, f *message.Failure) { f.At = time.Now() })...) {
				}
			}
			count := s.Inspect(s.q + ".dead").Messages
			for range 8 {
				page := s.list(d, "limit=40")
				equal(t, "the total", page.Total, count)
				equal(t, "the letters", bodiesOf(page.Messages), numbersUpTo(40))
			}
			s.dead(d, "replay")
			s.AwaitDepth(s.workQueue(), count)
		})
	}
}

func TestDeadLettersUnderAnAlarm(t *testing.T) {
	s := newLoneScene(t).inOwnVHost()
	blind, sighted := s.start(pausedQuorum), s.start("broker: {urls: ['<BROKER>'], management: {url: '<API>'}}\n"+pausedQuorum)
	sighted.AwaitLog("policies are checked")
	s.Publish(s.q+".dead", s.storedLetters(2000, nil)...)

	// One that begins during a look is named, and the look puts its letters back afterwards.
	s.interruptAt(100, func() { raiseAlarm(t) })
	s.deadFails(blind, 1, "alarm (low on memory)", "summary")
	rig.Check(t, suite.Broker.SetAlarm(false))
	s.AwaitDepth(s.q+".dead", 2000)
	s.AwaitConsumers(s.q+".dead", 0)

	raiseAlarm(t)
	s.deadFails(blind, 1, "alarm (low on memory)", "replay")
	s.deadFails(sighted, 1, "alarm (low on memory)", "replay")
	s.deadFails(blind, 1, "broker.management.url", "list")
	equal(t, "the letters", bodiesOf(s.listAll(sighted)), numbersUpTo(2000))
	contains(t, s.dead(sighted, "drop", "--limit", "5", "--yes"), "dropped 5 of 5")
	contains(t, s.dead(blind, "drop", "--all", "--yes"), "dropped 1995 of 1995")
	s.AwaitDepth(s.q+".dead", 0)
}

func TestALookMakesNoRoomInAFullDeadQueueThatDropsItsOldest(t *testing.T) {
	s := newScene(t).inOwnVHost()
	suite.Broker.SetPolicy(t, s.vhost, "full", `\.dead$`, `{"max-length": 10, "overflow": "drop-head"}`)
	s.handler.Always(400)
	d := s.start("broker: {urls: ['<BROKER>'], management: {url: '<API>'}}\n" + queue("type: quorum"))
	d.AwaitQueue(s.q, "known to be at risk", func(q *health.QueueReport) bool { return len(q.Risks) > 0 })
	s.Publish(s.q+".dead", s.storedLetters(10, nil)...)

	// A slow replay holds letters in hand, which the broker's count leaves out.
	replay := s.spawnDead(d, "replay", "--rate", "0.01")
	s.handler.AwaitRequests(1)
	s.Send(s.q, "new", "newer")
	d.AwaitState(s.q, health.Blocked, "is being read")
	replay.Signal(syscall.SIGINT)
	d.AwaitState(s.q, health.Blocked, "it is full")
	contains(t, bodiesOf(s.listAll(d)), "1 2 3 4 5 6 7 8 9 ")
}

func TestALargeReplayKeepsItsOrderAfterALookThatWasCutShort(t *testing.T) {
	for name, signal := range map[string]syscall.Signal{"a crash": syscall.SIGKILL, "a shutdown": syscall.SIGTERM} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			const count = 50
			direct := "broker: {urls: ['" + suite.Broker.URL() + "']}\n" + pausedQuorum
			d, padding := s.start("shutdown_timeout: 2s\n"+pausedQuorum), strings.Repeat(" ", 1<<20)
			s.Publish(s.q+".dead", s.storedLetters(count, func(i int, m *message.Message, _ *message.Failure) { m.Body = fmt.Append(nil, i, padding) })...)
			// More letters than a replay sorts in memory stay ahead of the oldest. A body is about eight frames.
			s.interruptAt(3*8, func() {
				d.Signal(signal)
				time.Sleep(300 * time.Millisecond) // the proxy stalls for longer than this shutdown lets a scan go on
			})
			s.spawnDead(d, "summary").Wait()
			d.Wait()
			s.AwaitConsumers(s.q+".dead", 0)

			next := s.start(direct)
			equal(t, "letters", answer[deadletter.Summary](s, next, "GET", "/summary").Total, count)
			s.dead(next, "replay")
			equal(t, "the order of the replay", s.takeBodies(s.workQueue(), count), numbersUpTo(count))
		})
	}
}

func TestALookUnderAChannelLimitLosesNoLetter(t *testing.T) {
	s := newScene(t)
	s.needsAQueue(moreChannels)
	s.setPolicy(`{"delivery-limit": 0}`)
	d := s.start(s.limitedUser("max-channels", 4) + pausedQuorum)
	s.Publish(s.q+".dead", s.storedLetters(3000, nil)...)
	equal(t, "exported", strings.Count(s.dead(d, "export"), "\n"), 3000)
	s.AwaitDepth(s.q+".dead", 3000)
}

func TestLooksAtADeadQueueFarPastItsLimitEndBeforeTheyLoseLetters(t *testing.T) {
	s := newScene(t)
	d := s.start(pausedQuorum)
	s.Publish(s.q+".dead", s.storedLetters(300, nil)...)
	suite.Broker.SetPolicy(t, s.vhost, "full-"+s.q, "^"+s.q+`\.dead$`, `{"max-length": 30, "delivery-limit": 2, "overflow": "reject-publish"}`)
	rig.Await(t, "the policy", func() bool { return !s.Route("", s.q+".dead", amqp.Publishing{}) })
	count := s.Inspect(s.q + ".dead").Messages
	for range 5 {
		d.CLI("dead", "summary", s.q)
	}
	s.deadFails(d, 1, "past its length limit", "summary")
	contains(t, s.dead(d, "replay"), fmt.Sprintf("replayed %d of %[1]d", count))
}

func TestAReplayOfAllReturnsNoLetterToADeadQueueFarPastItsLimit(t *testing.T) {
	s := newScene(t)
	d := s.start(pausedQuorum)
	s.Publish(s.q+".dead", s.storedLetters(300, nil)...)
	suite.Broker.SetPolicy(t, s.vhost, "full-"+s.q, "^"+s.q+`\.dead$`, `{"max-length": 30, "delivery-limit": 0, "overflow": "reject-publish"}`)
	rig.Await(t, "the policy", func() bool { return !s.Route("", s.q+".dead", amqp.Publishing{}) })
	count := s.Inspect(s.q + ".dead").Messages
	contains(t, s.dead(d, "replay"), fmt.Sprintf("replayed %d of %[1]d", count))
	s.AwaitDepth(s.workQueue(), count)
}

func TestALetterWithAProbesHeaderIsNoProbe(t *testing.T) {
	s := newScene(t)
	s.handler.Always(400)
	d := s.start("")
	s.Publish(s.q, amqp.Publishing{Headers: amqp.Table{"x-supervisor-canary": "mine"}})
	s.AwaitDepth(s.q+".dead", 1)
	equal(t, "letters", len(s.listAll(d)), 1)
}

func TestALargeReplayKeepsItsOrderAfterOneLetterWasExported(t *testing.T) {
	s := newScene(t)
	d, padding := s.start("broker: {urls: ['"+suite.Broker.URL()+"']}\n"+pausedQuorum), strings.Repeat(" ", 1<<20)
	s.Publish(s.q+".dead", s.storedLetters(36, func(i int, m *message.Message, _ *message.Failure) {
		if m.Body, m.MessageID = fmt.Append(nil, i), fmt.Sprint("m", i); i > 0 {
			m.Body = append(m.Body, padding...)
		}
	})...)
	s.dead(d, "export", "--id", "m0")
	s.dead(d, "replay")
	equal(t, "the order of the replay", s.takeBodies(s.workQueue(), 36), numbersUpTo(36))
}
