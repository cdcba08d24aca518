package flow

import (
	"math/bits"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// Packet is a frame on its way through the forwarder, with its key. It is used
// for frame after frame, and the common ones touch only its first cache line.
type Packet struct {
	Buf *packet.Buffer
	// Residue must name each less common part of the key that may not be zero.
	Residue Residue
	// Program is where the packet's actions lie, while it runs together with packets that have others.
	Program uint32
	Key
}

// Residue is a set of the less common parts of a key.
type Residue uint8

// The less common parts of a key.
const (
	ResidueIPv6     Residue = 1 << iota // the IPv6 addresses
	ResidueVLAN                         // the outer tag's type, and the inner tag
	ResidueHeaders                      // the other less common headers
	ResidueMetadata                     // conntrack's fields, PktMark, DPHash and Priority
	ResidueTunnel
	ResidueOptions // with ResidueTunnel: TunOpts, whatever TunOptsLen says
	// The words behind TunOpts. They are never cleared, as nothing reads one that was not written.
	ResiduePipeline

	// A parse is likely to overwrite these, so they are cleared after it, if at all.
	overwritten = ResidueIPv6 | ResidueVLAN

	ResidueAll = ResidueIPv6 | ResidueVLAN | ResidueHeaders | ResidueMetadata | ResidueTunnel | ResiduePipeline
)

// Clear zeroes parts of the key.
func (p *Packet) Clear(parts Residue) {
	parts &= p.Residue
	p.Residue &^= parts
	words := p.Words()
	if parts&ResidueIPv6 != 0 {
		p.IPv6Src, p.IPv6Dst = IPv6{}, IPv6{}
	}
	if parts&ResidueVLAN != 0 {
		words[WordVLANTPID] = 0
	}
	if parts&ResidueHeaders != 0 {
		*(*[WordPriority - WordMPLS]uint64)(words[WordMPLS:]) = [WordPriority - WordMPLS]uint64{}
	}
	if parts&ResidueMetadata != 0 {
		p.clearMetadata()
	}
	if parts&ResidueTunnel != 0 {
		if p.Residue&ResidueOptions != 0 {
			p.Residue, p.TunOpts = p.Residue&^ResidueOptions, [len(p.TunOpts)]byte{}
		} else if p.TunOptsLen != 0 {
			clear(p.TunOpts[:p.TunOptsLen])
		}
		p.clearTunnel()
	}
}

// clearTunnel leaves the options.
func (p *Packet) clearTunnel() {
	*(*[WordTunOpts - WordTunID]uint64)(p.Words()[WordTunID:]) = [WordTunOpts - WordTunID]uint64{}
}

func (p *Packet) clearMetadata() {
	words := p.Words()
	words[WordCT], words[WordPktMark] = 0, 0
	*(*[WordTunID - WordPriority]uint64)(words[WordPriority:]) = [WordTunID - WordPriority]uint64{}
}

// CopyKey gives p the key of another packet.
func (p *Packet) CopyKey(from *Packet) {
	p.Clear(ResidueAll)
	p.Residue = from.Residue
	copy(p.Words()[:], from.Used())
}

// Used returns the words of the key behind which all are zero.
func (p *Packet) Used() []uint64 {
	end := int(WordIPv6Src)
	switch {
	case p.Residue >= ResidueOptions:
		end = NumWords
	case p.Residue >= ResidueTunnel:
		end = int(WordTunOpts) + (int(p.TunOptsLen)+7)/8
	case p.Residue >= ResidueMetadata:
		end = int(WordTunID)
	case p.Residue != 0:
		end = int(WordPriority)
	}
	return p.Words()[:end]
}

// Origin returns InPort and RecircID as the word that holds them both.
func Origin(inPort, recircID uint32) uint64 {
	return uint64(bits.ReverseBytes32(inPort)) | uint64(bits.ReverseBytes32(recircID))<<32
}

// InPortOf returns the InPort of an Origin.
func InPortOf(origin uint64) uint32 { return bits.ReverseBytes32(uint32(origin)) }

// Admit starts a packet for each frame, with no metadata but its origin, and parses it.
// It returns a bit for each frame that was of a less common kind, and the bytes of all.
func Admit(packets []*Packet, frames []*packet.Buffer, origin uint64, vlans int) (others, bytes uint64) {
	if frames = frames[:len(packets)]; useKernel && len(packets) > 0 {
		others, bytes = admitKernel(packets, &frames[0], origin)
	} else {
		AdmitUnparsed(packets, frames, origin)
		others, bytes = 1<<len(packets)-1, packet.SurveyOf(frames).Bytes
	}
	parseOthers(packets, others, vlans, ResidueAll)
	return others, bytes
}

// AdmitUnparsed is Admit for packets that may need no keys. The header fields are junk until Parse.
func AdmitUnparsed(packets []*Packet, frames []*packet.Buffer, origin uint64) {
	frames = frames[:len(packets)]
	for i, p := range packets {
		packet.Store(&p.Buf, frames[i])
		p.Words()[WordInPort] = origin
		if p.Residue &^= ResiduePipeline; p.Residue >= ResidueMetadata {
			p.dropMetadata()
		}
	}
}

// dropMetadata spares a call of Clear for what conntrack leaves.
func (p *Packet) dropMetadata() {
	p.Residue &^= ResidueMetadata
	if p.clearMetadata(); p.Residue&ResidueTunnel != 0 {
		p.Clear(ResidueTunnel)
	}
}

// Parse sets the header fields of each key, and the layers of each buffer, from
// the frame as it is now. Metadata stays.
func Parse(packets []*Packet, vlans int) {
	const stale = overwritten | ResidueHeaders
	others := uint64(1)<<len(packets) - 1
	if useKernel && len(packets) > 0 {
		others = parseKernel(packets, stale)
	}
	parseOthers(packets, others, vlans, stale)
}

// parseOthers parses a set of packets of any kind.
func parseOthers(packets []*Packet, set uint64, vlans int, stale Residue) {
	for ; set != 0; set &= set - 1 {
		p := packets[bits.TrailingZeros64(set)]
		if p.Residue&stale&^overwritten != 0 {
			p.Clear(stale &^ overwritten)
		}
		var left Residue
		if useKernel || !parsePlain(p) {
			p.Buf.Layers, left = p.extract(p.Buf.Bytes(), vlans)
		}
		if p.Residue&^left&overwritten != 0 {
			p.Clear(overwritten &^ left)
		}
		p.Residue |= left
	}
}
