package megaflow

import (
	"iter"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
)

// store holds the entries by their IDs, in pages that exist while they have any.
// Walking it reads the forwarder's counters in the order in which they lie.
type store struct{ pages []page }

type page struct {
	entries *[pageSize]entry
	used    int
}

const pageSize = 256

// at returns the entry of an ID that is in use.
func (s *store) at(id datapath.FlowID) *entry { return &s.pages[id/pageSize].entries[id%pageSize] }

// take returns the empty entry of an ID that is not in use.
func (s *store) take(id datapath.FlowID) *entry {
	for len(s.pages) <= int(id/pageSize) {
		s.pages = append(s.pages, page{})
	}
	p := &s.pages[id/pageSize]
	if p.used++; p.entries == nil {
		p.entries = new([pageSize]entry)
	}
	return s.at(id)
}

func (s *store) free(e *entry) {
	p := &s.pages[e.id/pageSize]
	if *e, p.used = (entry{}), p.used-1; p.used == 0 {
		p.entries = nil
	}
}

// all yields the entries, the retired ones too. They may be retired and freed meanwhile.
func (s *store) all() iter.Seq[*entry] { return entriesOf(s.pages) }

func entriesOf(pages []page) iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		for _, p := range pages {
			for i := 0; p.entries != nil && i < pageSize; i++ {
				if e := &p.entries[i]; e.id != 0 && !yield(e) {
					return
				}
			}
		}
	}
}

// installed yields the entries that are not retired.
func (s *store) installed() iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		for e := range s.all() {
			if !e.retired() && !yield(e) {
				return
			}
		}
	}
}
