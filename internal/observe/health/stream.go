package health

// StreamReport is where a group stands in its stream.
type StreamReport struct {
	Group   string `json:"group"`
	Reading bool   `json:"reading"` // this replica has the group's position; only then are the offsets known

	Position    *int64 `json:"position"` // the lowest offset that is not done
	FirstOffset *int64 `json:"first_offset"`
	LastOffset  *int64 `json:"last_offset"`

	MissedLately bool `json:"missed_lately"` // within the last hour
	StreamTotals
}

// StreamTotals count what this process has found missing from a stream.
type StreamTotals struct {
	Missed Missed `json:"missed"`
	// Holes are offsets with no message that raise no alarm, as where a native consumer has stored its own offset.
	Holes    int64 `json:"holes"`
	MadeAnew int64 `json:"made_anew"` // how often the stream was
}

// Missed counts the messages that a group will never get, by cause.
type Missed struct {
	Retention  int64 `json:"retention"`
	Unreadable int64 `json:"unreadable"`
	Deleted    int64 `json:"deleted"` // with their stream, as far as they were known
}
