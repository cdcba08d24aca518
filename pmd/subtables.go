package pmd

import (
	"github.com/dpdkswitchd/dpdkswitchd/dpcls"
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/offheap"
)

// Subtables lists those of each worker's classifiers, a few between any two bursts.
func (s *Service) Subtables(_ datapath.None, all *[]datapath.Subtable) error {
	defer s.m.lock()()
	room := offheap.Make[dpcls.Subtable](1024)
	defer offheap.Free(room)
	offheap.FaultIn(room)
	list := func(w *worker, core int) {
		for count, next := 0, 0; len(*all) < datapath.MaxListedSubtables; {
			w.do(func() { count, next = w.pipeline.Subtables(next, room) })
			for _, sub := range room[:count] {
				*all = append(*all, datapath.NewSubtable(core, &sub))
			}
			if next == 0 {
				return
			}
		}
	}
	for _, w := range s.m.pmds {
		list(&w.worker, w.core)
	}
	for _, w := range s.m.kernelWorkers() {
		list(&w.worker, anywhere)
	}
	return nil
}
