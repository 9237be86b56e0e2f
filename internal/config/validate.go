package config

import (
	"net"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// MaxNameLength is in bytes. A longer name closes the whole connection that it is sent on.
const MaxNameLength = 255

// validate checks what no single value shows, and fills in what is derived from others.
func (r *report) validate(cfg *Config) {
	r.validateBroker(&cfg.Broker)
	if _, port, err := net.SplitHostPort(cfg.HTTP.Listen); err != nil || !isPort(port) {
		r.add("http.listen", "%q is not an address; write :8080 or 127.0.0.1:8080", cfg.HTTP.Listen)
	}
	r.readSecret("http.admin_token_file", cfg.HTTP.AdminTokenFile, &cfg.HTTP.AdminToken)
	r.validateAdminTokens(&cfg.HTTP)
	r.validateExchanges(cfg.Exchanges)
	cfg.Exchanges = r.shareExchanges(cfg.Exchanges)
	if cfg.Defaults.Name != "" {
		r.add("defaults.name", "cannot have a default; give each queue its own name")
	}
	r.validatePublish(cfg.Publish)
	if len(cfg.Queues) == 0 && len(cfg.Publish) == 0 {
		r.add("queues", "is empty; list at least one queue with a name and a handler.url, or a target under publish")
	}
	for i := range cfg.Queues {
		r.validateQueue(index("queues", i), &cfg.Queues[i], &cfg.Defaults)
	}
	r.checkUpstreamBindings(cfg)
	home := "/"
	if !r.seen["broker.urls"] && !r.seen["broker.urls[0]"] {
		home = cfg.Broker.VHost()
	}
	r.placeQueues(cfg.Queues, home)
	r.placeTargets(cfg.Publish, home)
	r.validateDelayQueues(cfg)
}

func isPort(text string) bool {
	_, err := strconv.ParseUint(text, 10, 16)
	return err == nil
}

func (r *report) validateExchanges(exchanges []Exchange) {
	names := map[[2]string]bool{}
	for i := range exchanges {
		e := &exchanges[i]
		path := index("exchanges", i)
		r.checkName(path+".name", e.Name)
		inFile := [2]string{r.origins.fileOf(path), e.Name}
		if names[inFile] {
			r.add(path+".name", "%q is listed twice; keep one", e.Name)
		}
		names[inFile] = true
		if strings.HasPrefix(e.Name, "amq.") {
			e.Declare = false // the broker owns these
		}
		if !strings.HasPrefix(e.Type, "x-") {
			e.Type = strings.ToLower(strings.TrimSpace(e.Type))
		}
		r.checkLength(path+".type", e.Type)
		if !slices.Contains([]string{"direct", "fanout", "topic", "headers"}, e.Type) && !strings.HasPrefix(e.Type, "x-") {
			r.add(path+".type", "%q is not a type; write direct, fanout, topic, headers, or a plugin's x- type", e.Type)
		}
		r.checkArgumentsSize(path+".arguments", e.Arguments)
		r.validateExchangeBindings(path+".bindings", e)
	}
}

func (r *report) checkName(path, name string) {
	switch {
	case name == "":
		r.add(path, "is required; write a name")
	case strings.ContainsFunc(name, unicode.IsControl):
		r.add(path, "%q has a control character; remove it", name)
	case !utf8.ValidString(name):
		r.add(path, "%q is not UTF-8; check the variable that it comes from", name)
	default:
		r.checkLength(path, name)
	}
}

func (r *report) checkLength(path, text string) {
	if len(text) > MaxNameLength {
		r.add(path, "is %d bytes long; AMQP allows %d", len(text), MaxNameLength)
	}
}

func (r *report) checkTLS(path string, t TLS) {
	if _, err := t.Load(""); r.mayLackFile(err) {
		r.lack(position{}, path, err.Error())
	} else if err != nil {
		r.add(path, "%v", err)
	}
}

func (r *report) readSecret(path, file string, into *Secret) {
	if file == "" {
		return
	}
	var err error
	*into, err = ReadSecret(file)
	switch {
	case r.mayLackFile(err):
		*into = Secret(r.lack(position{}, path, "cannot be read: "+err.Error()))
	case err != nil:
		r.add(path, "cannot be read: %v", err)
	case *into == "":
		r.add(path, "%q is empty; put the secret in it", file)
	}
}
