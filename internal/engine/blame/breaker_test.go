package blame

import (
	"fmt"
	"testing"
	"time"

	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/engine/window"
	"amqp-supervisor/internal/message"
	"amqp-supervisor/test/expect"
)

// bench plays requests one after another, a second each, and has no other message to try in between.
type bench struct {
	Breaker
	now       time.Time
	histories map[string]*History
	troubles  map[*History]*message.Trouble
	costs     map[string]int
}

func newBench() *bench {
	b := &bench{now: time.Unix(1e9, 0), histories: map[string]*History{}, troubles: map[*History]*message.Trouble{}, costs: map[string]int{}}
	b.pointAtAnotherHandler()
	return b
}

func (b *bench) pointAtAnotherHandler() {
	b.Configure(window.Bounds{Ceiling: 8, Timeout: time.Minute}, false, b.now)
}

func (b *bench) troubleOf(h *History) *message.Trouble {
	if b.troubles[h] == nil {
		b.troubles[h] = new(message.Trouble)
	}
	return b.troubles[h]
}

func (b *bench) holds(name string) bool { return b.Holds(b.troubleOf(b.histories[name])) }

// try allows each message three attempts.
func (b *bench) try(name string, r *delivery.Result) Action {
	if b.histories[name] == nil {
		b.histories[name] = new(History)
	}
	h := b.histories[name]
	t, _ := b.Start(h, b.troubleOf(h), b.now)
	b.now = b.now.Add(time.Second)
	b.End(t, r, b.now)
	situation := Situation{AttemptsLeft: 3 - b.costs[name], KnownBad: b.costs[name] > 0 && b.troubleOf(h).FailingSince != 0}
	f := b.Observe(t, h, b.troubleOf(h), r, situation, b.now)
	action := b.Judge(&f, h, b.troubleOf(h))
	if action == AwaitEvidence {
		b.Conclude(&f, h)
		action = b.Judge(&f, h, b.troubleOf(h))
	}
	b.CloseIncident()
	if action == Retry || action == DeadLetter {
		b.costs[name] += f.Cost
	}
	return action
}

func TestStates(t *testing.T) {
	b := newBench()
	for i, step := range []struct {
		message string
		result  *delivery.Result
		want    State
	}{
		{"a", status(500), Working}, {"b", status(404), Working}, {"c", timedOut, Working}, {"d", timedOut, Working},
		{"e", refused, Down}, {"e", status(500), Working}, {"e", refused, Down}, {"e", status(503), Down}, {"e", status(404), Working},
		{"f", status(200), Working}, {"i", crashed, Down},
	} {
		if b.try(step.message, step.result); b.State() != step.want {
			t.Fatalf("step %d: state %d, want %d", i, b.State(), step.want)
		}
	}
	b.pointAtAnotherHandler()
	expect.Equal(t, b.State(), Working)
}

func TestATurnedAwayMessageIsHeldUntilAnotherIsAccepted(t *testing.T) {
	b := newBench()
	expect.Equal(t, []Action{b.try("a", status(404)), b.try("a", status(404))}, []Action{Resend, Resend})
	expect.Equal(t, b.holds("a"), true)
	b.try("good", status(200))
	expect.Equal(t, b.holds("a"), false)
	// Once it is known to be bad, it needs no more company.
	expect.Equal(t, []Action{b.try("a", status(404)), b.try("a", status(404)), b.try("a", status(404))}, []Action{Retry, Retry, DeadLetter})
}

func TestAKnownBadMessagePaysNothingInAnOutage(t *testing.T) {
	b := newBench()
	b.try("bad", status(404))
	b.try("good", status(200))
	expect.Equal(t, b.try("bad", status(404)), Retry)
	b.try("a", status(404))
	b.try("b", status(404))
	expect.Equal(t, b.try("bad", status(404)), Resend)
}

func TestAnOutageThatComesBackChargesNobody(t *testing.T) {
	b := newBench()
	b.try("a", status(404))
	b.try("b", status(404))
	b.try("a", status(200))
	expect.Equal(t, b.try("b", status(404)), Resend)
}

func TestOnlyALongRunOfRetryAnswersIsHeld(t *testing.T) {
	b := newBench()
	for i := range longRun {
		expect.Equal(t, b.try(fmt.Sprint(i), status(500)), Retry)
		expect.Equal(t, b.holds("0"), i == longRun-1)
	}
	expect.Equal(t, b.try("0", status(500)), Resend)
	expect.Equal(t, b.try("untried", status(500)), Retry)
}

func TestTheLongestRunHoldsTheQueue(t *testing.T) {
	for _, result := range []*delivery.Result{status(500), status(404), timedOut} {
		b := newBench()
		for i := range longestRun {
			expect.Equal(t, b.State(), Working)
			b.try(fmt.Sprint(i), result)
		}
		expect.Equal(t, b.try("probe", result), Resend)
		expect.Equal(t, b.State(), Down)
		b.try("probe", status(200))
		expect.Equal(t, b.State(), Working)
	}
}

func TestAMessagesOwnHoldDoesNotMakeItTwoMessages(t *testing.T) {
	b := newBench()
	var actions []Action
	for _, r := range []*delivery.Result{timedOut, status(503), timedOut, refused, timedOut} {
		actions = append(actions, b.try("a", r))
	}
	expect.Equal(t, actions, []Action{Retry, Resend, Retry, Resend, DeadLetter})
}

func TestCrashersInARowEndUntilTheyLookLikeAnOutage(t *testing.T) {
	b := newBench()
	for _, name := range []string{"a", "b", "c"} {
		expect.Equal(t, []Action{b.try(name, crashed), b.try(name, crashed), b.try(name, crashed)}, []Action{Resend, Retry, DeadLetter})
	}
	for range 20 {
		expect.Equal(t, b.try("d", crashed), Resend)
	}
}

func TestACrasherEndsWhenItsBystanderIsOutOfReach(t *testing.T) {
	b := newBench()
	b.try("bystander", crashed)
	expect.Equal(t, []Action{b.try("a", crashed), b.try("a", crashed), b.try("a", crashed)}, []Action{Resend, Resend, DeadLetter})
}

func TestProbesOfAHangingHandlerAreNeverCharged(t *testing.T) {
	b := newBench()
	b.try("a", timedOut)
	for range 50 {
		expect.Equal(t, []Action{b.try("b", timedOut), b.try("a", timedOut)}, []Action{Resend, Resend})
	}
	b.try("a", status(200))
	// Its first try counts once it turns out to be the cause, and none of the probes.
	expect.Equal(t, b.try("b", timedOut), Retry)
	expect.Equal(t, b.costs["b"], 2)
}

func (b *bench) finish(t Try, h *History, r *delivery.Result) Finding {
	b.now = b.now.Add(time.Second)
	b.End(t, r, b.now)
	return b.Observe(t, h, b.troubleOf(h), r, Situation{AttemptsLeft: 3}, b.now)
}

func TestARequestIsNotOvertakenByOneThatBeganWithIt(t *testing.T) {
	for gap, want := range map[time.Duration]bool{0: false, time.Microsecond: true} {
		b, hung, other := newBench(), new(History), new(History)
		first, _ := b.Start(hung, b.troubleOf(hung), b.now)
		second, _ := b.Start(other, b.troubleOf(other), b.now.Add(gap))
		b.finish(second, other, status(200))
		b.finish(first, hung, timedOut)
		expect.Equal(t, hung.outlier, want)
	}
}

func TestAFirstTryIsFreeIfTheNextGoesUnansweredToo(t *testing.T) {
	b, good, bad := newBench(), new(History), &History{outlier: true}
	first, _ := b.Start(good, b.troubleOf(good), b.now)
	f := b.finish(first, good, timedOut)
	next, _ := b.Start(bad, b.troubleOf(bad), b.now)
	b.finish(next, bad, timedOut)
	b.Conclude(&f, good)
	expect.Equal(t, b.Judge(&f, good, b.troubleOf(good)), Resend)
}

// newBenchWithOutliers has the named messages go unanswered while others are accepted.
func newBenchWithOutliers(names ...string) *bench {
	b := newBench()
	for _, name := range names {
		b.histories[name] = &History{outlier: true, noAnswer: noAnswer{unanswered: true}}
	}
	b.try("accepted", status(200))
	return b
}

func TestAMessageAfterAProbeThatFrozeTheHandlerIsNotCharged(t *testing.T) {
	b := newBenchWithOutliers("crasher", "freezer")
	b.try("crasher", crashed)
	b.try("freezer", timedOut)
	expect.Equal(t, b.try("good", timedOut), Resend)
}

func TestAMessageInAFrozenHandlerThatGoesDownIsNotCharged(t *testing.T) {
	b := newBenchWithOutliers("freezer")
	expect.Equal(t, b.try("good", crashed), Resend)
	b.try("accepted", status(200))
	b.try("freezer", timedOut)
	expect.Equal(t, b.try("good", crashed), Resend)
}

func TestOutliersThatHangInTurnAreNoOutage(t *testing.T) {
	b := newBenchWithOutliers("a", "b", "c")
	expect.Equal(t, []Action{b.try("a", timedOut), b.try("b", timedOut), b.try("c", timedOut)}, []Action{Retry, Retry, Retry})
}
