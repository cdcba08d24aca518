package session

import (
	"cmp"
	"iter"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/bridge"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

// request is a message that was checked on arrival, and kept as it came.
type request struct {
	raw []byte
	// tableID says that the sender had let its OpenFlow 1.0 flow mods name a table.
	tableID bool
}

// transaction is several requests that apply together.
type transaction struct {
	*bridge.Txn
	conn  *conn
	codec openflow.Codec
	// What cannot be undone waits for the commit: effects for the publication too, and notices not.
	effects, notices []followUp
}

type followUp struct {
	request []byte
	run     func() error
}

// transact applies all of the requests, or refuses the first that fails and applies none.
func (c *conn) transact(requests iter.Seq[request], count, bytes int) (err error) {
	t, by := &transaction{conn: c}, c.origin()
	by.Bytes = bytes
	var last request
	build := func(txn *bridge.Txn) error {
		t.Txn, t.codec.TLV = txn, c.b.Pipeline.TLV
		t.Expect(count)
		for last = range requests {
			if err := t.apply(last); err != nil {
				return err
			}
			c.b.Tables.Pace()
		}
		return nil
	}
	c.slowly(func() {
		if err = c.b.Transact(by, build); err != nil {
			c.refuse(last.raw, err)
			return
		}
		c.runAll(t.notices)
		c.runAll(t.effects)
	})
	return err
}

func (c *conn) runAll(steps []followUp) {
	for _, step := range steps {
		if err := step.run(); err != nil {
			c.refuse(step.request, err)
		}
		c.s.Pause()
	}
}

func (t *transaction) apply(r request) error {
	c := t.conn
	t.codec.Version, t.codec.FlowModTableID = openflow.Version(r.raw[0]), r.tableID
	message, err := t.codec.Decode(r.raw)
	var run func() error
	switch m := message.(type) {
	case *openflow.FlowMod:
		return t.FlowMod(m)
	case *openflow.GroupMod:
		t.forward(r, openflow.ForwardGroupMod, m)
		return t.GroupMod(m)
	case *openflow.MeterMod:
		t.forward(r, openflow.ForwardMeterMod, m)
		return t.MeterMod(m)
	case *openflow.PortMod:
		_, err = c.b.CheckPortMod(m)
		run = func() error { return c.b.PortMod(m, c.origin()) }
	case *openflow.PacketOut:
		run, err = c.b.StagePacketOut(m, t.Txn.Txn)
	default:
		return cmp.Or[error](err, openflow.ErrBundleMessageUnsupported)
	}
	t.effects = append(t.effects, followUp{r.raw, run})
	return err
}

func (t *transaction) forward(r request, reason openflow.ForwardReason, m openflow.Message) {
	t.notices = append(t.notices, followUp{r.raw, func() error {
		t.conn.forward(openflow.XID(r.raw), reason, m)
		return nil
	}})
}

// transactAlone applies the request that is being handled as a transaction of one.
func (c *conn) transactAlone() {
	alone := func(yield func(request) bool) { yield(request{raw: c.request}) }
	_ = c.transact(alone, 0, len(c.request)) // it has refused the request itself
}
