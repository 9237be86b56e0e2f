package config

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"
)

// Broker says how to reach RabbitMQ.
type Broker struct {
	URLs           []URL         `key:"urls" default:"amqp://guest:guest@localhost:5672/" doc:"The nodes of one cluster, amqp:// or amqps://."`
	Username       string        `key:"username" doc:"Overrides the user in the URLs."`
	Password       Secret        `key:"password" doc:"Overrides the password in the URLs; needs no escaping."`
	PasswordFile   string        `key:"password_file" doc:"A file with the password, read at each dial; open connections are given a new one."`
	Auth           string        `key:"auth" default:"plain" enum:"plain,external" doc:"Log in by password (plain) or by client certificate (external)."`
	Heartbeat      time.Duration `key:"heartbeat" default:"10s" min:"1s" max:"1h" doc:"A dead link shows after 1.5 heartbeats."`
	MaxConnections int           `key:"max_connections" default:"4" min:"1" max:"1024" doc:"Consuming connections that queues are spread over."`
	TagPrefix      string        `key:"tag_prefix" default:"supervisor" doc:"What consumer tags and connection names start with."`
	TLS            TLS           `key:"tls" doc:"Certificates for amqps:// URLs."`
	Management     Management    `key:"management" doc:"The management API, which is only read: for policies, limits and consumers."`
}

// AuthExternal logs in with the client certificate.
const AuthExternal = "external"

// VHost is the virtual host that all URLs share, and the default of each queue.
func (b *Broker) VHost() string { return vhostOf(b.URLs[0]) }

// In is the same broker, with URLs that name another virtual host.
func (b *Broker) In(vhost string) Broker {
	other := *b
	if vhost == b.VHost() {
		return other
	}
	other.URLs = slices.Clone(b.URLs)
	for i, u := range b.URLs {
		moved := u.Reveal()
		moved.Path = "/" + vhost
		moved.RawPath = "/" + url.PathEscape(vhost)
		other.URLs[i] = URL{moved}
	}
	return other
}

func vhostOf(u URL) string { return cmp.Or(strings.TrimPrefix(u.parsed.Path, "/"), "/") }

// Login is the user and password for one of the URLs. It reads password_file anew.
func (b *Broker) Login(u URL) (username string, password Secret, err error) {
	username, password = u.login("guest", "guest")
	given, err := secretOrFile(b.Password, b.PasswordFile)
	return cmp.Or(b.Username, username), cmp.Or(given, password), err
}

// login replaces a user and password with those that the URL has.
func (u URL) login(username string, password Secret) (string, Secret) {
	if u.parsed.User != nil {
		username = u.parsed.User.Username()
	}
	if own, has := u.parsed.User.Password(); has {
		password = Secret(own)
	}
	return username, password
}

func secretOrFile(secret Secret, file string) (Secret, error) {
	if file == "" {
		return secret, nil
	}
	secret, err := ReadSecret(file)
	if err != nil {
		return "", fmt.Errorf("password_file: %w", err)
	}
	return secret, nil
}

func (r *report) validateBroker(b *Broker) {
	if len(b.URLs) == 0 {
		r.add("broker.urls", "is empty; list at least one amqp:// or amqps:// URL")
	}
	for i, u := range b.URLs {
		path := index("broker.urls", i)
		switch {
		case !u.IsSet() || u.parsed.Scheme != "amqp" && u.parsed.Scheme != "amqps":
			r.add(path, "must start with amqp:// or amqps://")
		case strings.Contains(u.parsed.EscapedPath(), "://"):
			r.add(path, "holds several URLs; give each its own entry, or write urls: ${VAR} with commas between them")
		case strings.Contains(u.parsed.EscapedPath()+u.parsed.RawQuery, "@"):
			// The start of such a password would be taken for the host, and logged.
			r.add(path, "has an @ after the host; percent-encode the password, or set broker.password, which needs no escaping")
		case strings.Contains(u.parsed.Host, ","):
			r.add(path, "lists several hosts; give each its own URL, as in [amqp://a:5672/vhost, amqp://b:5672/vhost]")
		case u.parsed.Port() != "" && !isPort(u.parsed.Port()):
			r.add(path, "has a port above 65535")
		case len(u.parsed.Path) > MaxNameLength+1:
			r.add(path, "names a virtual host of more than %d bytes", MaxNameLength)
		case u.parsed.Scheme == "amqp" && (b.Auth == AuthExternal || b.TLS != TLS{}):
			r.add(path, "would connect without TLS although broker.tls or auth: external is set; write amqps://")
		case !r.seen["broker.urls[0]"] && vhostOf(u) != b.VHost():
			r.add(path, "names the vhost %q, but broker.urls[0] names %q; the URLs are nodes of one cluster, "+
				"so give all the same virtual host, and set vhost on the queues that are in another", vhostOf(u), b.VHost())
		}
	}
	if b.Auth == AuthExternal && b.TLS.CertFile == "" {
		r.add("broker.auth", "external logs in with a client certificate; set broker.tls.cert_file and key_file")
	}
	r.checkName("broker.tag_prefix", b.TagPrefix)
	r.readSecret("broker.password_file", b.PasswordFile, new(Secret))
	r.checkTLS("broker.tls", b.TLS)
	r.validateManagement("broker.management", b)
}
