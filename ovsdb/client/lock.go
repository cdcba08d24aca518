package client

import (
	"context"
	"sync/atomic"

	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/jsonrpc"
)

// Lock is a claim on one of the server's named locks. Another client may steal
// it at any moment, so guard each transaction with Assert.
type Lock struct {
	client  *Client
	name    string
	held    atomic.Bool
	changed chan struct{}
}

// Lock joins the queue for a lock, and returns without waiting for its turn.
func (c *Client) Lock(ctx context.Context, name string) (*Lock, error) {
	return c.claim(ctx, "lock", name)
}

// Steal takes a lock from whoever holds it.
func (c *Client) Steal(ctx context.Context, name string) (*Lock, error) {
	return c.claim(ctx, "steal", name)
}

func (c *Client) claim(ctx context.Context, method, name string) (*Lock, error) {
	l := &Lock{client: c, name: name, changed: make(chan struct{}, 1)}
	_, err := c.call(ctx, method, []any{name}, func(result jsonrpc.Value) error {
		c.locks[name] = l
		l.held.Store(result.Get("locked").IsTrue())
		return nil
	})
	if err != nil {
		return nil, err
	}
	return l, nil
}

func (l *Lock) set(held bool) {
	l.held.Store(held)
	signal(l.changed)
}

// Held reports whether the client owns the lock, as far as it has heard.
func (l *Lock) Held() bool { return l.held.Load() && l.client.Err() == nil }

// Changed receives when the lock was granted or stolen. Select on the Client's Done beside it.
func (l *Lock) Changed() <-chan struct{} { return l.changed }

// Unlock releases the lock, or leaves its queue.
func (l *Lock) Unlock(ctx context.Context) error {
	_, err := l.client.call(ctx, "unlock", []any{l.name}, func(jsonrpc.Value) error {
		delete(l.client.locks, l.name)
		l.held.Store(false)
		return nil
	})
	return err
}
