package config

import (
	"fmt"
	"strings"
	"testing"

	"amqp-supervisor/test/expect"
)

func TestWhereTheManagementAPIIsSought(t *testing.T) {
	for _, c := range []struct{ broker, override, want string }{
		{"{}", "", "guest:guest http://localhost:15672"},
		{"{urls: ['amqp://u:p@a/shop']}", "", "u:p http://a:15672"},
		{"{urls: ['amqps://u:p@[::1]:5671'], tls: {server_name: n}}", "", "u:p https://[::1]:15671 n"},
		{"{urls: ['amqps://a'], tls: {server_name: n}, management: {tls: {server_name: m}}}", "", "guest:guest https://a:15671 m"},
		{"{urls: ['amqp://u:p@a', 'amqp://b:5673', 'amqp://v:q@c:5672', 'amqp://a:5672']}", "", "u:p http://a:15672, v:q http://c:15672"},
		{"{management: {username: m, password: s}}", "", "m:s http://localhost:15672"},
		{"{management: {url: 'http://m:s@api/x'}}", "", "m:s http://api/x"},
		{"{management: {url: ''}}", "", "guest:guest http://localhost:15672"},
		{"{urls: ['amqp://a:5673']}", "", ""},
		{"{urls: ['amqps://a:5672']}", "", ""},
		{"{urls: ['amqp://a:5671']}", "", ""},
		{"{management: {url: off, username: m}}", "", ""},
		{"{management: {url: false}}", "", ""},
		{"{management: {url: 'http://api'}}", "OFF", ""},
		{"{management: {url: off}}", "http://api", "guest:guest http://api"},
	} {
		env := Env{}
		if c.override != "" {
			env["SUPERVISOR_BROKER__MANAGEMENT__URL"] = c.override
		}
		cfg, err := Parse([]byte("broker: "+c.broker+"\n"+oneQueue), env)
		expect.Equal(t, err, nil)
		var got []string
		for _, at := range cfg.Broker.ManagementEndpoints() {
			username, password, err := cfg.Broker.ManagementLogin(at)
			expect.Equal(t, err, nil)
			got = append(got, strings.TrimSpace(fmt.Sprintf("%s:%s %s %s", username, password.Reveal(), at.URL, at.TLS.ServerName)))
		}
		if strings.Join(got, ", ") != c.want {
			t.Errorf("%s: got %q, want %q", c.broker, got, c.want)
		}
	}
}

func TestACertificateLoginGuessesNoPasswordForTheAPI(t *testing.T) {
	broker := Broker{URLs: []URL{mustURL(t, "amqps://a")}, Auth: AuthExternal}
	expect.Equal(t, len(broker.ManagementEndpoints()), 0)
	broker.Management.Password = "given"
	expect.Equal(t, len(broker.ManagementEndpoints()), 1)
}

func TestBadManagementSectionNamesTheCause(t *testing.T) {
	for broker, cause := range map[string]string{
		"{management: {url: on}}":                              "or write off",
		"{management: {url: 'amqp://u:hunter2@a'}}":            "must start with http",
		"{urls: ['amqp://a:5673'], management: {username: m}}": "is required where the broker's port",
		"{management: {tls: {server_name: n}}}":                "without TLS",
	} {
		_, err := Parse([]byte("broker: "+broker+"\n"+oneQueue), nil)
		if text := fmt.Sprint(err); !strings.Contains(text, cause) || strings.Contains(text, "hunter2") {
			t.Errorf("%s: got %v, want %q", broker, err, cause)
		}
	}
	m := Management{URL: "http://u:hunter2@a"}
	expect.Equal(t, strings.Contains(fmt.Sprintf("%v %+v %#v", m, m, m), "hunter2"), false)
}
