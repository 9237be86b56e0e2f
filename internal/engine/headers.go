package engine

import (
	"amqp-supervisor/internal/limits/memlimit"
	"amqp-supervisor/internal/message"
	"amqp-supervisor/internal/pool/frame"
)

// keepHeaders counts a message's headers, or parks large ones for which there is no room. The entry
// then keeps only those that are read under the lock, and has the rest only for a request or a copy.
func (d *Engine) keepHeaders(e *entry, setup *setup) {
	if e.headerSize < frame.LeastDiverted {
		e.charge(e.headerSize)
		return
	}
	e.parkedHeaders = d.room.share.KeepOrPark(e.Headers, e.headerSize)
	if e.parkedHeaders == nil {
		e.charged += e.headerSize
		return
	}
	e.fingerprint()
	all := e.Headers
	e.Headers = message.Headers{}
	for _, name := range []string{frame.HeaderUndecodable, setup.IDHeader()} {
		if value, has := all[name]; has {
			e.Headers[name] = value
		}
	}
}

// withHeaders gives use the whole message. Every copy must be made within it.
func (e *entry) withHeaders(use func() error) error {
	restore, err := loadHeaders(&e.Message.Message, e.parkedHeaders)
	if err != nil {
		return err
	}
	defer restore()
	return use()
}

// loadHeaders gives a message its parked headers, if it has any, until restore is called.
func loadHeaders(m *message.Message, parked *memlimit.Body) (restore func(), _ error) {
	if parked == nil {
		return func() {}, nil
	}
	all, err := parked.Headers()
	if err != nil {
		return nil, err
	}
	kept := m.Headers
	m.Headers = all
	return func() { m.Headers = kept }, nil
}
