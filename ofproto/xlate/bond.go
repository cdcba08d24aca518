package xlate

import (
	"slices"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/bond"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/normal"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

// bondAdmits reports whether a frame that arrived on a bond is neither a duplicate
// nor one of the bridge's own, sent back by the switch upstream.
func (x *translation) bondAdmits(f switched, dst flow.MAC) bool {
	b, macs := f.in.Bond, x.bridge.Normal.MACs
	x.depend(b.Tag())
	multicast := normal.IsMulticast(dst)
	if admitted := b.Admits(uint16(x.inPort()), multicast) || x.comesToAdmit(b, multicast); !admitted || !b.Reflects() {
		return admitted
	}
	station := x.source(f)
	x.depend(macs.DestinationTag(station))
	if at := macs.Lookup(station); at == nil || at == f.in {
		return true
	}
	// The station has really moved away only if it says so, and has not just said so here.
	return x.isGratuitousARP() && !macs.Locked(station, x.now)
}

// comesToAdmit reports whether a standby is for links on which the input port takes what it does not now.
func (x *translation) comesToAdmit(b *bond.Bond, multicast bool) bool {
	switch port := x.port(x.inPort()); {
	case port == nil || !b.CanWork():
		return false
	case b.AdmitsOnAll(multicast):
		return x.works(port, false)
	}
	m := x.orSuccessor(b, b.Active())
	return m != nil && m != b.Active() && m.Number == uint16(x.inPort())
}

// orSuccessor returns the chosen member, which may be nil, or for a standby in which that has died the first that lives.
func (x *translation) orSuccessor(b *bond.Bond, chosen *bond.Member) *bond.Member {
	works := func(m *bond.Member) bool {
		port := x.port(openflow.Port16(m.Number))
		return port != nil && x.works(port, m.Enabled && b.Working())
	}
	if chosen != nil && (len(b.Members()) == 1 || works(chosen)) {
		return chosen
	}
	unasked := len(b.Members()) - 1
	for _, m := range b.Members() {
		if m == chosen {
			continue
		}
		// The last need not be asked: if it has died too, nothing is better.
		if unasked--; unasked == 0 && chosen != nil && m.Enabled || works(m) {
			return m
		}
	}
	return chosen
}

// isGratuitousARP reports whether a station announces itself to a bridge that has
// a reflecting bond. Such a frame is never cached, because the time of each counts.
func (x *translation) isGratuitousARP() bool {
	k := &x.key
	reflects := func(p *normal.Port) bool {
		x.depend(p.Bond.Tag())
		return p.Bond.Reflects()
	}
	if read(x, &k.EthDst) != packet.Broadcast || !slices.ContainsFunc(x.bridge.Normal.Bonds(), reflects) || !x.has(flow.NeedsARP) {
		return false
	}
	op := read(x, &k.IPProto)
	gratuitous := op == packet.ARPReply || op == packet.ARPRequest && read(x, &k.IPv4Src) == read(x, &k.IPv4Dst)
	x.result.Uncacheable = x.result.Uncacheable || gratuitous
	return gratuitous
}

func (x *translation) outputToBond(out *normal.Port, f switched) {
	b := out.Bond
	x.depend(b.Tag())
	switch {
	case !b.Working():
		x.note("bond %s has no usable member", out.Name)
		if b.CanWork() {
			x.outputToMember(x.orSuccessor(b, nil), f.maxLen)
		}
	case b.Mode() == bond.ActiveBackup || b.EnabledMembers() == 1:
		x.outputToMember(x.orSuccessor(b, b.Active()), f.maxLen)
	case b.Mode() == bond.BalanceSLB:
		x.outputToBucket(b, bond.SourceHash(read(x, &x.key.EthSrc), f.VLAN, b.Config().Basis), f.maxLen)
	default:
		x.mirror(out, false) // here, so that the rest of the pipeline knows of the copy
		// One megaflow for each bucket serves every connection.
		name := uint64(StableID(out.Name))<<32 | uint64(f.maxLen)
		x.forkAfterHash(datapath.Hash{Basis: b.Config().Basis}, step{id: b.Tag() + Tag(f.maxLen), name: name, onlyChooses: true, run: func(x *translation) {
			if x.depend(b.Tag()); b.Working() {
				x.outputToBucket(b, uint8(x.hashBits(bond.Buckets-1)), f.maxLen)
			}
		}})
	}
}

func (x *translation) outputToBucket(b *bond.Bond, hash uint8, maxLen uint32) {
	bucket, tag := b.Bucket(hash)
	x.depend(tag)
	x.effect(bucket)
	x.outputToMember(x.orSuccessor(b, bucket.Member), maxLen)
}

func (x *translation) outputToMember(m *bond.Member, maxLen uint32) {
	if m == nil {
		return
	}
	if port := x.port(openflow.Port16(m.Number)); port != nil {
		x.outputAtMost(port, maxLen)
	}
}

// Announce translates the sending of an untagged frame of a VLAN through a bond.
func (b *Bridge) Announce(out *normal.Port, vlan uint16, key *flow.Key, now time.Time) *Result {
	x := b.beginSending(key, now)
	x.switchOut(out, switched{Membership: normal.Membership{VLAN: vlan, TPID: packet.EthVLAN}})
	return x.end()
}
