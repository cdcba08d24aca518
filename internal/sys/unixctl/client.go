package unixctl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/stream"
)

// Refusal is a command's error, as the daemon worded it.
type Refusal string

func (r Refusal) Error() string { return strings.TrimSuffix(string(r), "\n") }

// Client runs commands in the switch of a run directory, on a new connection
// each. Do not use it inside that daemon: reading the pid file would unlock it.
type Client struct {
	RunDir string
	Relay  Relay // if there is one, it takes the place of the run directory
}

// Text runs a command and returns what it prints.
func (c Client) Text(ctx context.Context, command string, args ...string) (text string, err error) {
	if c.Relay != nil {
		err = c.Relay.decode(ctx, &text, false, command, args)
		return text, err
	}
	err = c.exchange(ctx, &text, request{Method: command, Params: args})
	return text, err
}

// JSON runs a command and decodes its JSON form into result.
func (c Client) JSON(ctx context.Context, result any, command string, args ...string) error {
	if c.Relay != nil {
		return c.Relay.decode(ctx, result, true, command, args)
	}
	return c.exchange(ctx, result, request{Method: setOptions, Params: []string{"--format", "json"}}, request{Method: command, Params: args})
}

func (c Client) dial(ctx context.Context) (net.Conn, error) {
	pid, err := os.ReadFile(filepath.Join(c.RunDir, "ovs-vswitchd.pid"))
	var conn net.Conn
	if err == nil {
		conn, err = stream.Dial(ctx, stream.Target{Transport: stream.Unix, Address: filepath.Join(c.RunDir, "ovs-vswitchd."+strings.TrimSpace(string(pid))+".ctl")}, nil)
	}
	switch {
	case errors.Is(err, os.ErrPermission):
		return nil, fmt.Errorf("%w; run this as the user that runs the switch", err)
	case err != nil:
		return nil, fmt.Errorf(`no switch runs in %s (%w); start one with "dpdkswitchd run", or name its directory with --rundir`, c.RunDir, err)
	}
	return conn, nil
}

// exchange sends the requests in turn, and decodes the result of the last.
func (c Client) exchange(ctx context.Context, result any, requests ...request) error {
	conn, err := c.dial(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	var answer struct {
		Result jsontext.Value `json:"result"`
		Error  Refusal        `json:"error"`
	}
	decoder := jsontext.NewDecoder(conn)
	for _, req := range requests {
		req.ID = jsontext.Value("0")
		if err = json.MarshalWrite(conn, req, jsontext.AllowInvalidUTF8(true)); err == nil {
			err = json.UnmarshalDecode(decoder, &answer)
		}
		if err != nil {
			return fmt.Errorf("the switch did not answer %s: %w", req.Method, cmp.Or(ctx.Err(), err))
		}
		if answer.Error != "" {
			return answer.Error
		}
	}
	return json.Unmarshal(answer.Result, result)
}
