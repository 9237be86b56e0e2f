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

// PreviewSize is how much of a body a listing shows.
const PreviewSize = 64 << 10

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
	IDs      []string `json:"ids,omitempty"`  // of all that match
}

// Page says where a listing starts. The filter's limit is its size.
type Page struct {
	After  Cursor
	Offset int
	// Around is a letter's id. If that letter matches, the page is the one that has it, counted from the first.
	Around  string
	WithIDs bool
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

// failedAt is zero for the cursor of the first page.
func (c Cursor) failedAt() time.Time {
	if c.id == "" {
		return time.Time{}
	}
	return time.Unix(c.second, 0)
}

func (p Page) startIn(entries []entry, size int) int {
	if p.Around != "" {
		if place := slices.IndexFunc(entries, func(e entry) bool { return e.id == p.Around }); place >= 0 {
			return place - place%size
		}
	}
	start := 0
	if p.After.id != "" {
		start = slices.IndexFunc(entries, func(e entry) bool { return e.id == p.After.id }) + 1
		if start == 0 { // that letter has gone
			start, _ = slices.BinarySearchFunc(entries, entry{second: p.After.second}, entry.compare)
		}
	}
	return min(start+p.Offset, len(entries))
}

// List gives a page of letters to write, and counts their memory until that returns.
func (s *Service) List(ctx context.Context, r Request, page Page, write func(Listing)) error {
	listing, err := s.list(ctx, r, page)
	if err != nil {
		return err
	}
	bytes := len(listing.IDs) * entryCost
	for i := range listing.Messages {
		bytes += listing.Messages[i].memorySize()
	}
	claim := s.memory.NewClaim()
	defer claim.Release()
	if err := s.awaitMemory(ctx, claim, bytes); err != nil {
		return fmt.Errorf("the page cannot be sent, since %w", err)
	}
	write(listing)
	return nil
}

// list takes later pages from the same index, and needs another scan only when they are past its page cache.
func (s *Service) list(ctx context.Context, r Request, page Page) (Listing, error) {
	size := r.Filter.Limit
	r.Filter.Limit = 0
	found := s.indexes.find(r, r.Look != "" || page.After.id != "")
	if found != nil {
		if listing, missing := found.list(r.Filter, page, size); missing == nil {
			return listing, nil
		}
	}
	var listing Listing
	_, err := s.run(ctx, r, func(ctx context.Context, j *job) (err error) {
		if found == nil {
			found, err = j.buildIndex(ctx, r.Filter, j.newPageCache(size, page.After.failedAt()))
			if err != nil {
				return err
			}
			s.indexes.add(found)
		}
		// The job before this one may have changed the page cache.
		var missing []entry
		listing, missing = found.list(r.Filter, page, size)
		if missing == nil {
			return nil
		}
		pages, err := j.loadPages(ctx, missing, size)
		if err != nil {
			return err
		}
		s.indexes.replacePages(found, pages)
		listing, _ = found.list(r.Filter, page, size) // a letter that is still missing has left the queue
		return nil
	})
	if err != nil {
		return Listing{}, err
	}
	return listing, nil
}

// list makes a page from the page cache. If a letter is not there, it also returns the entries from that page on.
func (x *index) list(f Filter, page Page, size int) (_ Listing, missing []entry) {
	chosen := x.choose(f)
	start := page.startIn(chosen, size)
	end := min(start+size, len(chosen))
	listing := Listing{About: x.about(len(chosen)), Offset: start, Messages: []Letter{}}
	pages := x.pages.Load()
	for _, e := range chosen[start:end] {
		if cached, has := pages.letters[e.id]; has {
			listing.Messages = append(listing.Messages, cached.Letter)
		} else {
			missing = chosen[start:]
		}
	}
	if page.WithIDs {
		for _, e := range chosen {
			listing.IDs = append(listing.IDs, e.id)
		}
	}
	if end < len(chosen) {
		listing.Next = fmt.Sprintf("%d.%s", chosen[end-1].second, chosen[end-1].id)
	}
	return listing, missing
}

func show(l letter, cause *Cause, idFrom string) Letter {
	shown := Letter{
		ID: l.ID, Cause: cause.ID, Exchange: l.Exchange, RoutingKey: l.RoutingKey, Attempts: l.Attempts, MessageID: l.PublishersID(idFrom),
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

// presentable gives a time in UTC, or zero for one that JSON cannot write, as a forged header may hold.
func presentable(t time.Time) time.Time {
	t = t.UTC()
	if t.Year() <= 1 || t.Year() > 9999 {
		return time.Time{}
	}
	return t
}
