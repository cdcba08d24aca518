package xlate

import (
	"net/netip"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/conntrack"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

// conntrack sends the packet through the tracker. With a table, a tracked copy
// goes on there. The packet itself goes on here, untracked.
func (x *translation) conntrack(a *openflow.CT) {
	request := conntrack.Request{Zone: a.Zone, Commit: a.Commit, Force: a.Force}
	if a.ZoneSrc.Field != flow.NoField {
		request.Zone = uint16(x.readUint(a.ZoneSrc))
	}
	switch a.ALG {
	case openflow.ALGFTP:
		request.Helper = conntrack.FTP
	case openflow.ALGTFTP:
		request.Helper = conntrack.TFTP
	}
	x.runConntrackActions(a.Actions, &request)
	if x.flushConntrack(); a.Table != openflow.TableAll {
		x.spillIfNeeded() // before the tracker changes what is lent
	}
	x.emit(datapath.Conntrack{Request: request})
	x.hasConntrack = true
	if request.NAT.Mode != conntrack.NoNAT {
		x.rewritten, x.estranged = true, true
	}
	if a.Table != openflow.TableAll {
		x.tracked = true
		x.note("the tracked packet goes on in table %d", a.Table)
		start := position{table: a.Table, reason: openflow.ReasonAction}
		x.recirculateSpilled([]frame{{position: start, step: step{run: (*translation).lookUpTracked}}})
	}
	x.fixConntrack()
}

func (x *translation) lookUpTracked() { x.gotoTable(x.table) }

// runConntrackActions gathers what is nested in a ct action.
func (x *translation) runConntrackActions(actions []openflow.Action, request *conntrack.Request) {
	var written flow.Key
	for _, action := range actions {
		switch a := action.(type) {
		case *openflow.NAT:
			request.NAT = natOf(a)
		case *openflow.SetField:
			a.Field.CoverMasked(&written, nil, a.Mask)
			x.do(a)
		case *openflow.Move:
			if x.hasField(a.Src.Field) && !x.hides(a.Src.Field) {
				a.Dst.Cover(&written, nil)
				x.do(a)
			}
		}
	}
	request.MarkMask, request.LabelMask = written.CTMark.Get(), written.CTLabel
	request.Mark = x.key.CTMark.Get() & request.MarkMask
	for i, mask := range request.LabelMask {
		request.Label[i] = x.key.CTLabel[i] & mask
	}
}

func natOf(a *openflow.NAT) conntrack.NAT {
	nat := conntrack.NAT{Mode: conntrack.NATExisting, IPv6: a.MinAddr.Is6(), PortMin: a.MinPort, PortMax: a.MaxPort}
	nat.AddrMin, nat.AddrMax = natAddress(a.MinAddr), natAddress(a.MaxAddr)
	switch {
	case a.Src:
		nat.Mode = conntrack.NATSource
	case a.Dst:
		nat.Mode = conntrack.NATDestination
	}
	if a.Persistent {
		nat.Flags |= conntrack.NATPersistent
	}
	if a.Hash {
		nat.Flags |= conntrack.NATHash
	}
	if a.Random {
		nat.Flags |= conntrack.NATRandom
	}
	return nat
}

func natAddress(a netip.Addr) (bytes [16]byte) {
	copy(bytes[:], a.AsSlice())
	return bytes
}

// clearConntrack makes the packet untracked. The forwarder is told only if it
// comes to matter.
func (x *translation) clearConntrack() {
	x.fixConntrack()
	x.staleConntrack = x.hasConntrack
}

func (x *translation) flushConntrack() {
	if x.staleConntrack {
		x.put(datapath.ConntrackClear{})
		x.hasConntrack, x.staleConntrack = false, false
	}
}

// fixConntrack makes the pipeline see the packet as untracked.
func (x *translation) fixConntrack() {
	x.tracked = false
	x.fixWords(flow.WordCT, flow.WordCT+1)
	x.fixWords(flow.WordCTLabel, flow.WordTunID)
}

// swapOriginalTuple exchanges the packet's tuple with that of its connection,
// along with the record of which bits were read and written.
func (x *translation) swapOriginalTuple() {
	if x.loans.count > 0 { // a lender must keep its place in the mask
		x.own(span{flow.WordMetadata, flow.WordLeaf})
	}
	ipv4 := x.has(flow.NeedsIPv4)
	var fixed flow.Key
	copy(fixed.Words()[:], x.fixed[:])
	for _, k := range []*flow.Key{&x.key, &x.result.Mask, &fixed} {
		k.IPProto, k.CTProto = k.CTProto, k.IPProto
		k.L4Src, k.L4Dst, k.CTL4Src, k.CTL4Dst = k.CTL4Src, k.CTL4Dst, k.L4Src, k.L4Dst
		if ipv4 {
			k.IPv4Src, k.IPv4Dst, k.CTIPv4Src, k.CTIPv4Dst = k.CTIPv4Src, k.CTIPv4Dst, k.IPv4Src, k.IPv4Dst
		} else {
			k.IPv6Src, k.IPv6Dst, k.CTIPv6Src, k.CTIPv6Dst = k.CTIPv6Src, k.CTIPv6Dst, k.IPv6Src, k.IPv6Dst
		}
	}
	copy(x.fixed[:], fixed.Words()[:])
}
