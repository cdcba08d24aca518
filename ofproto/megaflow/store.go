package megaflow

import (
	"iter"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/offheap"
)

// store holds the entries by their IDs, in pages that exist while they have any.
// They lie off the Go heap, so that a flood of new flows starts no collection.
type store struct{ pages []page }

type page struct {
	entries []entry // up to the highest that was taken
	used    int
}

const pageSize = 1 << 15

// at returns the entry of an ID that is in use. It is valid until that is freed.
func (s *store) at(id datapath.FlowID) *entry { return &s.pages[id/pageSize].entries[id%pageSize] }

// find is at for any ID, and returns nil if it is not in use.
func (s *store) find(id datapath.FlowID) *entry {
	if page := int(id / pageSize); page < len(s.pages) && int(id%pageSize) < len(s.pages[page].entries) && s.at(id).id != 0 {
		return s.at(id)
	}
	return nil
}

// take returns the empty entry of an ID that is not in use.
func (s *store) take(id datapath.FlowID) *entry {
	for len(s.pages) <= int(id/pageSize) {
		s.pages = append(s.pages, page{})
	}
	p := &s.pages[id/pageSize]
	if p.used++; p.entries == nil {
		p.entries = offheap.Make[entry](pageSize)[:0]
	}
	// One call for many pages costs less than their faults. A huge page costs more than either in a virtual machine.
	const ahead = 1024
	if at := int(id % pageSize); at == len(p.entries) && at%ahead == 0 {
		offheap.FaultIn(p.entries[at : at+ahead])
	}
	p.entries = p.entries[:max(len(p.entries), int(id%pageSize)+1)]
	return s.at(id)
}

func (s *store) free(e *entry) {
	p := &s.pages[e.id/pageSize]
	if *e, p.used = (entry{}), p.used-1; p.used == 0 {
		offheap.Free(p.entries)
		p.entries = nil
	}
}

// end returns an ID above all that are in use.
func (s *store) end() datapath.FlowID {
	for i := len(s.pages) - 1; i >= 0; i-- {
		if n := len(s.pages[i].entries); n > 0 {
			return datapath.FlowID(i*pageSize + n)
		}
	}
	return 0
}

// between yields the entries of a range of IDs, the retired ones too. They may be freed meanwhile.
func (s *store) between(begin, end datapath.FlowID) iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		for id := begin; id < end; id++ {
			if entries := s.pages[id/pageSize].entries; int(id%pageSize) >= len(entries) {
				id |= pageSize - 1
			} else if e := &entries[id%pageSize]; e.id != 0 && !yield(e) {
				return
			}
		}
	}
}

func (s *store) all() iter.Seq[*entry] { return s.between(0, s.end()) }

// installed yields the entries that are not retired.
func (s *store) installed() iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		for e := range s.all() {
			if !e.retired && !yield(e) {
				return
			}
		}
	}
}
