package e2e

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/test/rig"
)

const tokenKey = "a key that signs the tokens of one test"

var encode = base64.RawURLEncoding.EncodeToString

func token(subject string, life time.Duration) string {
	claims := fmt.Sprintf(`{"sub": %q, "aud": "rabbitmq", "exp": %d, "scope": "rabbitmq.configure:*/* rabbitmq.write:*/* rabbitmq.read:*/* rabbitmq.tag:management"}`,
		subject, time.Now().Add(life).Unix())
	signed := encode([]byte(`{"alg": "HS256", "kid": "key"}`)) + "." + encode([]byte(claims))
	mac := hmac.New(sha256.New, []byte(tokenKey))
	mac.Write([]byte(signed))
	return signed + "." + encode(mac.Sum(nil))
}

var tokenBroker = rig.BrokerOptions{
	Plugins: "rabbitmq_auth_backend_oauth2", Config: "auth_backends.1 = internal\nauth_backends.2 = oauth2",
	Applications: fmt.Sprintf(`{rabbitmq_auth_backend_oauth2, [{resource_server_id, <<"rabbitmq">>}, {key_config, [{signing_keys,
			#{<<"key">> => {map, #{<<"kty">> => <<"oct">>, <<"alg">> => <<"HS256">>, <<"k">> => <<%q>>}}}}]}]}`, encode([]byte(tokenKey))),
	Advanced: "{channel_tick_interval, 500}",
}

func TestTokenIsRenewedFromThePasswordFile(t *testing.T) {
	t.Parallel()
	broker := rig.Must(rig.StartBroker(tokenBroker))(t)
	t.Cleanup(broker.Close)
	s := newLoneScene(t)
	s.Client, s.proxy = rig.NewClient(t, broker.URL()), rig.NewProxy(t, broker.Addr)
	s.handler.Answer(failingOnce)
	file := filepath.Join(t.TempDir(), "token")
	first := token("app", 8*time.Second)
	rig.Check(t, os.WriteFile(file, []byte(first), 0o600))
	d := s.start("broker: {urls: ['amqp://:@" + s.proxy.Addr + "'], password_file: " + file + "}")

	rig.Check(t, os.WriteFile(file, []byte(token("app", time.Hour)), 0o600))
	rig.Await(t, "the first token to expire", func() bool {
		conn, err := amqp.Dial("amqp://:" + first + "@" + broker.Addr)
		if err == nil {
			conn.Close()
			s.awaitProbes(5)
		}
		return err != nil
	})
	s.awaitProbes(15)
	s.requireAllDeliver([]string{s.q}, "renewed")
	equal(t, "requests", len(s.handler.Requests()), 2)
	equal(t, "reconnects", d.AwaitOK().Overview().Broker.Reconnects, 0)

	// An open connection cannot become another user's.
	s.awaitResubscribed(func() { rig.Check(t, os.WriteFile(file, []byte(token("another app", time.Hour)), 0o600)) })
	s.requireAllDeliver([]string{s.q}, "connected anew")
	lacks(t, d.Output.String(), first)
}
