package session

import (
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
)

// Limits of a connection's unfinished multipart requests.
const (
	maxMultiparts    = 16
	multipartTimeout = 10 * time.Second
)

// multipart is a request of which further parts are to come.
type multipart struct {
	opening []byte           // the part that a timeout is reported against
	joined  openflow.Message // nil once a part was refused, which refuses them all
	used    time.Time
}

// assemble takes the outcome of decoding a part of a multipart request. It
// returns no message, and perhaps no error, unless the request is now whole.
func (c *conn) assemble(part openflow.Message, err error, more bool) (openflow.Message, error) {
	xid := openflow.XID(c.request)
	m := c.unfinished[xid]
	switch {
	case m == nil && !more:
		return part, err
	case m == nil && len(c.unfinished) == maxMultiparts:
		return nil, fmt.Errorf("%w: a connection may have %d unfinished requests", openflow.ErrMultipartOverflow, maxMultiparts)
	case m == nil:
		m = &multipart{opening: slices.Clone(c.request)}
		c.unfinished[xid] = m
	case m.joined == nil:
		part, err = nil, nil
	}
	if err == nil && part != nil {
		part, err = joinParts(m.joined, part)
	}
	if m.joined, m.used = part, c.s.Now(); err != nil {
		m.joined = nil
	}
	if more {
		return nil, err
	}
	delete(c.unfinished, xid)
	return m.joined, err
}

// joinParts adds a part to those before it, which are nil for the first.
func joinParts(before, part openflow.Message) (_ openflow.Message, err error) {
	if before != nil && reflect.TypeOf(before) != reflect.TypeOf(part) {
		return nil, fmt.Errorf("%w: the parts of a request are of different types", openflow.ErrBadMultipart)
	}
	switch part := part.(type) {
	case *openflow.TableFeaturesRequest:
		if before != nil {
			part.Changes = append(before.(*openflow.TableFeaturesRequest).Changes, part.Changes...)
		}
		if len(part.Changes) > table.NumTables {
			err = openflow.ErrFeaturesTooMany
		}
	case *openflow.FlowMonitorRequest:
		if before != nil {
			part.Monitors = append(before.(*openflow.FlowMonitorRequest).Monitors, part.Monitors...)
		}
		if len(part.Monitors) > maxMonitors {
			err = fmt.Errorf("%w: a request may name %d monitors", openflow.ErrMultipartOverflow, maxMonitors)
		}
	default:
		err = fmt.Errorf("%w: only table features and flow monitors can be asked for in parts", openflow.ErrMultipartOverflow)
	}
	return part, err
}

func (c *conn) expireMultiparts() {
	for xid, m := range c.unfinished {
		if c.s.Now().Sub(m.used) < multipartTimeout {
			continue
		}
		if delete(c.unfinished, xid); m.joined != nil {
			c.sendError(m.opening, openflow.ErrMultipartTimeout)
		}
	}
}
