package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"amqp-supervisor/internal/httpapi"
)

const defaultAddr = "http://127.0.0.1:8080"

// client talks to a running daemon for a command, and has that command's input and outputs.
type client struct {
	addr   string
	http   *http.Client
	in     io.Reader
	out    terminal
	errOut io.Writer
}

// clientAction is the body of a command that goes to one daemon.
type clientAction func(ctx context.Context, c *client, args []string) error

// clientCommand gives cmd the --addr flag, and makes errors of run count as run-time ones.
// A timeout of 0 is none.
func clientCommand(cmd *cobra.Command, timeout time.Duration, run clientAction) *cobra.Command {
	addr := cmd.Flags().String("addr", defaultAddr, "the daemon's `URL`; if repeated, the last counts")
	cmd.RunE = func(cmd *cobra.Command, args []string) error { return runClient(cmd, *addr, timeout, run, args) }
	return cmd
}

func runClient(cmd *cobra.Command, addr string, timeout time.Duration, run clientAction, args []string) error {
	target, err := parseAddr(addr)
	if err != nil {
		return err
	}
	ctx := cmd.Context()
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	c := &client{addr: target.String(), http: http.DefaultClient, in: cmd.InOrStdin(), out: terminal{cmd.OutOrStdout()}, errOut: cmd.ErrOrStderr()}
	if err := run(ctx, c, args); err != nil {
		return runError{err}
	}
	return nil
}

func parseAddr(addr string) (*url.URL, error) {
	if !strings.Contains(addr, "://") {
		addr = "http://" + addr
	}
	target, err := url.Parse(addr)
	if err != nil {
		return nil, errors.New("--addr is not a URL; write one such as " + defaultAddr)
	}
	return target, nil
}

func queuePath(name, rest string) string { return "/api/v1/queues/" + url.PathEscape(name) + rest }

func oneQueue(cmd *cobra.Command, args []string) error {
	if len(args) != 1 {
		return fmt.Errorf("name one queue: %s", cmd.UseLine())
	}
	return nil
}

func (c *client) send(ctx context.Context, method, path string, body io.Reader) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, method, strings.TrimRight(c.addr, "/")+path, body)
	if err != nil {
		return nil, err
	}
	req.Header.Set("Accept", httpapi.StreamType+", application/json")
	if token := strings.TrimSpace(os.Getenv("SUPERVISOR_ADMIN_TOKEN")); token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	resp, err := c.http.Do(req)
	if err != nil {
		return nil, fmt.Errorf("cannot reach the daemon; is it running, and is --addr right? %w", err)
	}
	return resp, nil
}

// open returns the response if it is a 200, and the daemon's own words for anything else.
func (c *client) open(ctx context.Context, method, path string) (*http.Response, error) {
	resp, err := c.send(ctx, method, path, nil)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode != http.StatusOK {
		defer resp.Body.Close()
		_, err := readRefusal(resp)
		return nil, err
	}
	return resp, nil
}

// readRefusal gives the error for a response other than 200, and its body if that is JSON.
func readRefusal(resp *http.Response) (body json.RawMessage, _ error) {
	var problem httpapi.Problem
	if json.NewDecoder(resp.Body).Decode(&body) == nil {
		_ = json.Unmarshal(body, &problem) // a proxy's error leaves only the status
	}
	return body, refusal(resp.StatusCode, problem.Error)
}

func refusal(status int, reason string) error {
	switch {
	case status == http.StatusUnauthorized:
		return errors.New("the admin token is missing or wrong; set SUPERVISOR_ADMIN_TOKEN to the daemon's http.admin_token, or to one of its http.admin_tokens")
	case reason != "":
		return errors.New(reason)
	default:
		return fmt.Errorf("the daemon answers %d", status)
	}
}

// decodeNext reads one JSON value into each of the targets.
func decodeNext(values *json.Decoder, targets ...any) (json.RawMessage, error) {
	var raw json.RawMessage
	err := values.Decode(&raw)
	if _, isNotJSON := errors.AsType[*json.SyntaxError](err); isNotJSON {
		return nil, notTheDaemon(err)
	}
	if err != nil {
		return nil, fmt.Errorf("the daemon's answer broke off: %w", err)
	}
	for _, target := range targets {
		if err := json.Unmarshal(raw, target); err != nil {
			return nil, notTheDaemon(err)
		}
	}
	return raw, nil
}

func notTheDaemon(err error) error {
	return fmt.Errorf("the answer is not the daemon's; is --addr right? %w", err)
}

// fetch gets an answer that is one JSON value.
func fetch[T any](ctx context.Context, c *client, method, path string) (*T, error) {
	resp, err := c.open(ctx, method, path)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	answer := new(T)
	if _, err := decodeNext(json.NewDecoder(resp.Body), answer); err != nil {
		return nil, err
	}
	return answer, nil
}
