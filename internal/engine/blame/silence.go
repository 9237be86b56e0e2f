package blame

const (
	// Up to this many messages in a row may each crash the handler and be dead-lettered. The next
	// makes it an outage. Without this, a second bad message would hold an ordered queue for good.
	crashersInARow = 3
	// Once a message has crashed the handler this often with no other tried in between, the others
	// that went unanswered are out of reach, as at another replica, and no longer count.
	crashesToStandAlone = 3
)

// silence is the time since the handler's last answer other than a hold. It is an outage once
// different messages have gone unanswered in it.
type silence struct {
	ended    uint64 // how many silences came before it
	messages int    // different unanswered ones that count
	dead     int    // of those, the dead-lettered
	excused  int    // dead-lettered ones that no longer count
	latest   uint64 // History.failureMark of the latest unanswered message
	repeats  int    // by that message, in a row
}

func (s *silence) number() uint64 { return s.ended + 1 }
func (s *silence) isOutage() bool { return s.messages > 1 }
func (s *silence) end()           { *s = silence{ended: s.number()} }

// add notes an unanswered try. before and after are the message's failureMark.
func (s *silence) add(counts, crashed bool, before, after uint64) {
	if counts {
		s.messages++
	}
	if !crashed || before != s.latest {
		s.repeats = 0
	}
	if s.latest = after; crashed {
		s.repeats++
	}
	if s.repeats >= crashesToStandAlone {
		s.messages = min(s.messages, s.dead+1)
	}
}

// deadLettered notes the end of a message that counts.
func (s *silence) deadLettered(crashed bool) {
	if crashed && s.excused+1 < crashersInARow {
		s.messages, s.excused = s.messages-1, s.excused+1
	} else {
		s.dead++
	}
}
