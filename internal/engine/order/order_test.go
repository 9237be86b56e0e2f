package order

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"amqp-supervisor/test/expect"
)

// After each step, exactly the first message of each key must have had its turn. In a FIFO, each message is its own key.
func TestOrdersGiveTurnsAsAListOfMessagesWould(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		keyOf := func(m int) string { return strconv.Itoa(m % 3) }
		byKey := NewByKey(keyOf)
		var order Order[int] = byKey
		if seed%2 == 0 {
			keyOf = strconv.Itoa
			order = new(FIFO[int])
		}
		var unfinished, inTurn []int
		for m := range 300 {
			switch draw := random.IntN(10); {
			case draw < 5:
				order.Push(m)
				unfinished = append(unfinished, m)
			case draw < 9 && len(inTurn) > 0:
				done := inTurn[random.IntN(len(inTurn))]
				order.Done(done)
				isDone := func(m int) bool { return m == done }
				inTurn = slices.DeleteFunc(inTurn, isDone)
				unfinished = slices.DeleteFunc(unfinished, isDone)
			default:
				order.Drop(func(m int) bool { return m%2 == 0 })
				unfinished = slices.DeleteFunc(unfinished, func(m int) bool { return m%2 == 0 && !slices.Contains(inTurn, m) })
			}
			if random.IntN(3) == 0 {
				continue // leaves messages due for the next step
			}
			for next, ok := order.Next(); ok; next, ok = order.Next() {
				inTurn = append(inTurn, next)
			}
			expect.Equal(t, slices.Sorted(slices.Values(inTurn)), firstOfEachKey(unfinished, keyOf))
			if order == Order[int](byKey) {
				expect.Equal(t, len(byKey.behind), len(inTurn))
			}
		}
	}
}

func firstOfEachKey(messages []int, keyOf func(int) string) (first []int) {
	seen := map[string]bool{}
	for _, m := range messages {
		if !seen[keyOf(m)] {
			first = append(first, m)
		}
		seen[keyOf(m)] = true
	}
	return first
}

func TestFIFOKeepsTheOrderOfDelivery(t *testing.T) {
	var fifo FIFO[int]
	pushed := 0
	for want := range 100 {
		for range 2 {
			fifo.Push(pushed)
			pushed++
		}
		got, _ := fifo.Next()
		expect.Equal(t, got, want)
	}
}
