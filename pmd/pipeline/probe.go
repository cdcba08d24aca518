package pipeline

import (
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/conntrack"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// maxStages is enough for a zone on each side of two routers.
const maxStages = 6

// Course is the megaflows and connections by which a frame goes to one port. Others may take it without the pipeline.
type Course struct {
	Port datapath.PortID

	hits           [maxStages]uint64
	bypasses       [maxStages]conntrack.Bypass
	stages, tracks int
}

// Tracked reports whether the course leads through the connection tracker.
func (c *Course) Tracked() bool { return c.tracks > 0 }

// Probed is what a course reads and writes.
type Probed struct {
	Mask     flow.Key
	Rewrites bool
	// Start is that of the frame as it leaves, up to the end of an IPv6 header.
	Start [packet.EthernetLen + packet.IPv6Len]byte
}

// Probe finds the course of an untagged TCP frame that comes in on a port. It reports false if anything is done to
// the frame but to track it and to rewrite its Ethernet addresses and TTL. The frame is neither counted, changed nor taken.
func (p *Pipeline) Probe(port datapath.PortID, b *packet.Buffer, c *Course, found *Probed) (simple bool) {
	*c, *found = Course{}, Probed{}
	start, original := b.Bytes()[:len(found.Start)], found.Start
	copy(original[:], start)
	for group, again := p.admit(port, []*packet.Buffer{b}), true; again; {
		program := p.probeStage(group, c, found)
		if program == nil {
			simple = false
			break
		}
		simple, again = p.probeOps(program, group, c, found)
	}
	copy(found.Start[:], start)
	copy(start, original[:])
	return simple
}

func (p *Pipeline) probeStage(group []*flow.Packet, c *Course, found *Probed) *datapath.Program {
	classifier := p.table.Classifier(group[0].Words()[flow.WordInPort])
	if classifier == nil || c.stages == maxStages {
		return nil
	}
	value := c.hits[c.stages:][:1]
	if classifier.Lookup(group, value); value[0] == 0 || !p.doesAsInstalled(value[0]) {
		return nil
	}
	c.stages++
	for term := range p.holdings.megaflow(p.shared.Records.IDAt(slotOf(value[0]))).Terms() {
		found.Mask.Words()[term.Word] |= term.Mask
	}
	if program := p.memory.Program(p.record(value[0]).Program); program.Variant() == 0 {
		return program
	}
	return nil
}

// probeOps reports whether a program sends the packet to a port, or has it looked up again. It knows only ops that do the same to each frame of a course.
func (p *Pipeline) probeOps(program *datapath.Program, group []*flow.Packet, c *Course, found *Probed) (sends, again bool) {
	pkt := group[0]
	rewrite := func(r *datapath.Rewrite) {
		datapath.RewriteFrames([]*packet.Buffer{pkt.Buf}, r, []datapath.ProgramRef{0})
		noteRewrites(group)
		found.Rewrites = true
	}
	if program.Edits&datapath.EditHeaders != 0 {
		rewrite(&program.Rewrite)
	}
	for op := program.Ops(); ; op = op.Next() {
		switch {
		case op.Code == datapath.OpRewrite:
			rewrite(datapath.Operand[datapath.Rewrite](op))
		case op.Code == datapath.OpConntrackClear:
			pkt.ClearConntrack()
		case op.Code == datapath.OpConntrack && c.tracks < maxStages:
			bypass, ok := p.tracking.worker.Peek(datapath.Operand[conntrack.Request](op), pkt)
			if c.bypasses[c.tracks], c.tracks = bypass, c.tracks+1; !ok {
				return false, false
			}
		case op.Code == datapath.OpRecirculate && op.Next().Code == datapath.OpEnd:
			pkt.Words()[flow.WordInPort] = flow.Origin(pkt.InPort.Get(), datapath.Operand[datapath.Recirculate](op).ID)
			return false, true
		case op.Code == datapath.OpOutput && op.Next().Code == datapath.OpEnd:
			c.Port = datapath.Operand[datapath.Output](op).Port
			return true, false
		default:
			return false, false
		}
	}
}

func (p *Pipeline) doesAsInstalled(value uint64) bool {
	record := p.record(value)
	return p.isLive(value) && record.Program == record.Installed
}

// Live reports whether a course's megaflows still match, and do what they were installed to do.
func (p *Pipeline) Live(c *Course) bool {
	for _, value := range c.hits[:c.stages] {
		if !p.doesAsInstalled(value) {
			return false
		}
	}
	return true
}

// Follow tells a tracked course's connections of its progress, unless that is nil. It reports false if any has ended or changed.
func (p *Pipeline) Follow(c *Course, progress *conntrack.Progress) (bounds conntrack.Bounds, holds bool) {
	holds = true
	for i := range c.bypasses[:c.tracks] {
		own, same := p.tracking.worker.Follow(&c.bypasses[i], progress)
		bounds, holds = own, holds && same
	}
	return bounds, holds
}

// CountHits counts packets that took a course without passing through the pipeline.
func (p *Pipeline) CountHits(c *Course, hits datapath.Counters) {
	p.shared.Counters.Recirculations += hits.Packets * uint64(c.stages-1)
	for _, value := range c.hits[:c.stages] {
		if p.record(value).Serial.Load() == serialOf(value) {
			p.countHits(value, hits)
		}
	}
}
