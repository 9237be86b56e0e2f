package deadletter

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

const (
	// PreviewSize is how much of a body a listing shows.
	PreviewSize = 64 << 10
	// A reading keeps letters ready to be shown up to this size in all, or one page if that is more.
	shelfBytes = 8 << 20
)

// Letter is a dead letter as it is shown.
type Letter struct {
	ID         string          `json:"id"`
	Cause      string          `json:"cause"`
	Exchange   string          `json:"exchange"`
	RoutingKey string          `json:"routing_key"`
	Attempts   int             `json:"attempts"`
	Status     int             `json:"status"`
	Error      string          `json:"error"`
	FailedAt   time.Time       `json:"failed_at,omitzero"`
	MessageID  string          `json:"message_id,omitempty"`
	Properties json.RawMessage `json:"properties"`
	Headers    json.RawMessage `json:"headers"`
	Size       int             `json:"size"`
	Truncated  bool            `json:"truncated"`
	Body       *string         `json:"body,omitempty"`
	BodyBase64 []byte          `json:"body_base64,omitempty"` // for a body that is not UTF-8
}

// Listing is a page of the letters that match a filter, oldest first.
type Listing struct {
	About
	Offset   int      `json:"offset"`
	Messages []Letter `json:"messages"`
	Next     string   `json:"next,omitempty"` // the Cursor of the next page
}

// Page says where a listing starts. The filter's limit is its size.
type Page struct {
	After  Cursor
	Offset int
}

// Cursor names the last letter of a page. It has that letter's time too, for when the letter has gone.
type Cursor struct {
	second int64
	id     string
}

// ParseCursor reads a Listing's Next.
func ParseCursor(text string) (Cursor, error) {
	digits, id, _ := strings.Cut(text, ".")
	second, err := strconv.ParseInt(digits, 10, 64)
	if err != nil || id == "" {
		return Cursor{}, errors.New("after must be what the page before gave as next")
	}
	return Cursor{second, id}, nil
}

func (p Page) startIn(entries []entry) int {
	start := 0
	if p.After.id != "" {
		if start = slices.IndexFunc(entries, func(e entry) bool { return e.id == p.After.id }) + 1; start == 0 {
			start, _ = slices.BinarySearchFunc(entries, entry{second: p.After.second}, entry.compare)
		}
	}
	return min(start+p.Offset, len(entries))
}

// List shows a page of letters. Later pages come from the same reading, and take another lap only
// when they are past its shelf.
func (s *Service) List(ctx context.Context, r Request, page Page) (Listing, error) {
	size := r.Filter.Limit
	r.Filter.Limit = 0
	found := s.readings.find(r, r.Look != "" || page.After.id != "")
	var listing Listing
	var missing []entry
	if found != nil {
		if listing, missing = found.list(r.Filter, page, size); missing == nil {
			return listing, nil
		}
	}
	_, err := s.run(ctx, r, func(ctx context.Context, j *job) (err error) {
		if found == nil {
			var from time.Time
			if page.After.id != "" {
				from = time.Unix(page.After.second, 0)
			}
			if found, err = j.read(ctx, r.Filter, newShelf(size, from)); err != nil {
				return err
			}
			s.readings.add(found)
		}
		// The job before this one may have changed the shelf.
		if listing, missing = found.list(r.Filter, page, size); missing == nil {
			return nil
		}
		v := newFetcher(missing, size)
		if err := j.lap(ctx, v); err != nil {
			return err
		}
		found.shelf.Store(v.shelf)
		listing, _ = found.list(r.Filter, page, size) // what is missing still has gone
		return nil
	})
	if err != nil {
		return Listing{}, err
	}
	return listing, nil
}

// list makes a page from the shelf. If a letter is not there, it also returns the entries from that page on.
func (r *reading) list(f Filter, page Page, size int) (_ Listing, missing []entry) {
	chosen := r.choose(f)
	start := page.startIn(chosen)
	end := min(start+size, len(chosen))
	listing, shelf := Listing{About: r.about(len(chosen)), Offset: start, Messages: []Letter{}}, r.shelf.Load()
	for _, e := range chosen[start:end] {
		if shown, has := shelf.letters[e.id]; has {
			listing.Messages = append(listing.Messages, shown.Letter)
		} else {
			missing = chosen[start:]
		}
	}
	if end < len(chosen) {
		listing.Next = fmt.Sprintf("%d.%s", chosen[end-1].second, chosen[end-1].id)
	}
	return listing, missing
}

// shelf keeps the oldest of the letters that it is offered.
type shelf struct {
	letters map[string]shelved
	bytes   int
	least   int // letters
	from    time.Time
	tooNew  *entry
}

type shelved struct {
	Letter
	entry entry
}

func newShelf(least int, from time.Time) *shelf {
	return &shelf{letters: map[string]shelved{}, least: least, from: from}
}

func shelvedSize(e entry) int { return min(e.size, PreviewSize) + 512 }

func (s *shelf) offer(e entry, l letter, idHeader string) {
	if !s.from.IsZero() && e.second < s.from.Unix() || s.tooNew != nil && e.compare(*s.tooNew) >= 0 {
		return
	}
	s.letters[e.id], s.bytes = shelved{show(l, e.cause, idHeader), e}, s.bytes+shelvedSize(e)
	if s.bytes < 2*shelfBytes || len(s.letters) <= s.least+s.least/4 {
		return
	}
	entries := make([]entry, 0, len(s.letters))
	for _, kept := range s.letters {
		entries = append(entries, kept.entry)
	}
	slices.SortFunc(entries, entry.compare)
	for _, newest := range slices.Backward(entries[s.least:]) {
		if s.bytes <= shelfBytes {
			break
		}
		delete(s.letters, newest.id)
		s.bytes, s.tooNew = s.bytes-shelvedSize(newest), &newest
	}
}

// fetcher fills a shelf with the first of some entries, and keeps every letter.
type fetcher struct {
	shelf  *shelf
	wanted map[string]entry
}

func newFetcher(entries []entry, least int) *fetcher {
	v := &fetcher{newShelf(least, time.Time{}), map[string]entry{}}
	for bytes := 0; len(entries) > 0 && (bytes < shelfBytes || len(v.wanted) < least); entries = entries[1:] {
		v.wanted[entries[0].id], bytes = entries[0], bytes+shelvedSize(entries[0])
	}
	return v
}

func (v *fetcher) visit(_ context.Context, p *lap, l letter) error {
	if e, is := v.wanted[l.ID]; is {
		v.shelf.offer(e, l, p.job.queue.IDHeader())
	}
	return p.keep(l)
}

func (*fetcher) end(context.Context, *lap, bool) error { return nil }

func show(l letter, cause *Cause, idHeader string) Letter {
	shown := Letter{
		ID: l.ID, Cause: cause.ID, Exchange: l.Exchange, RoutingKey: l.RoutingKey, Attempts: l.Attempts, MessageID: l.PublishersID(idHeader),
		Status: l.Failure.Status, Error: l.Failure.Error, FailedAt: presentable(l.Failure.At),
		Properties: l.AppendProperties(nil), Headers: l.Headers.AppendJSON(nil),
		Size: len(l.Body), Truncated: len(l.Body) > PreviewSize,
	}
	preview := string(l.Body[:min(len(l.Body), PreviewSize)])
	if utf8.Valid(l.Body) {
		shown.Body = &preview
	} else {
		shown.BodyBase64 = []byte(preview)
	}
	return shown
}

// presentable drops a time that is not ours, and that JSON cannot say.
func presentable(t time.Time) time.Time {
	if t = t.UTC(); t.Year() <= 1 || t.Year() > 9999 {
		return time.Time{}
	}
	return t
}
