package sim

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"amqp-supervisor/internal/engine/delivery"
)

// The supervisor finds out within this time that the broker has dropped its consumer.
const lossNoticed = time.Minute

// checkBlame holds in every scenario. A good message pays one attempt for each 500 that it gets,
// and a dead letter has paid all of them. Refusals and 503s cost it nothing. Nor do its unanswered
// tries, unless one of them cannot be told from the message's own fault.
func (c *checker) checkBlame() {
	tries, dead := c.Handler.Tries(), c.Dead()
	for _, m := range c.messages {
		body := string(m.Body)
		if Kind(body) != "good" {
			continue
		}
		var paid, errors, unanswered int
		var mistakable bool
		for _, try := range tries {
			if try.Body != body {
				continue
			}
			paid = max(paid, try.Attempt-1)
			if try.Status == 500 {
				errors++
			}
			if try.Reach == delivery.Unanswered {
				unanswered++
			}
			if c.looksLikeItsFault(try, unanswered, tries) {
				mistakable = true
			}
		}
		if slices.Contains(dead, body) {
			paid = c.maxAttempts
		}
		owed := errors
		if mistakable {
			owed += unanswered
		}
		if paid > owed {
			c.violated("a good message pays for the fault of another", fmt.Sprintf("%s pays %d attempts and owes at most %d", body, paid, owed))
		}
	}
	c.checkUnmixed()
}

// looksLikeItsFault has the cases in which the manual says that the supervisor must guess.
// unanswered counts the message's tries without an answer, up to this one.
func (c *checker) looksLikeItsFault(try Try, unanswered int, tries []Try) bool {
	switch {
	case try.Reach != delivery.Unanswered:
		return false
	case try.TimedOut:
		return try.During == Hanging && (isOvertaken(try, tries) || c.isOnlyOneUnanswered(try, tries))
	default:
		// The handler went down just as the message went again, alone. A message that crashes it looks the same.
		return unanswered > 1 && try.Beside == 0 && c.isOnlyOneUnanswered(try, tries)
	}
}

func isAnswered(try Try) bool { return try.Ended && try.Reach == delivery.Answered && !try.Held }

// isOvertaken reports whether the hang ended in time for a request that began during try to be answered.
func isOvertaken(try Try, tries []Try) bool {
	return slices.ContainsFunc(tries, func(other Try) bool {
		return isAnswered(other) && other.At.After(try.At) && other.At.Before(try.EndedAt)
	})
}

// isOnlyOneUnanswered reports whether no other message had shown the outage by the end of try.
func (c *checker) isOnlyOneUnanswered(try Try, tries []Try) bool {
	var lastAnswer time.Time
	for _, other := range tries {
		if isAnswered(other) && other.EndedAt.After(lastAnswer) && !other.EndedAt.After(try.EndedAt) {
			lastAnswer = other.EndedAt
		}
	}
	return !slices.ContainsFunc(tries, func(other Try) bool {
		return other.Body != try.Body && other.EndedAt.After(lastAnswer) && !other.EndedAt.After(try.EndedAt) && c.showsOutage(other)
	})
}

// showsOutage leaves out a try whose channel was lost, since its message comes again and must not count as two.
// It also leaves out a bad message, which is expected to fail, unless that hung alone and may have frozen the handler.
func (c *checker) showsOutage(try Try) bool {
	channelLost := slices.ContainsFunc(c.losses, func(at time.Time) bool { return !at.After(try.EndedAt) && try.At.Sub(at) < lossNoticed })
	if try.Reach != delivery.Unanswered || channelLost {
		return false
	}
	return !slices.Contains(c.bad, Kind(try.Body)) || try.TimedOut && try.Beside == 0
}

// checkUnmixed is stricter, for where nothing but outages or nothing but bad messages happened.
func (c *checker) checkUnmixed() {
	tries, dead := c.Handler.Tries(), c.Dead()
	outagesOnly, badOnly := len(c.bad) == 0, len(c.conditions) == 0
	for _, body := range dead {
		last := len(tries) - 1
		for tries[last].Body != body {
			last--
		}
		// A hang that catches one message only, with no other to try or the next accepted, looks like that one's fault.
		lostOthers := slices.ContainsFunc(c.events, func(event string) bool { return strings.HasPrefix(event, "lost") || event == "cut" || event == "crash" })
		noWitness := slices.Contains(c.conditions, Hanging) && len(dead) <= len(c.conditions) &&
			(lostOthers || len(unansweredSince(tries, last)) == 1 && (c.retriesInPlace() || last+1 < len(tries) && tries[last+1].Accepted))
		// So does a hang that ends within the timeout, if there is room for later requests to overtake those that it caught.
		overtaken := slices.ContainsFunc(tries[last:], func(try Try) bool {
			return try.Accepted && try.At.After(tries[last].At) && try.At.Sub(tries[last].At) < timeout
		})
		switch {
		case outagesOnly && !noWitness && !overtaken:
			c.violated("an outage dead-letters a message", body)
		case badOnly && Kind(body) == "good":
			c.violated("a good message is dead-lettered", body)
		case badOnly && len(c.bad) == 1 && c.bad[0] != Freeze && c.batch == 1 && len(c.Handler.TriesOf(body)) > max(c.maxAttempts, 3):
			c.violated("a bad message gets too many tries", fmt.Sprint(c.Handler.TriesOf(body)))
		}
	}
	sharesStatus := c.batch > 1 && slices.Contains(c.bad, "500")
	for _, try := range tries {
		if Kind(try.Body) == "good" && try.Attempt > 1 && (badOnly && !sharesStatus || outagesOnly && !slices.Contains(c.conditions, Hanging)) {
			c.violated("a good message loses an attempt", try.Body)
		}
	}
}
