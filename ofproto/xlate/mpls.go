package xlate

import (
	"cmp"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

// Parts of a label stack entry.
const (
	mplsBottom     = 1 << 8
	mplsTCShift    = 9
	mplsLabelShift = 12

	ipv6ExplicitNull = 2
	defaultMPLSTTL   = 64
)

func (x *translation) pushMPLS(ethType uint16) {
	entry := uint32(mplsBottom | defaultMPLSTTL)
	switch {
	case x.has(flow.NeedsMPLS):
		outer := read(x, &x.key.MPLS[0])
		entry = outer.Get() &^ mplsBottom
	case x.has(flow.NeedsIP):
		const lowDSCP = 7 << 2
		class := x.readBits(&x.key.IPTOS, lowDSCP) >> 2
		entry = mplsBottom | uint32(class)<<mplsTCShift | uint32(cmp.Or(read(x, &x.key.IPTTL), defaultMPLSTTL))
		if x.has(flow.NeedsIPv6) {
			entry |= ipv6ExplicitNull << mplsLabelShift
		}
	}
	x.emit(datapath.PushMPLS{EthType: ethType, Entry: entry})
	x.replacePayload(ethType)
	x.key.MPLS[0].Set(entry)
}

func (x *translation) popMPLS(ethType uint16) {
	if x.has(flow.NeedsMPLS) {
		x.emit(datapath.PopMPLS{EthType: ethType})
		x.replacePayload(ethType)
		x.unparsed = true
	}
}

// replacePayload gives the key a new Ethernet type, and no headers behind it. The
// old type has been read.
func (x *translation) replacePayload(ethType uint16) {
	x.key.EthType.Set(ethType)
	x.fixWords(flow.WordIP, flow.WordL4+1)
	x.fixWords(flow.WordIPv6Src, flow.WordVLANTPID)
	x.fixWords(flow.WordMPLS, flow.WordPriority)
}

// decMPLSTTL reports whether the packet may go on.
func (x *translation) decMPLSTTL() bool {
	return !x.has(flow.NeedsMPLS) || x.decrement(&x.key.MPLS[0][3], []uint16{0})
}

// needsParse reports whether an action may look behind the Ethernet header. After
// an MPLS pop, the forwarder must first parse the packet again.
func (x *translation) needsParse(action openflow.Action) bool {
	switch a := action.(type) {
	case *openflow.Output:
		port := x.port(a.Port)
		return a.Port != openflow.PortController && (port == nil || port.Device == datapath.NoPort)
	case *openflow.SetField:
		return a.Field.Field().Needs > flow.NeedsVLAN
	case *openflow.PopMPLS, *openflow.PushVLAN, *openflow.PopVLAN, *openflow.SetVLANVID, *openflow.SetVLANPCP,
		*openflow.SetQueue, *openflow.PopQueue, *openflow.Meter, *openflow.Note, *openflow.Exit,
		*openflow.ClearActions, *openflow.WriteActions, *openflow.WriteMetadata:
		return false
	}
	return true
}
