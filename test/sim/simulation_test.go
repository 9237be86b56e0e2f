package sim

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

// Once the handler works, this is ample for every attempt of every bad message, one after another.
const bound = 30 * time.Minute

// TestSimulation plays SIM_SEEDS scenarios. A seed fixes the scenario, though not the order of
// goroutines that wake at the same instant. SIM_TRIES=1 lists what the handler saw.
func TestSimulation(t *testing.T) {
	for seed := range rig.Must(strconv.ParseUint(cmp.Or(os.Getenv("SIM_SEEDS"), "250"), 10, 64))(t) {
		playSeed(t, seed, false)
	}
}

// In these scenarios a message freezes the handler, and a good one is sent next. In the first two
// the freeze follows a crash. In the others the frozen handler then goes down.
func TestAGoodMessageDoesNotPayForAFreeze(t *testing.T) {
	for _, seed := range []uint64{7359, 9463, 14504, 15809} {
		playSeed(t, seed, true)
	}
}

// A good message is in flight at a crash, and goes again alone just as an outage begins. It pays for both tries.
func TestAnOutageThatLooksLikeASecondCrashIsAGuess(t *testing.T) { playSeed(t, 5946, true) }

func playSeed(t *testing.T, seed uint64, isPinned bool) {
	t.Run(fmt.Sprint(seed), func(t *testing.T) {
		t.Parallel()
		random := rand.New(rand.NewPCG(seed, 0))
		s := draw(random, isPinned)
		if !isPinned && seed%6 == 5 {
			s.drawStream(random)
		}
		t.Log(s)
		Run(t, s.keys(), func(t *testing.T, w *World) {
			c := &checker{T: t, World: w, scenario: s}
			w.Broker.OnAck = c.checkAck
			w.Handler.OnTry = func(try Try) {
				c.checkOrder(try)
				c.checkNotRepeated(try)
			}
			c.losses = s.play(w, random, c.pass)
			for end := time.Now().Add(bound); time.Now().Before(end) && len(c.unfinished()) > 0; {
				// A run ends only where other messages show that it is no outage.
				if s.hasRun {
					w.Send("good after " + time.Now().Format(time.TimeOnly))
				}
				c.pass(10 * time.Second)
			}
			c.checkEnd()
			c.checkBlame()
			c.checkStream()
			if os.Getenv("SIM_TRIES") != "" {
				for _, try := range w.Handler.Tries() {
					t.Logf("%+v", try)
				}
			}
		})
	})
}

type checker struct {
	*testing.T
	*World
	*scenario
	stillSince time.Time   // health has been ok while messages waited and none was in flight
	losses     []time.Time // of channels, consumers and connections
	reported   sync.Map
	done       sync.Map // the bodies of which the broker has no instance left
}

// violated reports each kind of violation once.
func (c *checker) violated(promise, detail string) {
	if _, repeated := c.reported.LoadOrStore(promise, true); !repeated {
		c.Errorf("%s: %s at %s", promise, detail, time.Now().Format("15:04:05.000"))
	}
}

func (c *checker) checkAck(body string, copies int) {
	if copies == 0 {
		c.done.Store(body, true)
	}
	if copies == 0 && !slices.Contains(c.Handler.Accepted(), body) {
		c.violated("a message is acked unaccepted and uncopied", body)
	}
}

func (c *checker) checkOrder(try Try) {
	if c.orderBy == "" {
		return
	}
	number, _ := strconv.Atoi(strings.Fields(try.Body)[1])
	ended := append(c.Handler.Accepted(), c.Dead()...)
	for _, earlier := range c.messages[:number] {
		if c.keyOf(earlier) == c.keyOf(c.messages[number]) && !slices.Contains(ended, string(earlier.Body)) {
			c.violated("a key is out of order", fmt.Sprintf("%s goes before %s", try.Body, earlier.Body))
		}
	}
}

// pass lets time go by, and watches that health tells the truth.
func (c *checker) pass(d time.Duration) {
	for end := time.Now().Add(d); time.Now().Before(end); {
		report := c.After(min(time.Until(end), time.Second))
		ready, unacked := c.counts(report)
		tries := c.Handler.Tries()
		moving := slices.ContainsFunc(tries, func(try Try) bool { return !try.Ended || time.Since(try.At) < 2*time.Second })
		notDue := report.Unacked > 0 && report.State == health.Idle && strings.Contains(report.Reason, "is due at") && ready == 0
		if moving || notDue || unacked+ready == 0 || report.State == health.Paused || report.Status != health.OK || c.stillSince.IsZero() {
			c.stillSince = time.Now()
		}
		still := time.Since(c.stillSince)
		// Only stall_after tells a broker that delivers nothing from a slow one.
		if report.Unacked > 0 && still > 4*time.Second || still > 15*time.Second {
			c.violated("health is ok while nothing can move", fmt.Sprintf("%s, %s, after %s", report.State, report.Reason, still))
		}
	}
}

// counts takes the supervisor's word for how much of a stream's lag it holds, which the broker cannot know.
func (c *checker) counts(report health.QueueReport) (ready, unacked int) {
	if !c.isStream() {
		return c.Broker.Counts(Queue).Ready, c.Broker.Unacked()
	}
	all := c.Broker.Lag() + c.Broker.Counts(Queue+config.WorkSuffix).Ready + c.Broker.Unacked()
	unacked = min(report.Unacked, all)
	return all - unacked, unacked
}

func (c *checker) unfinished() []string {
	dead := c.Dead()
	return slices.DeleteFunc(c.Broker.Remaining(), func(body string) bool { return slices.Contains(dead, body) })
}

// unansweredSince lists the different messages that have gone unanswered since the last answer before the given try.
func unansweredSince(tries []Try, last int) (bodies []string) {
	for _, try := range slices.Backward(tries[:last+1]) {
		if isAnswered(try) {
			break
		}
		if try.Reach == delivery.Unanswered && !slices.Contains(bodies, try.Body) {
			bodies = append(bodies, try.Body)
		}
	}
	return bodies
}

// checkEnd allows one way not to end: different messages get no answer and there is no other to
// try. That looks the same as an outage, and must show as one.
func (c *checker) checkEnd() {
	left, tries := c.unfinished(), c.Handler.Tries()
	if len(left) == 0 {
		return
	}
	silent := unansweredSince(tries, len(tries)-1)
	badOnly := !slices.ContainsFunc(left, func(body string) bool { return !slices.Contains(c.bad, Kind(body)) })
	if report := c.After(0); len(silent) < 2 || report.State != health.Holding || !badOnly && !c.retriesInPlace() {
		c.violated("a message does not end", fmt.Sprintf("%.200q are left; %s, %s; unanswered: %.200q", left, report.State, report.Reason, silent))
	}
	c.Log("held like an outage")
}

// The faulty build lets a crash cost nothing, since the handler is down afterwards, and calls a
// queue flowing for as long as it holds messages.
func TestSimulationCatchesFaultyRules(t *testing.T) {
	overlay := rig.Overlay(t,
		rig.Edit{File: "internal/engine/blame/rules.go", Old: "isExcused || c.Batched", New: "isExcused || c.Batched || c.HandlerDown"},
		rig.Edit{File: "internal/observe/health/verdict.go", Old: "case f.Delayed.Active() && !accepting && !f.NotDue:", New: "case false:"},
	)
	cmd := exec.Command("go", "test", "-count=1", "-overlay", overlay, "-run", "TestSimulation$", ".")
	cmd.Env = append(os.Environ(), "SIM_SEEDS=150")
	out, _ := cmd.CombinedOutput()
	for _, finding := range []string{`a message does not end: ["crash `, "health is ok while nothing can move: flowing"} {
		if !strings.Contains(string(out), finding) {
			t.Errorf("no seed found that %s:\n%.3000s", finding, out)
		}
	}
}
