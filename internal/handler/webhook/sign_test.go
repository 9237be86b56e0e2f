package webhook

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"testing"
	"time"

	"amqp-supervisor/internal/message"
	"amqp-supervisor/test/expect"
)

// sign is what a handler computes from the request that it got.
func sign(key string, req *http.Request, body []byte) string {
	mac := hmac.New(sha256.New, []byte(key))
	fmt.Fprintf(mac, "%s.%s.%s", req.Header.Get("Webhook-Id"), req.Header.Get("Webhook-Timestamp"), body)
	return "v1," + base64.StdEncoding.EncodeToString(mac.Sum(nil))
}

// The example that Standard Webhooks publishes.
func TestPublishedSignature(t *testing.T) {
	c := newClient(t, nowhere, "handler: {signing_secrets: [whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw]}")
	head := appendSignature(nil, c.signingKeys, "msg_p5jXN8AQM9LWM0D4loKWxJek", time.Unix(1614265330, 0), []byte(`{"test": 2432232314}`))
	expect.Equal(t, string(head), "webhook-id: msg_p5jXN8AQM9LWM0D4loKWxJek\r\nwebhook-timestamp: 1614265330\r\n"+
		"webhook-signature: v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=\r\n")
}

func TestEverySecretSignsWhatIsSent(t *testing.T) {
	const secrets = "signing_secrets: [whsec_b2xkZXI=, whsec_bmV3]"
	for _, keys := range []string{"handler: {%s}", "handler: {format: json, %s}", "handler: {format: cloudevents, %s}", "batch: {size: 2}, handler: {%s}"} {
		c, batch := newClient(t, nowhere, fmt.Sprintf(keys, secrets)), items(message.Message{Body: []byte("body")})
		req, body := encoded(t, c, batch)
		expect.Equal(t, req.Header.Get("Webhook-Signature"), sign("older", req, body)+" "+sign("new", req, body))
		again, _ := encoded(t, c, batch)
		expect.Equal(t, again.Header.Get("Webhook-Id"), req.Header.Get("Webhook-Id"))
	}
}

func TestBatchIDDependsOnItsMembersAlone(t *testing.T) {
	id := func(ids ...string) string {
		batch := blank(len(ids))
		for i := range ids {
			batch[i].MessageID = ids[i]
		}
		return webhookID(batch, "", true)
	}
	expect.Equal(t, []bool{id("a", "b") == id("b", "a"), id("a", "b") == id("a", "c"), id("a", "b") == id("a\nb")}, []bool{true, false, false})
}
