package rig

import "bytes"

// A daemon reads a stream with a cursor, which starts at a number. Its surveys start at "first" or "last",
// and come and go at each probe, so the proxy does not take them for consumers.

func (f *Frame) startsAtAnOffset() bool { return bytes.Contains(f.Payload, []byte("x-stream-offsetl")) }
func (f *Frame) startsSurvey() bool     { return bytes.Contains(f.Payload, []byte("x-stream-offsetS")) }

// IsOfSurvey reports whether the frame is on the channel of a survey.
func (f *Frame) IsOfSurvey() (is bool) {
	f.Link.proxy.locked(func() {
		c := f.Link.channels[f.Channel]
		is = c != nil && c.isSurvey
	})
	return is
}

// Cursors says how often clients have begun to read a stream. It leaves out those that ask for one message, as a survey may.
func (p *Proxy) Cursors() (count int) {
	p.locked(func() { count = p.cursors })
	return count
}

// Deliveries says how many messages of a queue the broker has sent.
func (p *Proxy) Deliveries(queue string) (count int) {
	p.locked(func() { count = p.deliveries[queue] })
	return count
}
