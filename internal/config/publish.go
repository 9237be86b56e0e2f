package config

import (
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"
)

// PublishTarget is an exchange or a queue that takes messages over HTTP.
type PublishTarget struct {
	Name      string        `key:"name" doc:"The target's name, as in POST /publish/NAME."`
	Exchange  string        `key:"exchange" doc:"The exchange to publish to, with the routing key of each request."`
	Queue     string        `key:"queue" doc:"The queue to publish to, in place of an exchange."`
	VHost     string        `key:"vhost" doc:"Its virtual host; by default the one in broker.urls."`
	Token     Secret        `key:"token" doc:"The bearer token that requests must have."`
	TokenFile string        `key:"token_file" doc:"A file with the token."`
	MaxBody   ByteSize      `key:"max_body" default:"16MiB" min:"1" max:"512MiB" doc:"The largest body that is taken."`
	MaxDelay  time.Duration `key:"max_delay" default:"720h" min:"0s" max:"8760h" doc:"The longest X-Amqp-Delay that is taken; 0s means none."`

	// VHostIsDerived says that the file names no virtual host.
	VHostIsDerived bool
	// Elsewhere says that it is outside the URLs' virtual host.
	Elsewhere bool
}

// Destination is "exchange NAME" or "queue NAME".
func (t *PublishTarget) Destination() string {
	if t.Queue != "" {
		return "queue " + t.Queue
	}
	return "exchange " + t.Exchange
}

func (r *report) validatePublish(targets []PublishTarget) {
	firstWithName := map[string]int{}
	for i := range targets {
		t := &targets[i]
		path := index("publish", i)
		r.checkName(path+".name", t.Name)
		if strings.Contains(t.Name, "/") {
			r.add(path+".name", "%q has a slash, which in /publish/NAME/ROUTING_KEY would end the name; remove it", t.Name)
		}
		if first, isTaken := firstWithName[t.Name]; isTaken {
			r.add(path+".name", "%q is also the name of %s; give each target its own", t.Name, r.origins.entry("publish", first))
		} else {
			firstWithName[t.Name] = i
		}
		r.validateDestination(path, t)
		r.readSecret(path+".token_file", t.TokenFile, &t.Token)
		if t.Token == "" && t.TokenFile == "" {
			r.add(path+".token", "is required, or token_file; make one with: openssl rand -hex 32")
		}
		if token := t.Token.Reveal(); strings.TrimSpace(token) != token || strings.ContainsFunc(token, unicode.IsControl) {
			r.add(path+".token", "has a control character, or a space at one end, so no request could carry it; remove that")
		}
	}
}

func (r *report) validateDestination(path string, t *PublishTarget) {
	switch {
	case t.Exchange != "" && t.Queue != "":
		r.add(path+".queue", "is set together with exchange; keep one")
	case t.Queue != "":
		r.checkName(path+".queue", t.Queue)
	case t.Exchange == "":
		r.add(path+".exchange", "is required, or queue; write where the messages go")
	case t.Exchange == "amq.default":
		r.add(path+".exchange", "the default exchange would let a request choose any queue; write queue: NAME")
	default:
		r.checkName(path+".exchange", t.Exchange)
	}
}

// placeTargets gives each target its virtual host.
func (r *report) placeTargets(targets []PublishTarget, home string) {
	for i := range targets {
		t := &targets[i]
		t.VHost, t.VHostIsDerived, t.Elsewhere = r.place(index("publish", i), t.VHost, t.VHostIsDerived, home)
	}
}

// AllVHosts is VHosts, and then the virtual hosts that only have publish targets.
func (c *Config) AllVHosts() []string {
	all := c.VHosts()
	for i := range c.Publish {
		if vhost := c.Publish[i].VHost; !slices.Contains(all, vhost) {
			all = append(all, vhost)
		}
	}
	return all
}

func publishWarnings(cfg *Config) []string {
	var all []string
	owners := map[Secret]string{}
	for _, token := range cfg.HTTP.Tokens() {
		owners[token] = "the admin routes"
	}
	for i := range cfg.Publish {
		t := &cfg.Publish[i]
		if owner := owners[t.Token]; owner != "" {
			all = append(all, fmt.Sprintf("publish target %q: its token also opens %s; give it its own", t.Name, owner))
		} else {
			owners[t.Token] = fmt.Sprintf("the target %q", t.Name)
		}
	}
	return all
}
