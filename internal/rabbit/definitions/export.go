package definitions

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxSize is the most bytes that are read of an export, or of one answer of the management API.
const MaxSize = 256 << 20

// InVHost is the virtual host of an entry in an export or a listing. The export of one virtual host leaves it out.
type InVHost struct {
	VHost *string `json:"vhost"`
}

// IsIn reports whether the entry belongs to a virtual host.
func (e InVHost) IsIn(vhost string) bool { return e.VHost == nil || *e.VHost == vhost }

type metadata struct {
	DefaultType string `json:"default_queue_type"`
}

type export struct {
	Version      string   `json:"rabbit_version"`
	OriginalName *string  `json:"original_vhost_name"`
	Metadata     metadata `json:"metadata"`
	VHosts       []struct {
		Name     string   `json:"name"`
		Metadata metadata `json:"metadata"`
	} `json:"vhosts"`
	Parameters []struct {
		InVHost
		Component string          `json:"component"`
		Name      string          `json:"name"`
		Value     json.RawMessage `json:"value"`
	} `json:"parameters"`
	Policies []struct {
		InVHost
		Policy
	} `json:"policies"`
	Queues []struct {
		InVHost
		Queue
	} `json:"queues"`
	Exchanges []struct {
		InVHost
		Exchange
	} `json:"exchanges"`
	Bindings []struct {
		InVHost
		Binding
	} `json:"bindings"`
}

// Export is what `rabbitmqctl export_definitions` or the management API wrote, be it of the whole
// broker or of one virtual host. Its users are never read.
type Export struct {
	file   export
	vhosts []string
}

// ParseExport reads a whole export.
func ParseExport(in io.Reader) (*Export, error) {
	var file export
	// Windows tools write a byte order mark, and PowerShell's redirection writes UTF-16.
	text := transform.NewReader(http.MaxBytesReader(nil, io.NopCloser(in), MaxSize), unicode.BOMOverride(transform.Nop))
	if err := json.NewDecoder(text).Decode(&file); err != nil {
		if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
			return nil, fmt.Errorf("it is larger than the limit of %d MiB", MaxSize>>20)
		}
		if errors.Is(err, io.EOF) {
			err = errors.New("it is empty")
		} else if syntax, is := errors.AsType[*json.SyntaxError](err); is {
			err = fmt.Errorf("near byte %d: %w", syntax.Offset, err)
		}
		return nil, fmt.Errorf("it is not the JSON that rabbitmqctl export_definitions writes: %w", err)
	}
	if file.Version == "" && file.Queues == nil && file.Policies == nil {
		return nil, errors.New("it has neither queues nor policies; write it with rabbitmqctl export_definitions")
	}
	return &Export{file, file.allVHosts()}, nil
}

// VHosts lists the virtual hosts that the export names, sorted. RabbitMQ 3 names none in the export of one.
func (e *Export) VHosts() []string { return e.vhosts }

func (file *export) allVHosts() []string {
	names := file.listedVHosts()
	for _, q := range file.Queues {
		if q.VHost != nil {
			names = append(names, *q.VHost)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

func (file *export) listedVHosts() (names []string) {
	if file.OriginalName != nil {
		names = append(names, *file.OriginalName)
	}
	for _, v := range file.VHosts {
		names = append(names, v.Name)
	}
	return names
}

// In gives one virtual host. Entries that name none are taken to be in it.
func (e *Export) In(vhost string) (*Definitions, error) {
	if names := e.vhosts; len(e.file.listedVHosts()) > 0 && !slices.Contains(names, vhost) {
		return nil, fmt.Errorf("it lacks the virtual host %q; it has %q", vhost, names[:min(len(names), 10)])
	}
	d := New(vhost)
	d.Version = e.file.Version
	d.SetDefaultType(e.file.Metadata.DefaultType)
	for _, v := range e.file.VHosts {
		if v.Name == vhost {
			d.SetDefaultType(v.Metadata.DefaultType) // the broker ignores a default_queue_type beside the name
		}
	}
	return d, e.file.addTo(d)
}

// typeWhenLoaded is the type that a broker gives a queue of a file. It ignores the field "type",
// and only a classic queue can be transient or auto-delete.
func (d *Definitions) typeWhenLoaded(q *Queue) string {
	if named := q.Arguments["x-queue-type"].Text(); named != "" {
		return named
	}
	if durable, given := q.Durable.Bool(); given && !durable || q.AutoDelete {
		return Classic
	}
	return d.DefaultType
}

func (file *export) addTo(d *Definitions) error {
	for _, p := range file.Policies {
		if p.IsIn(d.VHost) {
			d.AddPolicy(p.Policy, false)
		}
	}
	for _, parameter := range file.Parameters {
		var err error
		switch {
		case !parameter.IsIn(d.VHost):
		case parameter.Component == "operator_policy":
			policy := Policy{Name: parameter.Name}
			err = json.Unmarshal(parameter.Value, &policy)
			d.AddPolicy(policy, true)
		case parameter.Component == "vhost-limits":
			var limits Table
			err = json.Unmarshal(parameter.Value, &limits)
			d.SetLimits(limits)
		}
		if err != nil {
			return fmt.Errorf("%s %q: %w", parameter.Component, parameter.Name, err)
		}
	}
	for _, q := range file.Queues {
		if q.IsIn(d.VHost) {
			q.Type = d.typeWhenLoaded(&q.Queue)
			d.AddQueue(q.Queue)
		}
	}
	var exchanges []Exchange
	for _, e := range file.Exchanges {
		if e.IsIn(d.VHost) {
			exchanges = append(exchanges, e.Exchange)
		}
	}
	var bindings []Binding
	for _, b := range file.Bindings {
		if b.IsIn(d.VHost) {
			bindings = append(bindings, b.Binding)
		}
	}
	d.SetRoutes(exchanges, bindings)
	return nil
}
