package deadletter

import (
	"context"
	"errors"
	"flag"
	"net/url"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"amqp-supervisor/test/expect"
)

var seeds = flag.Uint64("seeds", 1, "how many seeds to run the model broker with; above 1, every fault comes at every call")

// Unless a setup says otherwise its delivery limit is 0, so that any return loses a letter.
var setups = map[string]setup{
	"classic":                  {letters: 6, scrambled: true, queueSettings: queueSettings{classic: true}},
	"classic, format 1, large": {letters: 7, scrambled: true, unstamped: true, large: true, queueSettings: queueSettings{classic: true}},
	"quorum":                   {letters: 6},
	"quorum, format 1":         {letters: 4, unstamped: true},
	"quorum, large":            {letters: 7, scrambled: true, large: true},
	"4.2 priorities":           {letters: 6, drawnPriorities: []uint8{0, 9}, queueSettings: queueSettings{priorities: twoToOne}},
	"4.3 priorities":           {letters: 6, drawnPriorities: []uint8{0, 1, 3, 9}, queueSettings: queueSettings{priorities: strictPriorities}},
	"4.3 priorities, large":    {letters: 7, large: true, drawnPriorities: []uint8{0, 1, 3, 9}, queueSettings: queueSettings{priorities: strictPriorities}},
	"full, reject-publish":     {letters: 6, queueSettings: queueSettings{maxLength: 5, deliveryLimit: 2}},
	"overfull, reject-publish": {letters: 7, queueSettings: queueSettings{maxLength: 2, deliveryLimit: 2}},
	"full, drop-head":          {letters: 6, queueSettings: queueSettings{maxLength: 6, dropsHead: true}},
	"full, feared drop-head":   {letters: 6, mayDropHead: true, queueSettings: queueSettings{maxLength: 6, dropsHead: true}},
	"full, known drop-head":    {letters: 6, policyIsKnown: true, queueSettings: queueSettings{maxLength: 6, dropsHead: true}},
	"an owner's, classic":      {letters: 6, owners: true, queueSettings: queueSettings{classic: true}},
	"an owner's":               {letters: 4, owners: true},
	"an owner's, limit of 5":   {letters: 4, owners: true, queueSettings: queueSettings{deliveryLimit: 5}},
	"an owner's, known limit":  {letters: 4, owners: true, policyIsKnown: true, queueSettings: queueSettings{deliveryLimit: 3}},
}

type command struct {
	onlyOdd        bool // it has a filter
	replays, drops bool
}

var commands = map[string]command{
	"look":        {},
	"replay all":  {replays: true},
	"replay some": {replays: true, onlyOdd: true},
	"drop all":    {drops: true},
	"drop some":   {drops: true, onlyOdd: true},
}

func (s *scene) run(ctx context.Context, c command) (err error) {
	r := Request{Queue: s.queue}
	if c.onlyOdd {
		r.Filter, err = ParseFilter(url.Values{"routing_key": {"odd"}}, time.Now())
		expect.Equal(s.T, err, nil)
	}
	switch {
	case c.replays:
		_, err = s.service.Replay(ctx, r, 0)
	case c.drops:
		_, err = s.service.Drop(ctx, r)
	default:
		var shown []int
		shown, err = s.look(ctx)
		for number := range s.letters {
			if err == nil && !s.isForeign(number) && !slices.Contains(shown, number) {
				s.Errorf("the look shows %v, without %d", shown, number)
			}
		}
	}
	return err
}

type fault string

const (
	crash         fault = "a crash"
	interruption  fault = "an interruption"
	shutdown      fault = "a shutdown"
	newLetter     fault = "a new letter"
	anotherReader fault = "another reader"
)

func (s *scene) inject(f fault, cancel func()) {
	switch f {
	case crash:
		// The manual says that a crash drops the letters in hand under a limit of 0.
		s.broker.dead.deliveryLimit = max(s.deliveryLimit, 1)
		s.broker.crash()
	case interruption:
		cancel()
	case shutdown:
		cancel()
		s.service.hurrying.Store(true)
	case newLetter:
		// The daemon holds a letter back that would push another out.
		if !s.dropsHead && !s.broker.dead.isFull() {
			s.store(s.letters, time.Now().Add(time.Microsecond))
			s.broker.dispatch()
		}
	case anotherReader:
		s.broker.otherReaderUntil = time.Now().Add(time.Second)
	}
}

// runWithFault runs a command with a fault before one of its calls to the broker, checks what has
// become of the letters, and reports whether the command got as far as that call.
func (s *scene) runWithFault(c command, f fault, atCall int) (reached bool) {
	ctx, cancel := context.WithCancel(s.Context())
	defer cancel()
	s.broker.onCall = func(number int) {
		if number == atCall {
			reached = true
			s.inject(f, cancel)
		}
	}
	err := s.run(ctx, c)
	s.broker.onCall = nil
	crashed := reached && f == crash
	if err != nil && !crashed && ctx.Err() == nil && !errors.Is(err, errOverfull) {
		s.Errorf("the command fails: %v", err)
	}
	s.checkOutcome(c, err == nil, crashed)
	s.checkNextLook(crashed)
	return reached
}

func (s *scene) checkOutcome(c command, succeeded, crashed bool) {
	replayed, left := s.takeReplayed(), s.inDeadQueue()
	// The manual says that the duplicates of a crash push letters out of a full queue that drops its head.
	pushedOut := crashed && s.dropsHead && len(left) == s.maxLength && (!s.expectsDrops() || c != commands["replay all"])
	for number := range s.priority {
		selected := (c.replays || c.drops) && !s.isForeign(number) && (!c.onlyOdd || number%2 == 1)
		copies := count(replayed, number) + count(left, number)
		switch {
		case copies == 0 && (!selected || !c.drops) && !pushedOut:
			s.Errorf("letter %d is lost", number)
		case copies > 1 && !crashed:
			s.Errorf("letter %d is there %d times", number, copies)
		case count(replayed, number) > 0 && (!selected || !c.replays):
			s.Errorf("letter %d is replayed, though it was not selected", number)
		case succeeded && selected && number < s.letters && count(left, number) > 0:
			s.Errorf("letter %d is left by a command that has succeeded", number)
		}
	}
	// A replay of all gives up the order where copies are refused, or are known to be unsafe.
	mayBeOutOfTurn := !c.onlyOdd && s.maxLength > 0 && (!s.dropsHead || s.expectsDrops())
	if !slices.IsSorted(replayed) && !mayBeOutOfTurn {
		s.Errorf("the replay is out of order: %v", replayed)
	}
}

// checkNextLook has a new process look at what is left, once any length limit has been lifted.
func (s *scene) checkNextLook(crashed bool) {
	before := distinct(s.inDeadQueue())
	s.broker.dead.maxLength = 0
	s.broker.dead.dropsHead = false
	s.restart()
	shown, err := s.look(s.Context())
	expect.Equal(s.T, err, nil)
	after := s.inDeadQueue()
	expect.Equal(s.T, distinct(after), before)
	expect.Equal(s.T, len(s.broker.dead.messages()), len(after)) // no probe message is left
	if crashed && (s.unstamped || s.owners) {
		shown = slices.Compact(shown) // only a stored id shows a letter to be a duplicate
	} else {
		expect.Equal(s.T, len(after), len(before))
	}
	if own := slices.DeleteFunc(before, s.isForeign); !slices.Equal(shown, own) {
		s.Errorf("the next look shows %v of %v", shown, own)
	}
}

func count(numbers []int, wanted int) (found int) {
	for _, number := range numbers {
		if number == wanted {
			found++
		}
	}
	return found
}

func distinct(numbers []int) []int { return slices.Compact(slices.Sorted(slices.Values(numbers))) }

// faultAtCalls runs every command on every setup again and again, with the fault stride calls later each time.
func faultAtCalls(t *testing.T, f fault, stride int) {
	if *seeds > 1 {
		stride = 1
	}
	for setupName, with := range setups {
		for commandName, c := range commands {
			t.Run(setupName+"/"+commandName, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					for seed := range *seeds {
						reached := true
						for call := 1 + len(t.Name())%stride; reached; call += stride {
							reached = newScene(t, with, seed<<32+uint64(call)).runWithFault(c, f, call)
							if t.Failed() {
								t.Fatalf("with %s at call %d and seed %d", f, call, seed)
							}
						}
					}
				})
			})
		}
	}
}

func TestACrashAtAnyCallLosesNoLetter(t *testing.T) { faultAtCalls(t, crash, 1) }

func TestOtherFaultsLoseAndRepeatNoLetter(t *testing.T) {
	for _, f := range []fault{interruption, shutdown, newLetter, anotherReader} {
		t.Run(string(f), func(t *testing.T) { faultAtCalls(t, f, 9) })
	}
}
