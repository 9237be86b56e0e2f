package definitions

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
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

func (e InVHost) namedVHost() *string { return e.VHost }

// byVHost is a list of an export. It is split once, so that a virtual host costs only its own entries.
type byVHost[Entry interface{ namedVHost() *string }] struct {
	isPresent bool
	named     map[string][]Entry
	unnamed   []Entry
}

func (b *byVHost[Entry]) UnmarshalJSON(text []byte) error {
	var entries []Entry
	if err := json.Unmarshal(text, &entries); err != nil {
		return err
	}
	*b = byVHost[Entry]{isPresent: entries != nil, named: map[string][]Entry{}}
	for _, entry := range entries {
		if vhost := entry.namedVHost(); vhost != nil {
			b.named[*vhost] = append(b.named[*vhost], entry)
		} else {
			b.unnamed = append(b.unnamed, entry)
		}
	}
	return nil
}

func (b *byVHost[Entry]) in(vhost string) []Entry { return slices.Concat(b.unnamed, b.named[vhost]) }

type export struct {
	Version      string   `json:"rabbit_version"`
	OriginalName *string  `json:"original_vhost_name"`
	Metadata     metadata `json:"metadata"`
	VHosts       []struct {
		Name     string   `json:"name"`
		Metadata metadata `json:"metadata"`
	} `json:"vhosts"`
	Parameters byVHost[struct {
		InVHost
		Component string          `json:"component"`
		Name      string          `json:"name"`
		Value     json.RawMessage `json:"value"`
	}] `json:"parameters"`
	Policies byVHost[struct {
		InVHost
		Policy
	}] `json:"policies"`
	Queues byVHost[struct {
		InVHost
		Queue
	}] `json:"queues"`
	Exchanges byVHost[struct {
		InVHost
		Exchange
	}] `json:"exchanges"`
	Bindings byVHost[struct {
		InVHost
		Binding
	}] `json:"bindings"`
}

// Export is what `rabbitmqctl export_definitions` or the management API wrote, be it of the whole
// broker or of one virtual host. Its users are never read.
type Export struct {
	file   export
	listed map[string]metadata // the virtual hosts that have an entry of their own
	vhosts []string            // those, and the ones that only queues name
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
	if file.Version == "" && !file.Queues.isPresent && !file.Policies.isPresent {
		return nil, errors.New("it has neither queues nor policies; write it with rabbitmqctl export_definitions")
	}
	listed := file.listedVHosts()
	vhosts := slices.AppendSeq(slices.Collect(maps.Keys(listed)), maps.Keys(file.Queues.named))
	slices.Sort(vhosts)
	return &Export{file: file, listed: listed, vhosts: slices.Compact(vhosts)}, nil
}

// VHosts lists the virtual hosts that the export names, sorted. RabbitMQ 3 names none in the export of one.
func (e *Export) VHosts() []string { return e.vhosts }

func (file *export) listedVHosts() map[string]metadata {
	listed := map[string]metadata{}
	if file.OriginalName != nil {
		listed[*file.OriginalName] = file.Metadata
	}
	for _, v := range file.VHosts {
		listed[v.Name] = v.Metadata
	}
	return listed
}

// In gives one virtual host. Entries that name none are taken to be in it.
func (e *Export) In(vhost string) (*Definitions, error) {
	_, isNamed := slices.BinarySearch(e.vhosts, vhost)
	if len(e.listed) > 0 && !isNamed {
		return nil, fmt.Errorf("it lacks the virtual host %q; it has %q", vhost, e.vhosts[:min(len(e.vhosts), 10)])
	}
	d := New(vhost)
	d.Version = e.file.Version
	d.SetDefaultType(e.file.Metadata.DefaultType)
	d.SetDefaultType(e.listed[vhost].DefaultType) // the broker ignores a default_queue_type beside the name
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
	for _, p := range file.Policies.in(d.VHost) {
		d.AddPolicy(p.Policy, false)
	}
	for _, parameter := range file.Parameters.in(d.VHost) {
		var err error
		switch parameter.Component {
		case "operator_policy":
			policy := Policy{Name: parameter.Name}
			err = json.Unmarshal(parameter.Value, &policy)
			d.AddPolicy(policy, true)
		case "vhost-limits":
			var limits Table
			err = json.Unmarshal(parameter.Value, &limits)
			d.SetLimits(limits)
		}
		if err != nil {
			return fmt.Errorf("%s %q: %w", parameter.Component, parameter.Name, err)
		}
	}
	for _, q := range file.Queues.in(d.VHost) {
		q.Type = d.typeWhenLoaded(&q.Queue)
		d.AddQueue(q.Queue)
	}
	var exchanges []Exchange
	for _, e := range file.Exchanges.in(d.VHost) {
		exchanges = append(exchanges, e.Exchange)
	}
	var bindings []Binding
	for _, b := range file.Bindings.in(d.VHost) {
		bindings = append(bindings, b.Binding)
	}
	d.SetRoutes(exchanges, bindings)
	return nil
}
