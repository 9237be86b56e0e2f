package config

import (
	"cmp"
	"net"
	"net/url"
	"slices"
	"strings"
)

// Management says how to reach the management API.
type Management struct {
	URL          ManagementURL `key:"url" doc:"Such as https://rabbit:15671, or off; left out, the broker's host is tried, on port 15672 for 5672 and 15671 for 5671."`
	Username     string        `key:"username" doc:"A user with the management tag; by default the broker's."`
	Password     Secret        `key:"password" doc:"By default the broker's."`
	PasswordFile string        `key:"password_file" doc:"A file with the password, read each time."`
	TLS          TLS           `key:"tls" doc:"Certificates for https://; with no url, by default those of broker.tls."`
}

// ManagementURL is a URL, off, or empty for the default. It prints without its user part.
type ManagementURL string

func (u ManagementURL) text() string { return strings.TrimSpace(string(u)) }

// isOff also accepts "false", since YAML 1.1 tools such as Helm rewrite "off" to that.
func (u ManagementURL) isOff() bool {
	on, err := parseBool(u.text())
	return err == nil && !on
}

func (u ManagementURL) String() string {
	if u.isOff() {
		return "off"
	}
	parsed, _ := ParseURL(u.text()) // what is not a URL prints as nothing
	return parsed.String()
}

// GoString masks %#v.
func (u ManagementURL) GoString() string { return u.String() }

// MarshalText masks JSON and slog.
func (u ManagementURL) MarshalText() ([]byte, error) { return []byte(u.String()), nil }

// ManagementEndpoint is one address at which the management API may answer.
type ManagementEndpoint struct {
	URL       URL
	TLS       TLS
	IsDefault bool // it follows from a URL of the broker, and need not answer
	node      URL  // the broker URL whose login is used
}

// By a broker URL's scheme, its standard port and where the API then is. The API has TLS if AMQP
// does, so the login is never sent less safely than the user has chosen.
var standardPorts = map[string]struct{ amqp, scheme, port string }{
	"amqp":  {"5672", "http", "15672"},
	"amqps": {"5671", "https", "15671"},
}

// ManagementEndpoints lists the configured address, or else the default one of each node.
func (b *Broker) ManagementEndpoints() (endpoints []ManagementEndpoint) {
	m := &b.Management
	if m.URL.text() != "" {
		configured, err := ParseURL(m.URL.text())
		if err != nil {
			return nil // it is off
		}
		return []ManagementEndpoint{{URL: configured, TLS: m.TLS, node: b.URLs[0]}}
	}
	if b.Auth == AuthExternal && m.Password == "" && m.PasswordFile == "" {
		return nil // the API takes no certificate for a login
	}
	for _, node := range b.URLs {
		if !node.IsSet() {
			continue
		}
		standard, known := standardPorts[node.parsed.Scheme]
		if !known || cmp.Or(node.parsed.Port(), standard.amqp) != standard.amqp {
			continue
		}
		address := URL{&url.URL{Scheme: standard.scheme, Host: net.JoinHostPort(node.parsed.Hostname(), standard.port)}}
		if !slices.ContainsFunc(endpoints, func(e ManagementEndpoint) bool { return e.URL.String() == address.String() }) {
			endpoints = append(endpoints, ManagementEndpoint{URL: address, TLS: cmp.Or(m.TLS, b.TLS), IsDefault: true, node: node})
		}
	}
	return endpoints
}

// ManagementLogin is the user and password for the management API. It reads password_file anew.
func (b *Broker) ManagementLogin(at ManagementEndpoint) (username string, password Secret, err error) {
	m := &b.Management
	if username, password, err = b.Login(at.node); err != nil {
		return "", "", err
	}
	username, password = at.URL.login(username, password)
	given, err := secretOrFile(m.Password, m.PasswordFile)
	return cmp.Or(m.Username, username), cmp.Or(given, password), err
}

func (r *report) validateManagement(path string, b *Broker) {
	m := &b.Management
	isLeftOut := m.URL.text() == "" && *m == (Management{URL: m.URL})
	if isLeftOut || m.URL.isOff() || len(b.URLs) == 0 {
		return
	}
	endpoints := b.ManagementEndpoints()
	switch configured, err := ParseURL(m.URL.text()); {
	case err == nil:
		r.checkHTTPURL(path+".url", configured)
	case m.URL.text() != "":
		r.add(path+".url", "%v; or write off", err)
	case len(endpoints) == 0 && b.Auth == AuthExternal && m.Password == "" && m.PasswordFile == "":
		r.add(path+".password", "is required with auth: external, since the management API takes no certificate for a login")
	case len(endpoints) == 0:
		r.add(path+".url", "is required where the broker's port is not 5672, or 5671 with TLS; write a URL such as https://rabbit:15671")
	}
	if m.TLS != (TLS{}) && slices.ContainsFunc(endpoints, func(e ManagementEndpoint) bool { return e.URL.parsed.Scheme == "http" }) {
		r.add(path+".url", "would connect without TLS although %s.tls is set; write https://", path)
	}
	r.readSecret(path+".password_file", m.PasswordFile, new(Secret))
	r.checkTLS(path+".tls", m.TLS)
}
