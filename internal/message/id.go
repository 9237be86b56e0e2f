package message

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"strconv"
	"unicode/utf8"
)

// PublishersID is the message id or, where there is none, the id in the header idHeader. It may be empty.
func (m *Message) PublishersID(idHeader string) string {
	if m.MessageID != "" || idHeader == "" {
		return m.MessageID
	}
	return m.Headers.id(idHeader)
}

// ID is PublishersID, or else one made up on first use and kept over retries.
func (m *Message) ID(idHeader string) string {
	if id := m.PublishersID(idHeader); id != "" {
		return id
	}
	if m.MadeUpID == "" {
		m.MadeUpID = "msg_" + rand.Text()
	}
	return m.MadeUpID
}

// id is a header as text that is no longer than a message id. Handlers drop a message whose id they
// have seen, so a long one is hashed and not cut, and a flag, a time or a table is no id.
func (h Headers) id(name string) string {
	var id string
	switch value := h[name].(type) {
	case string, []byte:
		id = h.Text(name)
	default:
		if n, isInteger := AsInt64(value); isInteger {
			return strconv.FormatInt(n, 10)
		}
	}
	if !utf8.ValidString(id) {
		id = base64.StdEncoding.EncodeToString([]byte(id))
	}
	if len(id) > MaxShortString {
		return fmt.Sprintf("sha256_%x", sha256.Sum256([]byte(id)))
	}
	return id
}
