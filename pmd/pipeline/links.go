package pipeline

import (
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// reviewSlice bounds the records that are looked at between two bursts.
const reviewSlice = 1024

// linking is a worker's side of the link part.
type linking struct {
	frames *datapath.FairWriter
	sent   bool // since the last flush
	news   *datapath.LinkNews
	// The records below unreviewed may have chosen their programs by other news.
	unreviewed datapath.Slot
}

// NewsWaits reports whether some megaflows have yet to follow the latest LinkNews.
func (p *Pipeline) NewsWaits() bool {
	return p.links.unreviewed > 0 || p.links.news != p.memory.LinkNews.Load()
}

// followNews has some megaflows choose their programs anew.
func (p *Pipeline) followNews() {
	l, records := &p.links, &p.shared.Records
	if news := p.memory.LinkNews.Load(); news != l.news {
		l.news, l.unreviewed = news, datapath.Slot(records.Pages.Load()+1)*datapath.BlockSize
		p.serveStandIns()
	}
	for end := l.unreviewed - min(l.unreviewed, reviewSlice); l.unreviewed > end; {
		l.unreviewed--
		if record := records.At(l.unreviewed); record.Live != 0 && record.Installed != noProgram {
			record.Program = p.memory.Choose(record.Installed, l.news)
		}
	}
}

func (p *Pipeline) serveStandIns() {
	if p.links.news == nil {
		return
	}
	for port, dead := range p.links.news.StandIns {
		if p.holdings.ports.Has(port) {
			p.Serve(dead)
		}
	}
}

// standIn takes a packet that has missed, if the port that it came in for has a megaflow to share.
func (p *Pipeline) standIn(pkt *flow.Packet) (taken bool) {
	dead, found := p.links.news.StandIns[portOf(pkt)]
	if !found || pkt.RecircID != (flow.U32{}) {
		return false
	}
	p.Serve(dead)
	group, values := [1]*flow.Packet{pkt}, [1]uint64{}
	if classifier := p.table.Classifier(originOf(dead)); classifier != nil {
		classifier.Lookup(group[:], values[:])
	}
	if values[0] == 0 || !p.memory.Program(p.record(values[0]).Installed).Shared() {
		return false
	}
	pkt.Words()[flow.WordInPort] = originOf(dead)
	p.executeAll(values[0], group[:], progress{parsed: true})
	return true
}

// toLink gives the link part a copy of each packet. Links share its ring fairly.
func (p *Pipeline) toLink(id datapath.LinkID, group []*flow.Packet) {
	const longest = 1536 // no protocol of a link has longer frames
	for _, pkt := range group {
		if !p.finish(pkt) {
			continue
		}
		frame := pkt.Buf.Bytes()[:min(pkt.Buf.Len(), longest)]
		message := p.links.frames.Reserve(datapath.KindUpcall, datapath.PortID(id), datapath.PacketWords(nil, frame))
		if message == nil {
			p.count(pkt, datapath.DropUpcallQueueFull)
			continue
		}
		datapath.PutPacket(message, uint64(id), nil, frame)
		p.shared.Counters.Upcalls++
		p.links.sent = true
	}
}

func (p *Pipeline) flushLinks() {
	p.links.sent = false
	p.links.frames.Publish()
	p.memory.LinkBell.Ring()
}

// FromLink forwards a frame of the link part.
func (p *Pipeline) FromLink(id datapath.LinkID, frame []byte) {
	pkt := p.burst[0]
	p.shared.Counters.Injected++
	if pkt.Buf = p.io.Alloc(len(frame)); pkt.Buf == nil {
		p.shared.Ports[datapath.NoPort].Drops[datapath.DropNoBuffer]++
		return
	}
	copy(pkt.Buf.Bytes(), frame)
	pkt.Key, pkt.Residue = flow.Key{}, flow.ResidueMetadata
	pkt.DPHash.Set(uint32(id))
	group := [1]*flow.Packet{pkt}
	flow.Parse(group[:], p.VLANs)
	p.forward(p.table.Classifier(originOf(datapath.NoPort)), group[:], progress{parsed: true})
	p.flush()
}

// Lapse stops megaflows from matching, until control answers a miss with one of them.
func (p *Pipeline) Lapse(ids []datapath.FlowID) {
	for _, id := range ids {
		p.remove(id)
	}
	if p.Applied != nil {
		p.Applied()
	}
}
