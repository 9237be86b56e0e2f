// Package frame works on AMQP frames as bytes, below the client library. Its Reader replaces header
// tables that the library cannot decode, and keeps large bodies out of the library's buffers.
// HeaderSize says whether a message's properties will fit in a frame.
package frame

// The headers that replace a table which cannot be decoded. Dead letters store them, so
// the names must never change.
const (
	// HeaderUndecodable says why the client library could not have read a message's headers.
	HeaderUndecodable = "x-supervisor-undecodable"
	// HeaderRawTable holds the undecodable table as it was on the wire.
	HeaderRawTable = "x-supervisor-raw-headers"
	// HeaderRawLength replaces HeaderRawTable where the table is too large for a header.
	// The table is then at the start of the body, and this is its length in bytes.
	HeaderRawLength = "x-supervisor-raw-headers-length"
)

const (
	frameMethod = 1
	frameHeader = 2 // the type of a content header frame
	frameBody   = 3
	frameEnd    = 0xCE

	framePrefixSize = 7 // type, channel, size
	frameOverhead   = framePrefixSize + 1

	// Within a content header: class and weight, then the body's size, then the property flags.
	bodySizeOffset   = 4
	flagsOffset      = 12
	propertiesOffset = 14

	flagContentType     = 0x8000
	flagContentEncoding = 0x4000
	flagHeaders         = 0x2000
)
