package session

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

// Limits of a connection's unfinished bundles.
const (
	maxBundles           = 1024
	maxBundledBytes      = 512 << 20
	defaultBundleTimeout = 10 * time.Second
)

// bundle holds messages as they arrived, which is their most compact form.
type bundle struct {
	flags       openflow.BundleFlags
	closed      bool
	used        time.Time
	opening     []byte // the request that a timeout is reported against
	chunks      [][]byte
	count, size int
}

func (u *bundle) add(message []byte) {
	if last := len(u.chunks) - 1; last >= 0 && cap(u.chunks[last])-len(u.chunks[last]) >= len(message) {
		u.chunks[last] = append(u.chunks[last], message...)
	} else {
		u.chunks = append(u.chunks, append(make([]byte, 0, min(u.size, keptBuffer)+len(message)), message...))
	}
	u.count++
	u.size += len(message)
}

func (u *bundle) requests() iter.Seq[request] {
	return func(yield func(request) bool) {
		for _, chunk := range u.chunks {
			for len(chunk) > 0 {
				n := openflow.MessageLen(chunk)
				if !yield(request{raw: chunk[:n]}) {
					return
				}
				chunk = chunk[n:]
			}
		}
	}
}

func (c *conn) openBundle(id uint32, flags openflow.BundleFlags) error {
	if c.bundles[id] != nil {
		c.dropBundle(id)
		return openflow.ErrBadBundleID
	}
	if len(c.bundles) == maxBundles {
		return fmt.Errorf("%w: a connection may have %d open", openflow.ErrOutOfBundles, maxBundles)
	}
	if c.bundles == nil {
		c.bundles = map[uint32]*bundle{}
	}
	c.bundles[id] = &bundle{flags: flags, used: c.s.Now(), opening: slices.Clone(c.request)}
	return nil
}

func (c *conn) dropBundle(id uint32) {
	c.bundledBytes -= c.bundles[id].size
	delete(c.bundles, id)
}

// useBundle returns a bundle for a request, or discards it if the request does not suit it.
func (c *conn) useBundle(id uint32, flags openflow.BundleFlags, mustBeOpen bool) (*bundle, error) {
	switch u := c.bundles[id]; {
	case u == nil:
		return nil, openflow.ErrBadBundleID
	case mustBeOpen && u.closed:
		c.dropBundle(id)
		return nil, openflow.ErrBundleClosed
	case u.flags != flags:
		c.dropBundle(id)
		return nil, openflow.ErrBadBundleFlags
	default:
		u.used = c.s.Now()
		return u, nil
	}
}

func (c *conn) addToBundle(m *openflow.BundleAdd) error {
	add := *m // the next Decode reuses m
	inner, err := c.codec.Decode(add.Message)
	if m, ok := inner.(*openflow.FlowMod); ok {
		err = checkFlowMod(m)
	}
	if err != nil {
		return err
	}
	if c.bundles[add.ID] == nil {
		if err := c.openBundle(add.ID, add.Flags); err != nil {
			return err
		}
	}
	u, err := c.useBundle(add.ID, add.Flags, true)
	if err != nil {
		return err
	}
	if c.bundledBytes+len(add.Message) > maxBundledBytes {
		return fmt.Errorf("%w: a connection's bundles may hold %d bytes", openflow.ErrBundleTooManyMessages, maxBundledBytes)
	}
	c.bundledBytes += len(add.Message)
	u.add(add.Message)
	return nil
}

func (c *conn) controlBundle(m *openflow.BundleControl) (err error) {
	var u *bundle
	switch m.Type {
	case openflow.BundleOpenRequest:
		err = c.openBundle(m.ID, m.Flags)
	case openflow.BundleCloseRequest:
		if u, err = c.useBundle(m.ID, m.Flags, true); err == nil {
			u.closed = true
		}
	case openflow.BundleCommitRequest:
		if u, err = c.useBundle(m.ID, m.Flags, false); err == nil {
			c.dropBundle(m.ID)
			if c.transact(u.requests(), u.count, u.size) != nil {
				return openflow.ErrBundleMessageFailed
			}
		}
	case openflow.BundleDiscardRequest:
		if c.bundles[m.ID] == nil {
			return openflow.ErrBadBundleID
		}
		c.dropBundle(m.ID)
	default:
		return openflow.ErrBadBundleType
	}
	if err == nil {
		c.replyOncePublished(&openflow.BundleControl{ID: m.ID, Type: m.Type + 1})
	}
	return err
}

func (c *conn) expireBundles() {
	for id, u := range c.bundles {
		if c.s.Now().Sub(u.used) >= cmp.Or(c.b.config.BundleIdleTimeout, defaultBundleTimeout) {
			c.s.Transactions.Dropped++
			c.sendError(u.opening, openflow.ErrBundleTimeout)
			c.dropBundle(id)
		}
	}
}
