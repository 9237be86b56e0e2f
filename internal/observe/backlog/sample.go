package backlog

import "time"

// Sample is all that is known of a queue's waiting messages at one moment.
type Sample struct {
	At       time.Time
	Ready    int // with the broker, by its count
	SetAside int // the part of Ready that is in lanes
	Local
	Halt Halt
	// Consumers is how many share the messages, this process among them. Each is taken to do as much as this one.
	Consumers int
	// LeavesUnseen says that messages leave the queue at a rate of which this process has no measure.
	LeavesUnseen bool
	TTL          time.Duration // after which the broker drops a message; 0 if none is known
}

// Local is the part of a sample that the engine knows.
type Local struct {
	All, Lanes Tally
	Waits      Stopwatch
	Latest     Stamp // of the last message delivered

	// Among the messages that wait in the process.
	firstArrival   time.Time
	firstTimestamp time.Time
}

// NoteArrival takes the time at which a waiting message came to the process.
func (l *Local) NoteArrival(at time.Time) { l.firstArrival = earliest(l.firstArrival, at) }

// NoteTimestamp takes the time at which a waiting message was published.
func (l *Local) NoteTimestamp(at time.Time) { l.firstTimestamp = earliest(l.firstTimestamp, at) }

// Tally counts the messages that have been delivered to this process.
type Tally struct {
	Waiting int // for a request
	Taken   int // all that have had their turn, since the process began
}

// Stamp is a message's timestamp, or the zero value.
type Stamp struct {
	Published time.Time // by the publisher's clock
	Arrived   time.Time // in this process
}

// Halt is why this process does not work the backlog off.
type Halt uint8

// The halts.
const (
	Running Halt = iota
	Paused
	Standby
	HandlerDown
)

// waiting counts the messages on the broker, and those in all the consumers.
func (s *Sample) waiting() int { return s.Ready + s.Consumers*s.All.Waiting }

// takenSince counts the messages that all the consumers have taken since an earlier sample.
func (s *Sample) takenSince(last *Sample) int {
	taken := s.Consumers * (s.All.Taken - last.All.Taken)
	if s.Halt == HandlerDown && s.Consumers > 1 {
		return max(taken, last.Ready-s.Ready) // the others' handlers may work, which only a fall shows
	}
	return taken
}
