package deadletter

import (
	"bytes"
	"errors"
	"io"
	"net/url"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"amqp-supervisor/internal/pool"
	"amqp-supervisor/test/expect"
)

func inScene(t *testing.T, with setup, test func(*scene)) {
	synctest.Test(t, func(t *testing.T) { test(newScene(t, with, 1)) })
}

func (s *scene) allNumbers() (numbers []int) {
	for number := range s.letters {
		numbers = append(numbers, number)
	}
	return numbers
}

func TestAReplayOfAllEmptiesAQueueThatCannotBeIndexed(t *testing.T) {
	overfull := queueSettings{maxLength: 3} // with a delivery limit of 0
	for name, with := range map[string]setup{
		"overfull":                  {letters: 20, queueSettings: overfull},
		"overfull, large":           {letters: 20, large: true, queueSettings: overfull},
		"overfull, with priorities": {letters: 20, drawnPriorities: []uint8{9}, queueSettings: overfull},
		"too long for memory":       {letters: 7000, lowMemory: true},
	} {
		t.Run(name, func(t *testing.T) {
			inScene(t, with, func(s *scene) {
				progress, err := s.service.Replay(s.Context(), Request{Queue: s.queue}, 0)
				expect.Equal(s.T, err, nil)
				expect.Equal(s.T, []int{progress.Handled, progress.Chosen}, []int{s.letters, s.letters})
				expect.Equal(s.T, slices.Sorted(slices.Values(s.takeReplayed())), s.allNumbers())
				expect.Equal(s.T, s.broker.dead.ready(), 0)
			})
		})
	}
}

func TestAReplayThatIsRefusedEndsAndKeepsTheRest(t *testing.T) {
	for name, with := range setups {
		t.Run(name, func(t *testing.T) {
			inScene(t, with, func(s *scene) {
				s.broker.replayRoom = 1
				err := s.run(s.Context(), commands["replay all"])
				expect.Equal(s.T, errors.Is(err, pool.ErrNacked), true)
				s.checkOutcome(commands["replay all"], false, false)
			})
		})
	}
}

func TestASlowReplayHoldsNoLetterForLongAndLeavesNewOnes(t *testing.T) {
	for name, settings := range map[string]queueSettings{"quorum": {}, "classic": {classic: true}} {
		t.Run(name, func(t *testing.T) {
			inScene(t, setup{letters: 40, scrambled: true, queueSettings: settings}, func(s *scene) {
				var newLetters []int
				s.broker.onCall = func(int) {
					for _, ch := range s.broker.channels {
						if !ch.closed && time.Since(ch.openedAt) > longestActing+2*time.Minute {
							s.Error("a scan lasts too long for a consumer timeout")
						}
					}
					if len(newLetters) < len(s.broker.replayed) { // it fails again
						newLetters = append(newLetters, s.letters+len(newLetters))
						s.store(newLetters[len(newLetters)-1], time.Now())
					}
				}
				_, err := s.service.Replay(s.Context(), Request{Queue: s.queue}, 1.0/60)
				expect.Equal(s.T, err, nil)
				expect.Equal(s.T, s.takeReplayed(), s.allNumbers())
				expect.Equal(s.T, slices.Sorted(slices.Values(s.inDeadQueue())), newLetters)
			})
		})
	}
}

func TestAnExportIsInOrderAndKeepsEveryLetter(t *testing.T) {
	inScene(t, setup{letters: 12, scrambled: true, large: true}, func(s *scene) {
		var out bytes.Buffer
		expect.Equal(s.T, s.service.Export(s.Context(), Request{Queue: s.queue}, &out), nil)
		var exported []int
		expect.Equal(s.T, ReadLines(&out, func(line Line, _ []byte) error {
			exported = append(exported, s.numberOf(line.MessageID))
			return nil
		}), nil)
		expect.Equal(s.T, exported, s.allNumbers())
		expect.Equal(s.T, slices.Sorted(slices.Values(s.inDeadQueue())), s.allNumbers())
	})
}

func TestALookThatMeetsOnlyItsOwnCopiesEnds(t *testing.T) {
	inScene(t, setup{letters: 12, large: true, queueSettings: queueSettings{priorities: strictPriorities}}, func(s *scene) {
		s.broker.dead.waiting[11].priorityZero = true
		_, err := s.look(s.Context())
		expect.Equal(s.T, errors.Is(err, errOvertaken), true)
		expect.Equal(s.T, slices.Sorted(slices.Values(s.inDeadQueue())), s.allNumbers())
	})
}

// The new letter has no priority, and still goes ahead of some that have one.
func TestALetterThatArrivesDuringALookHidesNoOther(t *testing.T) {
	for name, with := range map[string]setup{
		"4.2": {letters: 9, drawnPriorities: []uint8{9}, queueSettings: queueSettings{priorities: twoToOne}},
		"4.3": {letters: 9, drawnPriorities: []uint8{1}, queueSettings: queueSettings{priorities: strictPriorities}},
	} {
		t.Run(name, func(t *testing.T) {
			inScene(t, with, func(s *scene) {
				s.drawnPriorities = nil
				s.broker.onCall = func(int) {
					if s.broker.dead.ready() == 6 && len(s.priority) == s.letters {
						s.inject(newLetter, nil)
					}
				}
				expect.Equal(s.T, s.run(s.Context(), commands["look"]), nil)
				expect.Equal(s.T, len(s.inDeadQueue()), s.letters+1)
			})
		})
	}
}

// A long queue is read on several channels. The broker may close one of them, as over the consumer timeout.
func TestLettersThatALostChannelReturnsAreNotTakenForDuplicates(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScene(t, setup{letters: 3 * maxUnackedPerChannel, queueSettings: queueSettings{classic: true}}, 1)
		lost := false
		s.broker.onCall = func(int) {
			open := slices.DeleteFunc(slices.Clone(s.broker.channels), func(ch *modelChannel) bool { return ch.closed })
			if !lost && len(open) == 2 && len(open[0].consumers) == 0 {
				lost = true
				open[0].end()
			}
		}
		last, err := ParseFilter(url.Values{"id": {strconv.Itoa(s.letters - 1)}}, time.Now())
		expect.Equal(t, err, nil)
		_, err = s.service.Drop(t.Context(), Request{Queue: s.queue, Filter: last})
		expect.Equal(t, lost, true)
		expect.Equal(t, errors.Is(err, errCrashed), true)
		expect.Equal(t, len(s.inDeadQueue()), s.letters)
	})
}

func TestAnExportFailsIfItsLettersAreNotBackForItsSecondScan(t *testing.T) {
	inScene(t, setup{letters: 4, owners: true, policyIsKnown: true, queueSettings: queueSettings{deliveryLimit: 20}}, func(s *scene) {
		_, err := s.look(s.Context()) // stamps them, so that the next scan returns them
		expect.Equal(s.T, err, nil)
		s.broker.losesReturns = true
		err = s.service.Export(s.Context(), Request{Queue: s.queue}, io.Discard)
		expect.Equal(s.T, errors.Is(err, errNotBack), true)
	})
}

func TestASlowReplayThatMustMakeNoCopiesGoesOnMakingFew(t *testing.T) {
	inScene(t, setup{letters: 3000, mayDropHead: true}, func(s *scene) {
		progress, err := s.service.Replay(s.Context(), Request{Queue: s.queue}, 10)
		expect.Equal(s.T, err, nil)
		expect.Equal(s.T, []int{progress.Handled, progress.Chosen}, []int{s.letters, s.letters})
		expect.Equal(s.T, slices.Sorted(slices.Values(s.takeReplayed())), s.allNumbers())
		// Only the letters that are in hand after four minutes are copied.
		if copies := s.broker.dead.enqueued - s.letters; copies > 2*maxBatchSize {
			s.Errorf("%d copies", copies)
		}
	})
}

func TestDroppingAllEndsWhenALetterHasExpiredAndNewOnesKeepComing(t *testing.T) {
	inScene(t, setup{letters: 9, queueSettings: queueSettings{priorities: strictPriorities}}, func(s *scene) {
		expired := false
		s.broker.onCall = func(int) {
			isCounted := s.broker.dead.ready() < s.letters && slices.ContainsFunc(s.broker.channels, func(ch *modelChannel) bool { return ch.lastTag > 0 })
			if isCounted && !expired && s.broker.calls > 12 {
				expired = true
				s.broker.dead.dequeue()
			}
			if expired {
				s.store(len(s.priority), time.Now().Add(time.Microsecond))
				s.broker.dispatch()
			}
		}
		expect.Equal(s.T, s.run(s.Context(), commands["drop all"]), nil)
		expect.Equal(s.T, len(s.inDeadQueue()), len(s.priority)-s.letters)
	})
}
