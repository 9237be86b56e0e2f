package config

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// LoadWithoutSecrets is Load for a command that needs few of the secrets, or none. One whose variable is not set, or
// whose file cannot be opened, gets a stand-in, and is listed in the config's Lacking.
func LoadWithoutSecrets(path string, env Env) (*Config, error) {
	return load(path, env, unmetered, report{mayLack: true})
}

// Lack is a secret that could not be had.
type Lack struct {
	Problem
	path string // within the whole config, where Problem's is within a file
}

// A stand-in starts with this, which is valid as a password, a host and a signing key.
const standInMark = "standinforasecretthatisnotsethere"

// lack notes a missing secret, and returns its stand-in. No two are equal, since tokens must differ.
func (r *report) lack(source position, path, message string) (standIn string) {
	r.lacking = append(r.lacking, Lack{r.origins.locate(source, path, message), path})
	return fmt.Sprintf("%s%07d", standInMark, len(r.lacking))
}

func (r *report) mayLackFile(err error) bool {
	return r.mayLack && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission))
}

// standInFor gives the text for a value of type t whose variables are not all set, if that may be a part of a login.
func (d *decoder) standInFor(path string, leaf scalar, t reflect.Type, unset error) (_ string, mayLack bool) {
	isURL := t == urlType || t == reflect.TypeFor[ManagementURL]()
	isName := strings.HasSuffix(path, ".username") || strings.HasSuffix(path, ".client_id")
	if !d.mayLack || !isURL && !isName && t != secretType {
		return "", false
	}
	standIn := d.lack(leaf.Source, path, unset.Error())
	if !isURL {
		return standIn, true
	}
	// The rest of a URL stays, since the broker's names the virtual host.
	filled, _, _ := d.env.fill(leaf.Text, standIn)
	if _, err := ParseURL(filled); err == nil {
		return filled, true
	}
	if strings.HasPrefix(path, "broker.urls") {
		return "amqps://" + standIn, true
	}
	return "http://" + standIn, true
}

// LacksVHost reports whether the virtual host of broker.urls is only assumed.
func (b *Broker) LacksVHost() bool {
	first := b.URLs[0].parsed
	return strings.Contains(first.Path, standInMark) || strings.HasPrefix(first.Host, standInMark) && first.Path == ""
}

// HandlerLacks lists what is missing for a request to the handler of the queue at an index.
func (c *Config) HandlerLacks(queue int) (problems Problems) {
	h := &c.Queues[queue].Handler
	if _, err := h.TLS.Load(""); err == nil && !h.hasStandIn() {
		return nil
	}
	for _, lack := range c.Lacking {
		if strings.HasPrefix(lack.path, index("queues", queue)+".handler.") || strings.HasPrefix(lack.path, "defaults.handler.") {
			problems = append(problems, lack.Problem)
		}
	}
	return problems
}

func (h *Handler) hasStandIn() bool {
	values := slices.Concat(h.SigningSecrets, slices.Collect(maps.Values(h.Headers)), slices.Collect(maps.Values(h.OAuth2.Params)))
	values = append(values, h.OAuth2.ClientSecret, Secret(h.OAuth2.ClientID))
	for _, u := range []URL{h.URL, h.OAuth2.TokenURL} {
		if u.IsSet() {
			values = append(values, Secret(u.parsed.String()))
		}
	}
	return slices.ContainsFunc(values, func(value Secret) bool { return strings.Contains(value.Reveal(), standInMark) })
}
