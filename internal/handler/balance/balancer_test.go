package balance

import (
	"context"
	"errors"
	"net/netip"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/test/expect"
)

var (
	accepted    = delivery.Result{Outcome: delivery.Ack, Status: 200}
	unavailable = delivery.Result{Outcome: delivery.Hold, Status: 503, Reason: "503"}
	broken      = delivery.Result{Outcome: delivery.Retry, Status: 500, Reason: "500"}
	refused     = delivery.Result{Reach: delivery.NotSent, Outcome: delivery.Hold, Reason: "refused"}
	timedOut    = delivery.Result{Reach: delivery.Unanswered, Outcome: delivery.Retry, TimedOut: true, Reason: "timeout"}
	badTLS      = delivery.Result{Reach: delivery.NotSent, Outcome: delivery.Hold, Reason: "TLS"}
)

// Lower case is IPv4, and upper case IPv6. Nothing is dialled.
var ips = map[rune]netip.Addr{
	'a': netip.MustParseAddr("127.0.0.1"), 'b': netip.MustParseAddr("127.0.0.2"), 'c': netip.MustParseAddr("127.0.0.3"),
	'A': netip.MustParseAddr("::1"), 'B': netip.MustParseAddr("::2"),
}

func nameOf(ip netip.Addr) rune {
	for name := range ips {
		if ips[name] == ip {
			return name
		}
	}
	return '?'
}

// scene is a balancer before scripted pods, in virtual time.
type scene struct {
	*testing.T
	*Balancer

	mu       sync.Mutex
	pods     string // what a lookup gives; it fails if there are none
	lookups  int
	lookupIn time.Duration
	results  map[rune]delivery.Result // accepted unless set
	delays   map[rune]time.Duration
	visits   []rune
	route    Route // the latest
	messages int
}

func play(t *testing.T, pods string, script func(*scene)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		s := &scene{T: t, pods: pods, results: map[rune]delivery.Result{}, delays: map[rune]time.Duration{}}
		s.Balancer = New("pods.test", s.resolve, func([]netip.Addr) {})
		defer s.Close()
		script(s)
	})
}

func (s *scene) locked(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
}

func (s *scene) resolve(ctx context.Context, _ string) (found []netip.Addr, err error) {
	var delay time.Duration
	s.locked(func() {
		s.lookups++
		delay = s.lookupIn
		for _, name := range s.pods {
			found = append(found, ips[name])
		}
	})
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-time.After(delay):
	}
	if found == nil {
		return nil, errors.New("server misbehaving")
	}
	return found, nil
}

func (s *scene) answer(pods string, result delivery.Result, delay time.Duration) {
	s.locked(func() {
		for _, name := range pods {
			s.results[name], s.delays[name] = result, delay
		}
	})
}

func (s *scene) message() *delivery.Message {
	m := new(delivery.Message)
	s.locked(func() {
		s.messages++
		m.MessageID = strconv.Itoa(s.messages)
	})
	return m
}

func (s *scene) send(messages ...*delivery.Message) delivery.Result {
	result, err := s.Send(s.Context(), messages, func(route Route) (delivery.Result, bool) {
		name, result, delay := nameOf(route.Address), accepted, time.Duration(0)
		s.locked(func() {
			s.visits, s.route, delay = append(s.visits, name), route, s.delays[name]
			if scripted, ok := s.results[name]; ok {
				result = scripted
			}
		})
		time.Sleep(delay)
		return result, result.Reason != refused.Reason
	})
	if err != nil {
		s.Error(err)
	}
	return result
}

// visited gives the pods that had a request since the last call, in order.
func (s *scene) visited() (pods string) {
	s.locked(func() { pods, s.visits = string(s.visits), nil })
	return pods
}

// run sends count new messages, one at a time, and gives the pods that had them.
func (s *scene) run(count int, gap time.Duration) string {
	for range count {
		s.send(s.message())
		time.Sleep(gap)
	}
	return s.visited()
}

// load keeps several requests in flight for a time, and gives the pods that had them.
func (s *scene) load(workers int, duration time.Duration) string {
	var running sync.WaitGroup
	end := time.Now().Add(duration)
	for range workers {
		running.Go(func() {
			for time.Now().Before(end) {
				s.send(s.message())
			}
		})
	}
	running.Wait()
	return s.visited()
}

func (s *scene) leftOut() (pods string) {
	for _, a := range s.Addresses() {
		if a.LeftOut {
			pods += string(nameOf(netip.MustParseAddr(a.Address)))
		}
	}
	return pods
}

func (s *scene) expectCount(visits, pod string, least, most int) {
	s.Helper()
	if count := strings.Count(visits, pod); count < least || count > most {
		s.Errorf("%s had %d of %d requests, want %d to %d", pod, count, len(visits), least, most)
	}
}

func TestRequestsGoWhereFewestAreInFlight(t *testing.T) {
	play(t, "cab", func(s *scene) {
		expect.Equal(s.T, s.run(6, 0), "abcabc")
		s.answer("a", accepted, time.Second)
		go s.send(s.message())
		synctest.Wait()
		expect.Equal(s.T, s.run(4, 0), "abcbc")
		expect.Equal(s.T, s.Addresses(), []delivery.Address{{Address: "127.0.0.1", InFlight: 1}, {Address: "127.0.0.2"}, {Address: "127.0.0.3"}})
		time.Sleep(time.Second)
	})
}

func TestAFailingAddressIsLeftOutAndComesBack(t *testing.T) {
	for _, failure := range []delivery.Result{unavailable, broken, refused, badTLS, timedOut} {
		play(t, "abc", func(s *scene) {
			s.answer("bc", accepted, 100*time.Millisecond)
			s.answer("a", failure, time.Millisecond)
			visits := s.load(8, time.Minute)
			s.expectCount(visits, "a", 8, 18)
			s.expectCount(visits, "b", 2300, 2500)
			expect.Equal(s.T, s.Addresses()[0], delivery.Address{Address: "127.0.0.1", LeftOut: true, Reason: failure.Reason})

			s.answer("a", accepted, 100*time.Millisecond)
			s.load(8, maxBackoff+time.Second)
			s.expectCount(s.load(9, time.Second), "a", 30, 30)
		})
	}
}

func TestAnAddressThatHangsHasOneTrialAtATime(t *testing.T) {
	play(t, "ab", func(s *scene) {
		s.answer("a", timedOut, 20*time.Second)
		s.answer("b", accepted, 100*time.Millisecond)
		s.load(8, 2*time.Minute)
		s.expectCount(s.load(8, 5*time.Minute), "a", 9, 10) // a timeout and the longest backoff for each
	})
}

func TestOtherAddressesEndsWhenAllHaveFailed(t *testing.T) {
	play(t, "abc", func(s *scene) {
		s.run(3, 0)
		s.answer("abc", unavailable, 0)
		m := s.message()
		for _, want := range []bool{true, true, false, false} {
			expect.Equal(s.T, s.send(m).OtherAddresses, want)
		}
		expect.Equal(s.T, s.visited(), "abca")
		expect.Equal(s.T, m.FailedAt, ips['a'])

		s.run(30, time.Second)
		expect.Equal(s.T, s.leftOut(), "abc")
		expect.Equal(s.T, s.run(6, 0), "bcabca")

		s.answer("abc", accepted, 0)
		s.run(3, minBackoff)
		expect.Equal(s.T, s.leftOut(), "")
	})
}

func TestMessagesThatFailEverywhereLeaveNothingOut(t *testing.T) {
	play(t, "abc", func(s *scene) {
		for _, failure := range []delivery.Result{unavailable, broken, timedOut} {
			s.answer("abc", failure, time.Second)
			for poison, i := s.message(), 0; i < 30; i++ {
				s.send(poison)
			}
			expect.Equal(s.T, s.leftOut(), "")
			s.answer("abc", accepted, 0)
			s.run(3, time.Second)
		}
		s.answer("abc", broken, 0)
		s.run(30, 0)
		expect.Equal(s.T, s.leftOut(), "")
	})
}

func TestARetryIsSparedTheTrial(t *testing.T) {
	play(t, "ab", func(s *scene) {
		s.answer("a", broken, 0)
		s.run(6, time.Second)
		expect.Equal(s.T, s.leftOut(), "a")
		s.answer("a", accepted, 0)
		for range 2 * retryAvoidanceTurns {
			retry := s.message()
			retry.Attempts = 1
			s.send(retry)
		}
		visits := s.visited()
		s.expectCount(visits[:retryAvoidanceTurns/2], "a", 0, 0)
		expect.Equal(s.T, s.leftOut(), "")
	})
}

func TestABusyAddressIsBackWithItsNextAccept(t *testing.T) {
	play(t, "ab", func(s *scene) {
		s.answer("ab", accepted, 100*time.Millisecond)
		go s.send(s.message())
		synctest.Wait()
		s.answer("ab", unavailable, 0)
		s.run(12, 0)
		expect.Equal(s.T, s.leftOut(), "ab")
		time.Sleep(101 * time.Millisecond)
		expect.Equal(s.T, s.leftOut(), "b")
	})
}

func TestRetryAfter(t *testing.T) {
	play(t, "ab", func(s *scene) {
		s.answer("a", delivery.Result{Outcome: delivery.Hold, Status: 429, RetryAfter: time.Minute}, 0)
		expect.Equal(s.T, s.send(s.message()).OtherAddresses, false)
		expect.Equal(s.T, s.run(1, 0)+s.leftOut(), "ab")

		s.answer("a", delivery.Result{Outcome: delivery.Hold, Status: 503, RetryAfter: time.Hour}, 0)
		expect.Equal(s.T, s.send(s.message()).OtherAddresses, true)
		s.answer("a", accepted, 0)
		s.expectCount(s.run(int(delivery.MaxRetryAfter/time.Second), time.Second), "a", 1, 1)
		expect.Equal(s.T, s.run(1, 0)+s.leftOut(), "a")
	})
}

func TestABatchFailsAtAnAddressOnlyAsAWhole(t *testing.T) {
	play(t, "ab", func(s *scene) {
		for _, second := range []delivery.Result{accepted, broken} {
			for range 6 {
				s.answer("a", delivery.Result{Outcome: delivery.Ack, Status: 207, Each: []delivery.Result{unavailable, second}}, 0)
				if each := s.send(s.message(), s.message()).Each; each != nil {
					expect.Equal(s.T, []bool{each[0].OtherAddresses, each[1].OtherAddresses}, []bool{true, isFailure(&second)})
				}
				time.Sleep(minBackoff)
			}
			expect.Equal(s.T, s.leftOut() == "a", isFailure(&second))
		}
	})
}

func TestFailoverCostsARequestNoTime(t *testing.T) {
	play(t, "abc", func(s *scene) {
		s.answer("a", refused, failoverConnectTimeout)
		expect.Equal(s.T, s.send(s.message()), accepted)
		expect.Equal(s.T, s.route, Route{Address: ips['b'], ConnectTimeout: failoverConnectTimeout, Extension: failoverConnectTimeout})
	})
	play(t, "abc", func(s *scene) {
		s.answer("ab", refused, failoverConnectTimeout)
		m := s.message()
		first := s.send(m)
		expect.Equal(s.T, first.Reach == delivery.NotSent && first.OtherAddresses, true)
		expect.Equal(s.T, s.send(m), accepted)
		expect.Equal(s.T, s.route, Route{Address: ips['c']})
	})
}

func TestOneFamilyAtATime(t *testing.T) {
	play(t, "Aa", func(s *scene) {
		s.answer("A", refused, 0)
		expect.Equal(s.T, s.run(4, 3*time.Second), "Aaaaa")
		expect.Equal(s.T, s.Addresses(), nil)
		for _, failure := range []delivery.Result{unavailable, timedOut, badTLS, refused, refused, badTLS} {
			s.answer("a", failure, 0)
			expect.Equal(s.T, s.send(s.message()), failure)
		}
		s.answer("a", refused, 0)
		s.answer("A", accepted, 0)
		expect.Equal(s.T, s.send(s.message()), accepted)
	})
	play(t, "ABab", func(s *scene) {
		expect.Equal(s.T, s.run(4, 0), "ABAB")
		s.answer("AB", refused, 0)
		expect.Equal(s.T, s.run(4, 3*time.Second), "ABabab")
		expect.Equal(s.T, s.Addresses(), []delivery.Address{{Address: "127.0.0.1"}, {Address: "127.0.0.2"}})
	})
}

func TestLookups(t *testing.T) {
	play(t, "ab", func(s *scene) {
		s.run(1, 0)
		s.locked(func() { s.pods, s.lookupIn = "bc", time.Second })
		began := time.Now()
		s.run(8, time.Second)
		expect.Equal(s.T, time.Since(began), 8*time.Second) // no request has waited
		s.expectCount(s.run(4, 0), "c", 2, 2)

		s.locked(func() { s.pods, s.lookupIn, s.lookups = "", 0, 0 })
		s.expectCount(s.run(20, time.Second), "c", 10, 10)
		s.locked(func() { expect.Equal(s.T, s.lookups, 4) })

		s.locked(func() { s.pods, s.lookups = "a", 0 })
		time.Sleep(time.Hour)
		expect.Equal(s.T, s.run(1, 0), "a")
		s.locked(func() { expect.Equal(s.T, s.lookups, 1) })

		s.locked(func() { s.pods, s.lookupIn = "b", time.Millisecond })
		s.answer("a", refused, 0)
		expect.Equal(s.T, s.run(3, outageLookupInterval), "aab")

		// The bubble fails unless Close ends this one.
		s.locked(func() { s.lookupIn = time.Hour })
		s.run(5, time.Second)
	})
}

func TestNothingToLookUp(t *testing.T) {
	for _, host := range []string{"", "127.0.0.1", "::1"} {
		result, err := New(host, nil, nil).Send(t.Context(), nil, func(route Route) (delivery.Result, bool) {
			expect.Equal(t, route, Route{})
			return refused, false
		})
		expect.Equal(t, result, refused)
		expect.Equal(t, err, nil)
	}
}

func TestOneAddressAllocatesNothing(t *testing.T) {
	play(t, "Aa", func(s *scene) {
		messages := []*delivery.Message{s.message()}
		expect.Equal(s.T, testing.AllocsPerRun(100, func() {
			_, _ = s.Send(context.Background(), messages, func(Route) (delivery.Result, bool) { return accepted, messages != nil })
		}), 0)
	})
}
