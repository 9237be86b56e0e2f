package message

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

// PublishersID is the message id or, where there is none, the id that the selector idFrom finds. It may be empty.
func (m *Message) PublishersID(idFrom string) string {
	if m.MessageID != "" || idFrom == "" {
		return m.MessageID
	}
	return fitForID(m.selectID(idFrom))
}

// ID is PublishersID, or else one made up on first use and kept over retries.
func (m *Message) ID(idFrom string) string {
	if id := m.PublishersID(idFrom); id != "" {
		return id
	}
	if m.MadeUpID == "" {
		m.MadeUpID = "msg_" + rand.Text()
	}
	return m.MadeUpID
}

// selectID takes no flag, time or table, since handlers drop a message whose id they have seen.
func (m *Message) selectID(selector string) string {
	name, isHeader := strings.CutPrefix(selector, HeaderPrefix)
	if !isHeader {
		if value, _ := m.BodyValue(selector); value.IsBool {
			return ""
		}
		return m.Select(selector)
	}
	switch value := m.Headers[name].(type) {
	case string, []byte:
		return m.Headers.Text(name)
	default:
		if n, isInteger := AsInt64(value); isInteger {
			return strconv.FormatInt(n, 10)
		}
		return ""
	}
}

// fitForID makes text no longer than a message id. A long one is hashed and not cut, so that it stays unique.
func fitForID(id string) string {
	if !utf8.ValidString(id) {
		id = base64.StdEncoding.EncodeToString([]byte(id))
	}
	if len(id) > MaxShortString {
		return fmt.Sprintf("sha256_%x", sha256.Sum256([]byte(id)))
	}
	return id
}
