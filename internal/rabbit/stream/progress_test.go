package stream

import (
	"encoding/json"
	"math/rand/v2"
	"slices"
	"testing"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/expect"
)

// A model of a stream with holes is read by leaders that finish messages in any order, save now and then, and crash.
func TestEveryMessageIsFinishedAndACrashRepeatsFew(t *testing.T) {
	for seed := range uint64(30) {
		random := rand.New(rand.NewPCG(seed, 1))
		var offsets []int64
		for offset := int64(0); len(offsets) < 5000; offset += 1 + int64(random.IntN(50)/49) {
			offsets = append(offsets, offset)
		}
		prefetch := 1 + random.IntN(100)
		saveEvery := []int{20, 3000}[seed%2]
		finished := map[int64]bool{}
		given := map[int64]bool{}
		var saved position
		for len(finished) < len(offsets) {
			p := newProgress(func() {})
			p.moveTo(saved.Next, saved.Pending)
			p.setPrefetch(prefetch)
			cursor, _ := slices.BinarySearch(offsets, p.wanted())
			var inEngine []int64
			repeats := 0
			for range random.IntN(20000) {
				switch {
				case random.IntN(saveEvery) == 0:
					taken := p.takeSnapshot()
					saved = roundTrip(t, position{Next: taken.next, Pending: taken.pending})
					p.noteSaved(taken)
				case random.IntN(2) == 0 && len(inEngine) > 0:
					i := max(random.IntN(len(inEngine)), min(random.IntN(1000), 1, len(inEngine)-1)) // the oldest tends to stay
					finished[inEngine[i]] = true
					p.finish(inEngine[i])
					p.leaveEngine()
					inEngine = slices.Delete(inEngine, i, i+1)
				case p.hasRoom() && cursor < len(offsets):
					if offset := offsets[cursor]; p.arrive(offset) {
						inEngine = append(inEngine, offset)
						if given[offset] {
							repeats++
						}
						given[offset] = true
					}
					cursor++
				}
				if len(inEngine) > prefetch || repeats > prefetch+mostUnsaved {
					t.Fatalf("seed %d: %d in the engine and %d repeats, with a prefetch of %d", seed, len(inEngine), repeats, prefetch)
				}
			}
			for _, offset := range offsets {
				isPending := slices.ContainsFunc(saved.Pending, func(s span) bool { return s.From <= offset && offset < s.To })
				if offset < saved.Next && !isPending && !finished[offset] {
					t.Fatalf("seed %d: the position has passed %d", seed, offset)
				}
			}
		}
	}
}

func roundTrip(t *testing.T, p position) position {
	body, err := json.Marshal(record{Position: &p})
	expect.Equal(t, err, nil)
	parsed, err := parseRecord(body)
	expect.Equal(t, err, nil)
	return *parsed.Position
}

func TestPendingMessagesThatAreGoneAreCounted(t *testing.T) {
	p := newProgress(func() {})
	p.moveTo(10, []span{{2, 4}, {8, 9}})
	p.skipTo(3)
	expect.Equal(t, p.wanted(), int64(3))
	expect.Equal(t, p.arrive(15), true)
	expect.Equal(t, p.takeSnapshot(), snapshot{next: 16, pending: []span{{15, 16}}, skipped: skipped{pending: 3, gaps: []span{{10, 15}}}})
}

func TestGapsAreSortedOut(t *testing.T) {
	for name, c := range map[string]struct {
		gap           span
		hasUnreadable bool
		missed        health.Missed
		holes         int64
	}{
		"before the oldest":          {gap: span{40, 100}, missed: health.Missed{Retention: 60}},
		"the start of a segment":     {gap: span{99, 100}, holes: 1},
		"that of a removed segment":  {gap: span{50, 51}, holes: 1},
		"partly before the oldest":   {gap: span{98, 103}, missed: health.Missed{Retention: 2}, holes: 3},
		"short":                      {gap: span{200, 209}, holes: 9},
		"long":                       {gap: span{200, 210}, missed: health.Missed{Unreadable: 10}},
		"short, and seen unreadable": {gap: span{200, 202}, hasUnreadable: true, missed: health.Missed{Unreadable: 2}},
	} {
		if missed, holes := (skipped{gaps: []span{c.gap}}).sortOut(100, c.hasUnreadable); missed != c.missed || holes != c.holes {
			t.Errorf("%s: %+v and %d holes", name, missed, holes)
		}
	}
}

// Every later release must read these.
func TestStoredRecords(t *testing.T) {
	r, err := parseRecord([]byte(`{"position":{"term":2,"serial":7,"next":9,"pending":[{"from":3,"to":5}],"maybe_seen":11,` +
		`"ends":{"first":{"offset":1,"digest":"a"},"last":{"offset":8,"digest":"b"}},"seek_id":"s"}}`))
	expect.Equal(t, err, nil)
	expect.Equal(t, r.Position, &position{2, 7, 9, []span{{3, 5}}, 11, ends{&mark{1, "a"}, &mark{8, "b"}}, "s"})
	expect.Equal(t, r.Position.supersedes(&position{Term: 1, Serial: 100}), true)
	expect.Equal(t, r.Position.supersedes(&position{Term: 2, Serial: 8}), false)

	for _, junk := range []string{
		"", "{}", `{"seek":{"offset":-1}}`, `{"position":{"next":-1}}`,
		`{"position":{"next":1,"pending":[{"from":0,"to":2}]}}`, `{"position":{"next":9000000,"pending":[{"from":0,"to":9000000}]}}`,
	} {
		_, err := parseRecord([]byte(junk))
		expect.Equal(t, err, errNotARecord)
	}
}
