// Package adopt is `supervisor import`: it writes a config for the queues of a broker's export. The
// config disturbs nothing: every queue in it is paused, and has declare: false.
//
// It follows each queue's dead letters through the exchanges (vhost.go), tells work queues from delay
// and dead-letter queues (roles.go), leaves out all but work queues (exclusions.go), and writes an
// entry for each of those (entry.go).
package adopt

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/rabbit/definitions"
)

// Options say what to write.
type Options struct {
	// Handler is every queue's URL as a config has it, and Env holds its variables.
	Handler string
	Env     config.Env
	// VHost picks one of the export's virtual hosts, or names the only one where the export does not.
	VHost string
}

// Result is a valid config, and how many queues it has and lacks.
type Result struct {
	YAML             []byte
	Adopted, LeftOut int
}

const heading = `Every queue is someone else's, and paused. Give one its handler, then remove its "paused".
Name the broker in broker.urls, or in SUPERVISOR_BROKER__URLS.`

// Write adopts what it can of an export.
func Write(export *definitions.Export, o Options) (Result, error) {
	vhosts, err := chooseVHosts(export.VHosts(), o.VHost)
	if err != nil {
		return Result{}, err
	}
	d := draft{ids: map[string]bool{}}
	for _, name := range vhosts {
		defs, err := export.In(name)
		if err != nil {
			return Result{}, err
		}
		d.add(newVHost(defs), o.Handler)
	}
	if len(d.entries) == 0 {
		return Result{}, errors.New(strings.Join(append([]string{"it has no queue to adopt"}, d.leftOut...), "\n  "))
	}
	text, err := d.render()
	if err != nil {
		return Result{}, err
	}
	if len(text) > config.MaxFileSize {
		return Result{}, fmt.Errorf("its %d queues need more than the %d MiB that a config may have; take one virtual host with --vhost",
			len(d.entries), config.MaxFileSize>>20)
	}
	return Result{text, len(d.entries), len(d.leftOut)}, nil
}

// Check returns what loading the config would find wrong with the handler's URL.
func (o Options) Check() error {
	trial := draft{entries: []entry{{Name: "trial", Handler: handler{o.Handler}}}}
	text, err := trial.render()
	if err == nil {
		_, err = config.Parse(text, o.Env)
	}
	problems, _ := errors.AsType[config.Problems](err)
	for _, problem := range problems {
		if problem.Path == "queues[0].handler.url" {
			return errors.New("--handler " + problem.Message)
		}
	}
	return nil // any other problem is in the environment's overrides
}

func chooseVHosts(named []string, wanted string) ([]string, error) {
	switch {
	case len(named) == 0, slices.Contains(named, wanted):
		return []string{wanted}, nil
	case wanted == "":
		return named, nil
	default:
		return nil, fmt.Errorf("it lacks the virtual host %q; it has %q", wanted, named[:min(len(named), 10)])
	}
}

// draft is a config in the making. Names in its comments are quoted, so that none can end a line.
type draft struct {
	entries  []entry
	ids      map[string]bool
	leftOut  []string
	warnings []string
}

func (d *draft) add(v *vhost, handlerURL string) {
	if v.VHost == "" {
		d.warnings = append(d.warnings, "The export does not name its virtual host. Put that in the broker's URL, or import again with --vhost.")
	}
	for _, p := range v.Policies {
		if p.Unreadable() {
			d.warnings = append(d.warnings, fmt.Sprintf("Policy %q is not taken into account, since its pattern cannot be read here.", p.Name))
		}
	}
	for _, q := range v.queues {
		id := (&config.Queue{Name: q.Name, VHost: v.VHost, Elsewhere: cmp.Or(v.VHost, "/") != "/"}).ID()
		reason := q.whyLeftOut()
		if reason == "" && d.ids[id] {
			reason = "a queue of another virtual host has the same name in commands and metrics"
		}
		if reason != "" {
			d.leftOut = append(d.leftOut, fmt.Sprintf("%q: %s", id, reason))
			continue
		}
		d.ids[id] = true
		d.entries = append(d.entries, q.entry(handlerURL))
	}
}

func (d *draft) render() ([]byte, error) {
	var root yaml.Node
	if err := root.Encode(map[string][]entry{"queues": d.entries}); err != nil {
		return nil, err
	}
	for i, node := range root.Content[1].Content {
		node.HeadComment = strings.Join(d.entries[i].notes, "\n")
	}
	document := yaml.Node{Kind: yaml.DocumentNode, Content: []*yaml.Node{&root}}
	document.HeadComment = strings.Join(append([]string{heading}, d.warnings...), "\n")
	if len(d.leftOut) > 0 {
		document.FootComment = "Left out:\n" + strings.Join(d.leftOut, "\n")
	}
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	err := errors.Join(encoder.Encode(&document), encoder.Close())
	return out.Bytes(), err
}
