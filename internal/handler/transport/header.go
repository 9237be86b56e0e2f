package transport

import (
	"bytes"
	"strconv"
)

// Header is a request's fields, as "Name: value\r\n" lines. Unlike a map, it takes no allocation
// to build, and HTTP/1.1 sends it as it is. A value must hold no line break.
type Header []byte

// Begin and End enclose a value that the caller appends.
func (h Header) Begin(name string) Header { return append(append(h, name...), ": "...) }

// End closes the field that Begin has opened.
func (h Header) End() Header { return append(h, "\r\n"...) }

// With adds a field, unless its value is empty.
func (h Header) With(name, value string) Header {
	if value == "" {
		return h
	}
	return append(h.Begin(name), value...).End()
}

// WithNumber adds a field.
func (h Header) WithNumber(name string, value int) Header {
	return Header(strconv.AppendInt(h.Begin(name), int64(value), 10)).End()
}

// Fields yields each name and value.
func (h Header) Fields(yield func(name, value []byte) bool) {
	for line := range bytes.Lines(h) {
		name, value, _ := bytes.Cut(line[:len(line)-len("\r\n")], []byte(": "))
		if !yield(name, value) {
			return
		}
	}
}
