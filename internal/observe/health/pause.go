package health

import "time"

// Pause says who has paused a queue or one of its keys, when and why.
type Pause struct {
	By     string    `json:"by"` // the name of an admin token, or "config"
	At     time.Time `json:"at"` // by the clock of the process that took the command
	Reason string    `json:"reason"`
	Local  bool      `json:"local"` // it is not on the broker, so only this process knows of it
}

// String gives a text such as "paused by ann: the database is being moved".
func (p *Pause) String() string {
	text := "paused by " + p.By
	if p.Reason != "" {
		text += ": " + p.Reason
	}
	if p.Local {
		text += "; the pause is local, in this process only"
	}
	return text
}
