package order

// ByKey gives the messages of each key their turns one after another. Keys do not wait for each other.
type ByKey[M any] struct {
	keyOf func(M) string
	due   FIFO[M] // the first message of each key, until Next returns it
	// behind has every key that has a message due or in its turn, with the messages behind that one.
	behind map[string]*FIFO[M]
}

// NewByKey returns an empty order. keyOf must always give the same key for a message.
func NewByKey[M any](keyOf func(M) string) *ByKey[M] {
	return &ByKey[M]{keyOf: keyOf, behind: map[string]*FIFO[M]{}}
}

// Push implements Order.
func (o *ByKey[M]) Push(m M) {
	key := o.keyOf(m)
	if line, taken := o.behind[key]; taken {
		line.Push(m)
		return
	}
	o.behind[key] = new(FIFO[M])
	o.due.Push(m)
}

// Next implements Order.
func (o *ByKey[M]) Next() (m M, ok bool) { return o.due.Next() }

// Done implements Order.
func (o *ByKey[M]) Done(m M) {
	key := o.keyOf(m)
	if next, ok := o.behind[key].Next(); ok {
		o.due.Push(next)
	} else {
		delete(o.behind, key)
	}
}

// Drop implements Order.
func (o *ByKey[M]) Drop(matches func(M) bool) {
	for _, line := range o.behind {
		line.Drop(matches)
	}
	due := o.due
	o.due = FIFO[M]{}
	for m, ok := due.Next(); ok; m, ok = due.Next() {
		if matches(m) {
			o.Done(m) // passes its key on
		} else {
			o.due.Push(m)
		}
	}
}
