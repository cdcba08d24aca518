package datapath

import (
	"iter"
	"sync/atomic"
	"unsafe"
)

// FlowRecord is all that a packet needs of its megaflow, in half a cache line.
type FlowRecord struct {
	Counters
	Live    uint32 // Serial while the megaflow matches, else zero
	Program ProgramRef
	Serial  atomic.Uint32 // of the megaflow that Counters belong to
	// Installed is Program, unless a Standby of it has been chosen.
	Installed ProgramRef
}

// Slot is the index of a record among those of one worker.
type Slot uint32

// Page is the index of BlockSize records among those of one worker. Page zero holds no megaflow.
type Page uint32

// Records are one worker's records of its megaflows. It gives each block that it
// holds a page, from the front, so the memory follows what that worker holds.
type Records struct {
	Slots [MaxFlows]FlowRecord
	RecordIndex
}

// RecordIndex tells where a worker's records are, and which have counted.
type RecordIndex struct {
	Pages   Position // the highest that is in use
	pageOf  [MaxBlocks]atomic.Uint32
	blockAt [MaxBlocks]atomic.Uint32
	// The worker sets a byte for each group of records that has counted, and control takes them a word at a time.
	counted [MaxBlocks]atomic.Uint64
}

// GroupSize records share one mark of having counted.
const GroupSize = BlockSize / 8

// PageOf returns the page that a block has, or zero.
func (x *RecordIndex) PageOf(block BlockID) Page { return Page(x.pageOf[block].Load()) }

// BlockAt returns the block that has a page, or zero.
func (x *RecordIndex) BlockAt(page Page) BlockID { return BlockID(x.blockAt[page].Load()) }

// Assign gives a block a page. Only the worker may call it.
func (x *RecordIndex) Assign(block BlockID, page Page) {
	x.blockAt[page].Store(uint32(block))
	x.pageOf[block].Store(uint32(page))
	x.Pages.Store(max(x.Pages.Load(), uint64(page)))
}

// Vacate undoes Assign.
func (x *RecordIndex) Vacate(block BlockID) {
	x.blockAt[x.pageOf[block].Swap(0)].Store(0)
}

// SlotOf returns the slot of a megaflow. It lies in page zero if the worker has no record of it.
func (x *RecordIndex) SlotOf(id FlowID) Slot {
	return Slot(x.PageOf(id.Block()))*BlockSize + Slot(id%BlockSize)
}

// IDAt undoes SlotOf.
func (x *RecordIndex) IDAt(slot Slot) FlowID {
	return x.BlockAt(Page(slot/BlockSize)).First() + FlowID(slot%BlockSize)
}

// At is &Slots[slot] for a slot that the worker has handed out itself.
func (r *Records) At(slot Slot) *FlowRecord {
	return (*FlowRecord)(unsafe.Add(unsafe.Pointer(r), uintptr(slot)*unsafe.Sizeof(FlowRecord{})))
}

// Count adds to the counters of a slot. Only the worker may call it.
func (r *Records) Count(slot Slot, packets, bytes uint64) {
	record := r.At(slot)
	record.Packets += packets
	record.Bytes += bytes
	*(*uint8)(unsafe.Add(unsafe.Pointer(&r.counted), slot/GroupSize)) = 1
}

// Counted returns what the worker has counted for the megaflow with that ID and serial.
func (r *Records) Counted(id FlowID, serial uint32) Counters {
	if slot := r.SlotOf(id); slot >= BlockSize && r.Slots[slot].Serial.Load() == serial {
		return r.Slots[slot].Counters
	}
	return Counters{}
}

// Groups has a byte for each group of a block, which is not zero if the group is in the set.
type Groups uint64

// Has reports whether an ID of the block is in one of the groups.
func (g Groups) Has(id FlowID) bool { return uint8(g>>(id%BlockSize/GroupSize*8)) != 0 }

// TakeCounted yields the groups that have counted since the last call. Only control may call it.
func (x *RecordIndex) TakeCounted() iter.Seq2[BlockID, Groups] {
	return func(yield func(BlockID, Groups) bool) {
		for page := Page(x.Pages.Load()); page > 0; page-- {
			if x.counted[page].Load() != 0 && !yield(x.BlockAt(page), Groups(x.counted[page].Swap(0))) {
				return
			}
		}
	}
}
