package pipeline

import (
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/dpcls"
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/offheap"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// holdings are the megaflows that a worker has indexed: those of the ports that
// it serves. Holding any part of the installed ones is right, as a packet whose
// megaflow is not held only misses. It lies off the Go heap.
type holdings struct {
	blocks    [datapath.MaxBlocks]*heldBlock // nil if none of the block is held
	freePages [datapath.MaxBlocks]datapath.Page
	numFree   int
	warming
}

type heldBlock [datapath.BlockSize]*dpcls.Megaflow

// newHoldings goes on with the pages of the last worker that had these records.
func newHoldings(records *datapath.Records) *holdings {
	h := &offheap.Make[holdings](1)[0]
	for page := datapath.Page(records.Pages.Load()); page > 0; page-- {
		if records.BlockAt(page) == 0 {
			h.freePage(page)
		}
	}
	return h
}

func (h *holdings) close() { offheap.Free(unsafe.Slice(h, 1)) }

func (h *holdings) freePage(page datapath.Page) {
	h.freePages[h.numFree] = page
	h.numFree++
}

// megaflow returns nil for one that is not held.
func (h *holdings) megaflow(id datapath.FlowID) *dpcls.Megaflow {
	if block := h.blocks[id.Block()]; block != nil {
		return block[id%datapath.BlockSize]
	}
	return nil
}

// hasRoom reports whether a megaflow can be indexed without waiting for memory.
func (p *Pipeline) hasRoom() bool {
	const pageSize = datapath.BlockSize * int(unsafe.Sizeof(datapath.FlowRecord{}))
	return p.arena.Ready() && p.arena.Stock.Reach(int(p.shared.Records.Pages.Load()+2)*pageSize)
}

func (p *Pipeline) install(message *datapath.InstallMessage) {
	if p.serial = message.Serial; p.holdings.ports.Has(datapath.PortID(flow.InPortOf(message.Origin))) {
		p.index(message, message.Match())
	} else {
		p.remove(message.Replaced)
		p.holdings.whole[message.ID.Block()] = false
	}
}

func (p *Pipeline) index(message *datapath.InstallMessage, terms []flow.Term) {
	records := &p.shared.Records
	held, slot := p.hold(message.ID.Block()), records.SlotOf(message.ID)
	megaflow, replaced := p.table.Insert(message.Origin, terms, valueOf(slot, message.Serial))
	if replaced != 0 {
		p.forget(records.IDAt(slotOf(replaced)))
	}
	held[message.ID%datapath.BlockSize] = megaflow
	record := records.At(slot)
	if record.Serial.Load() != message.Serial {
		record.Counters = datapath.Counters{}
		record.Serial.Store(message.Serial)
	}
	record.Live, record.Installed, record.Program = message.Serial, message.Program, p.memory.Choose(message.Program, p.links.news)
}

// hold makes sure that a block has its records, and its room among the holdings.
func (p *Pipeline) hold(block datapath.BlockID) *heldBlock {
	h, records := p.holdings, &p.shared.Records
	if h.blocks[block] != nil {
		return h.blocks[block]
	}
	h.blocks[block] = offheap.New[heldBlock](&p.arena)
	switch {
	case records.PageOf(block) != 0:
	case h.numFree > 0:
		h.numFree--
		records.Assign(block, h.freePages[h.numFree])
	default:
		records.Assign(block, datapath.Page(records.Pages.Load()+1))
	}
	return h.blocks[block]
}

func (p *Pipeline) remove(id datapath.FlowID) {
	if megaflow := p.holdings.megaflow(id); megaflow != nil {
		p.forget(id)
		p.table.Remove(megaflow, func(c *cache) { c.Close(&p.caches) })
	}
}

// forget notes that dpcls no longer leads to a held megaflow. Its counters stay.
func (p *Pipeline) forget(id datapath.FlowID) {
	p.shared.Records.At(p.shared.Records.SlotOf(id)).Live = 0
	p.holdings.blocks[id.Block()][id%datapath.BlockSize] = nil
}

// giveUp removes the megaflows of a block. Their counters stay.
func (p *Pipeline) giveUp(block datapath.BlockID) {
	h := p.holdings
	if h.whole[block] = false; h.blocks[block] == nil {
		return
	}
	for id := block.First(); id < (block + 1).First(); id++ {
		p.remove(id)
	}
	offheap.Delete(&p.arena, h.blocks[block])
	h.blocks[block] = nil
}

func (p *Pipeline) recycle(block datapath.BlockID) {
	p.giveUp(block)
	if page := p.shared.Records.PageOf(block); page != 0 {
		p.shared.Records.Vacate(block)
		p.holdings.freePage(page)
	}
}

func (p *Pipeline) clear() {
	for page := datapath.Page(p.shared.Records.Pages.Load()); page > 0; page-- {
		p.giveUp(p.shared.Records.BlockAt(page))
	}
}
