package webhook

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"slices"
	"strconv"
	"strings"
	"time"

	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/handler/transport"
)

// webhookID is the id as it is sent, since that is what the handler verifies. A batch has
// the same id whatever the order of its members.
func webhookID(items []*delivery.Message, idFrom string, batched bool) string {
	ids := make([]string, len(items))
	for i, item := range items {
		ids[i] = string(percentEncode(nil, item.ID(idFrom), false))
	}
	if !batched {
		// Standard Webhooks forbids a dot, which ends the id in the text that is signed.
		return strings.ReplaceAll(ids[0], ".", "%2E")
	}
	slices.Sort(ids)
	sum := sha256.Sum256([]byte(strings.Join(ids, "\n")))
	return "batch_" + hex.EncodeToString(sum[:16])
}

// appendSignature adds the three headers of Standard Webhooks, with a signature for each key.
func appendSignature(head transport.Header, keys [][]byte, id string, now time.Time, body []byte) transport.Header {
	timestamp := strconv.FormatInt(now.Unix(), 10)
	signatures := make([]string, len(keys))
	for i, key := range keys {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(id + "." + timestamp + "."))
		mac.Write(body)
		signatures[i] = "v1," + base64.StdEncoding.EncodeToString(mac.Sum(nil))
	}
	return head.With("webhook-id", id).With("webhook-timestamp", timestamp).With("webhook-signature", strings.Join(signatures, " "))
}
