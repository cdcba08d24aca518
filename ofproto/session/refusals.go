package session

import (
	"slices"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

const (
	// maxRefusals bounds the reasons that a bridge remembers, and maxReasonLen each of them.
	maxRefusals  = 16
	maxReasonLen = 400
	// A refusal stands while its connection is open. It stands for refusalMemory longer if the
	// peer is a configured controller, or came back insistentPeers times to meet it again.
	refusalMemory  = time.Minute
	insistentPeers = 3
)

// refusal is the changes to flows, groups and meters that a bridge refused for one reason.
type refusal struct {
	reason       string
	count, peers int
	// Of the latest:
	request []byte
	tableID bool
	conn    uint64 // its serial
	target  string
	at      time.Time
}

// Refusal describes changes that a controller wants, and that the bridge refuses for one reason.
type Refusal struct {
	// Controller is the target, or empty for a client of the bridge's own socket, such as ovn-controller.
	Controller string
	Reason     string
	Count      int
	// Example is the latest change, as far as it can be read.
	Example string
}

func (c *conn) noteRefusal(request []byte, err error) {
	change := openflow.ChangeIn(request)
	if change == nil {
		return
	}
	b, reason := c.b, err.Error()
	r := refusal{reason: reason[:min(len(reason), maxReasonLen)]}
	if i := slices.IndexFunc(b.refusals, func(old refusal) bool { return old.reason == r.reason }); i >= 0 {
		if b.stands(&b.refusals[i], 0) {
			r = b.refusals[i]
		}
		b.refusals = slices.Delete(b.refusals, i, i+1)
	} else if len(b.refusals) == maxRefusals {
		b.refusals = slices.Delete(b.refusals, 0, 1)
	}
	if c.serial == 0 {
		b.refusedConns++
		c.serial = b.refusedConns
	}
	if r.count++; r.conn != c.serial {
		r.peers++
	}
	r.request, r.tableID = append(r.request[:0], change...), c.codec.FlowModTableID
	r.conn, r.target, r.at = c.serial, c.controller.config.Target, c.s.Now()
	b.refusals = append(b.refusals, r)
}

// stands reports whether a refusal still matters. One that a command like ovs-ofctl has shown to its user does not.
func (b *Bridge) stands(r *refusal, peers int) bool {
	for c := range b.conns {
		if c.serial == r.conn {
			return true
		}
	}
	return b.Switch.Now().Sub(r.at) < refusalMemory && (r.target != "" || r.peers >= peers)
}

// Refusals lists the refusals that stand, oldest first.
func (b *Bridge) Refusals() (all []Refusal) {
	for i := range b.refusals {
		if r := &b.refusals[i]; b.stands(r, insistentPeers) {
			all = append(all, Refusal{r.target, r.reason, r.count, openflow.DescribeChange(r.request, b.Pipeline.TLV, r.tableID)})
		}
	}
	return all
}
