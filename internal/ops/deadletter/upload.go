package deadletter

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"amqp-supervisor/internal/limits/memlimit"
)

// Upload is an export, or a part of one. Its lines are parsed each time that they are needed,
// since a parsed short line takes many times the memory of its text.
type Upload struct {
	text      []byte
	firstLine int
	count     int
	claim     *memlimit.Claim
}

// LargestImport bounds the text of one upload, whose longest line is in memory again once it is parsed.
func (s *Service) LargestImport() int { return min(s.memory.Largest()/3, MaxImportBytes) }

// ReadUpload reads up to size bytes, and checks every line. firstLine is the number of the first
// in its file. The caller closes the upload.
func (s *Service) ReadUpload(in io.Reader, size, firstLine int) (*Upload, error) {
	u := &Upload{firstLine: firstLine, claim: s.memory.NewClaim()}
	if err := s.fill(u, in, size); err != nil {
		u.Close()
		return nil, err
	}
	return u, nil
}

func (s *Service) fill(u *Upload, in io.Reader, size int) error {
	if err := s.grow(u.claim, size); err != nil {
		return fmt.Errorf("the import cannot be read, since %w", err)
	}
	text := bytes.NewBuffer(make([]byte, 0, size+bytes.MinRead))
	if _, err := text.ReadFrom(in); err != nil {
		return err
	}
	u.text = text.Bytes()
	highestCost := 0
	for line := range bytes.Lines(u.text) {
		highestCost = max(highestCost, costOfParsing(line))
	}
	if err := s.grow(u.claim, highestCost); err != nil {
		return fmt.Errorf("the longest line cannot be read, since %w", err)
	}
	err := u.each(func(Line) error {
		u.count++
		return nil
	})
	if err == nil && u.count == 0 {
		return errors.New("the request's body has no letters")
	}
	return err
}

// costOfParsing takes a short line to be all headers, which take far more than their text.
func costOfParsing(line []byte) int {
	const shortLine, perHeaderByte = 8 << 10, 40
	if len(line) <= shortLine {
		return perHeaderByte * len(line)
	}
	var parts struct{ Headers textCost }
	_ = json.Unmarshal(trimLine(line), &parts) // parseLine says what is wrong with it
	return len(line) + int(parts.Headers)
}

// textCost is what a JSON value takes once it is decoded twice, as headers are.
type textCost int

func (c *textCost) UnmarshalJSON(text []byte) error {
	const perByte, perValue = 4, 160
	values := bytes.Count(text, []byte(",")) + bytes.Count(text, []byte("{")) + bytes.Count(text, []byte("["))
	*c += textCost(perByte*len(text) + perValue*values)
	return nil
}

// Close gives its memory back.
func (u *Upload) Close() { u.claim.Release() }

func (u *Upload) each(use func(Line) error) error {
	number := u.firstLine
	for text := range bytes.Lines(u.text) {
		if err := readLine(text, number, func(line Line, _ []byte) error { return use(line) }); err != nil {
			return err
		}
		number++
	}
	return nil
}
