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

// client talks to a running daemon.
type client struct {
	addr string
	http *http.Client
	out  terminal
}

// clientCommand gives cmd the --addr flag, and makes errors of run count as run-time ones.
// A timeout of 0 is none.
func clientCommand(cmd *cobra.Command, timeout time.Duration, run func(ctx context.Context, c *client, args []string) error) *cobra.Command {
	addr := cmd.Flags().String("addr", defaultAddr, "the daemon's `URL`; if repeated, the last counts")
	cmd.RunE = func(cmd *cobra.Command, args []string) error { return runClient(cmd, *addr, timeout, run, args) }
	return cmd
}

func runClient(cmd *cobra.Command, addr string, timeout time.Duration, run func(context.Context, *client, []string) error, args []string) error {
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
	if err := run(ctx, &client{addr: target.String(), http: http.DefaultClient, out: terminal{cmd.OutOrStdout()}}, args); err != nil {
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

// open returns the body of a 200, and the daemon's own words for anything else.
func (c *client) open(ctx context.Context, method, path string) (io.ReadCloser, error) {
	resp, err := c.send(ctx, method, path, nil)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode == http.StatusOK {
		return resp.Body, nil
	}
	defer resp.Body.Close()
	var problem httpapi.Problem
	_ = json.NewDecoder(resp.Body).Decode(&problem) // what is not the daemon's has only a status
	return nil, refusal(resp.StatusCode, problem.Error)
}

func refusal(status int, reason string) error {
	switch {
	case status == http.StatusUnauthorized:
		return errors.New("the admin token is missing or wrong; set SUPERVISOR_ADMIN_TOKEN to the daemon's http.admin_token")
	case reason != "":
		return errors.New(reason)
	default:
		return fmt.Errorf("the daemon answers %d", status)
	}
}

// fetch decodes an answer and hands it to show or, with asJSON, prints it as it came.
func fetch[T any](ctx context.Context, c *client, method, path string, asJSON bool, show func(terminal, *T)) error {
	body, err := c.open(ctx, method, path)
	if err != nil {
		return err
	}
	defer body.Close()
	if asJSON {
		_, err = io.Copy(c.out, body)
		return err
	}
	var answer T
	if err := json.NewDecoder(body).Decode(&answer); err != nil {
		return fmt.Errorf("the answer is not the daemon's; is --addr right? %w", err)
	}
	show(c.out, &answer)
	return nil
}
