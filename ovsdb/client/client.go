// Package client talks to any RFC 7047 server: this module's, or ovsdb-server.
//
// A Client is one connection, and is safe for concurrent use; requests from
// several goroutines are pipelined. Its reader never waits for the program:
// monitors merge their changes until they are taken. Once the connection ends,
// every call fails with the reason. A Session dials again by itself, and resumes its monitors.
package client

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/go-json-experiment/json"

	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/stream"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/jsonrpc"
)

// TLSFiles names the PEM files for an ssl: target.
type TLSFiles struct {
	PrivateKey, Certificate, CACert string
}

// Client is a connection to a server.
type Client struct {
	conn    net.Conn
	outbox  chan []byte
	echoes  chan []byte // apart, so that the reader never waits for the writer
	ctx     context.Context
	fail    context.CancelCauseFunc
	running sync.WaitGroup
	heard   atomic.Bool // something has come since the last probe was due

	mu       sync.Mutex // guards the rest
	lastID   int64
	calls    map[int64]func(*jsonrpc.Message) // each runs in the reader, in the order of the stream
	schemas  map[string]*ovsdb.Schema
	monitors map[int64]*Monitor
	locks    map[string]*Lock
}

// Dial connects to unix:PATH, tcp:HOST[:PORT] or ssl:HOST[:PORT]. Only the last needs files.
func Dial(ctx context.Context, target string, files TLSFiles) (*Client, error) {
	parsed, err := stream.Parse(target, stream.OVSDBPort, "")
	if err != nil {
		return nil, err
	}
	var keys stream.TLS
	if err := keys.Set(stream.TLSFiles{PrivateKey: files.PrivateKey, Certificate: files.Certificate, CACert: files.CACert}); err != nil {
		return nil, err
	}
	conn, err := stream.Dial(ctx, parsed, &keys)
	if err != nil {
		return nil, err
	}
	return New(conn), nil
}

// New takes over a connection, such as a TLS one of the caller's own making.
func New(conn net.Conn) *Client {
	c := &Client{
		conn: conn, outbox: make(chan []byte), echoes: make(chan []byte, 1),
		calls: map[int64]func(*jsonrpc.Message){}, schemas: map[string]*ovsdb.Schema{},
		monitors: map[int64]*Monitor{}, locks: map[string]*Lock{},
	}
	c.ctx, c.fail = context.WithCancelCause(context.Background())
	c.running.Go(func() { c.end(c.read()) })
	c.running.Go(func() { c.end(c.write()) })
	return c
}

func (c *Client) end(cause error) {
	c.fail(fmt.Errorf("the connection to the database ended: %w", cause))
	c.conn.Close()
}

// Close ends the connection, which releases its locks and monitors.
func (c *Client) Close() {
	c.end(net.ErrClosed)
	c.running.Wait()
}

// Done is closed when the connection has ended.
func (c *Client) Done() <-chan struct{} { return c.ctx.Done() }

// Err returns why the connection ended, or nil.
func (c *Client) Err() error { return context.Cause(c.ctx) }

func (c *Client) write() error {
	for {
		var message []byte
		select {
		case message = <-c.outbox:
		case message = <-c.echoes:
		case <-c.Done():
			return c.Err()
		}
		if _, err := c.conn.Write(message); err != nil {
			return err
		}
	}
}

func (c *Client) read() error {
	reader := jsonrpc.NewReader(listener{c}, math.MaxInt32)
	for {
		m, err := reader.Read()
		if err == nil {
			err = c.dispatch(&m)
		}
		if err != nil {
			return err
		}
	}
}

func (c *Client) dispatch(m *jsonrpc.Message) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	subject, _ := m.Params.At(0).Int()
	switch monitor := c.monitors[subject]; m.Method {
	case "":
		if id, _ := m.ID.Int(); c.calls[id] != nil {
			c.calls[id](m)
			delete(c.calls, id)
		}
	case "echo":
		select {
		case c.echoes <- jsonrpc.AppendReply(nil, m.ID, m.Params.Raw()):
		default: // one is on its way
		}
	case "update2":
		if monitor != nil {
			return monitor.apply(m.Params.At(1))
		}
	case "locked", "stolen":
		if lock := c.locks[m.Params.At(0).Text()]; lock != nil {
			lock.set(m.Method == "locked")
		}
	}
	return nil
}

func (c *Client) nextID() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastID++
	return c.lastID
}

// Call makes any request, and returns its result. An error from the server is an *ovsdb.Error.
func (c *Client) Call(ctx context.Context, method string, params ...any) (jsonrpc.Value, error) {
	return c.call(ctx, method, params, nil)
}

// call gives a result to first, under c.mu and before any later notification.
func (c *Client) call(ctx context.Context, method string, params []any, first func(jsonrpc.Value) error) (jsonrpc.Value, error) {
	encoded, err := json.Marshal(params, valueMarshalers)
	if err != nil {
		return jsonrpc.Value{}, err
	}
	id, outcome := c.nextID(), make(chan error, 1)
	var result jsonrpc.Value
	c.mu.Lock()
	c.calls[id] = func(reply *jsonrpc.Message) {
		err := asError(reply.Error)
		if result = reply.Result; err == nil && first != nil {
			err = first(result)
		}
		outcome <- err
	}
	c.mu.Unlock()
	outbox, request := c.outbox, jsonrpc.AppendRequest(nil, strconv.FormatInt(id, 10), method, string(encoded))
	for {
		select {
		case outbox <- request:
			outbox = nil
		case err := <-outcome:
			return result, err
		case <-c.Done():
			if len(outcome) == 0 {
				return jsonrpc.Value{}, c.Err()
			}
		case <-ctx.Done():
			c.abandon(id, outbox == nil && method == "transact")
			return jsonrpc.Value{}, ctx.Err()
		}
	}
}

// abandon forgets a request, and cancels a transaction that may still be waiting.
func (c *Client) abandon(id int64, cancel bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if delete(c.calls, id); !cancel {
		return
	}
	go func() {
		select {
		case c.outbox <- jsonrpc.AppendRequest(nil, "null", "cancel", fmt.Sprintf("[%d]", id)):
		case <-c.Done():
		}
	}()
}

// asError reads an <error>, which may be an object, a string or null.
func asError(json jsonrpc.Value) error {
	switch json.Kind() {
	case jsonrpc.Absent, jsonrpc.Null:
		return nil
	case jsonrpc.String:
		return &ovsdb.Error{Tag: json.Text()}
	default:
		return &ovsdb.Error{Tag: json.Get("error").Text(), Details: json.Get("details").Text(), Syntax: json.Get("syntax").Text()}
	}
}

// IsTag reports whether err is the server's error with that tag, such as ovsdb.TagTimedOut.
func IsTag(err error, tag string) bool {
	e, ok := errors.AsType[*ovsdb.Error](err)
	return ok && e.Tag == tag
}

// Echo returns once the server has answered, and so has handled every earlier request that does not wait.
func (c *Client) Echo(ctx context.Context) error {
	_, err := c.Call(ctx, "echo")
	return err
}

// Databases lists the server's databases.
func (c *Client) Databases(ctx context.Context) (names []string, err error) {
	result, err := c.Call(ctx, "list_dbs")
	for _, name := range result.Elements() {
		names = append(names, name.Text())
	}
	return names, err
}

// Schema returns a database's schema. It asks only once, since a server ends the connection when a schema changes.
func (c *Client) Schema(ctx context.Context, database string) (*ovsdb.Schema, error) {
	c.mu.Lock()
	schema := c.schemas[database]
	c.mu.Unlock()
	if schema != nil {
		return schema, nil
	}
	_, err := c.call(ctx, "get_schema", []any{database}, func(result jsonrpc.Value) (err error) {
		if c.schemas[database] == nil {
			c.schemas[database], err = ovsdb.ParseSchema([]byte(result.Raw()))
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return c.Schema(ctx, database)
}

// Convert gives the database of the schema's name that schema, and closes the Client.
func (c *Client) Convert(ctx context.Context, schema *ovsdb.Schema) error {
	defer c.Close()
	if _, err := c.Call(ctx, "set_db_change_aware", true); err != nil { // or the reply could be cut off
		return err
	}
	_, err := c.Call(ctx, "convert", schema.Name, schema)
	return err
}
