package pmd

import (
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// Megaflows lists the megaflows for a control process that takes over. Each is a
// datapath.InstallMessage with its terms.
func (s *Service) Megaflows(_ datapath.None, list *[]byte) error {
	defer s.m.lock()()
	const slice = 1024 // so that the worker's packets never wait long
	w, more := s.m.kernel, true
	for begin := datapath.FlowID(0); more; begin += slice {
		w.do(func() {
			more = w.pipeline.Megaflows(begin, begin+slice, func(message *datapath.InstallMessage, terms []flow.Term) {
				*list = appendRaw(appendRaw(*list, unsafe.Slice(message, 1)), terms)
			})
		})
	}
	return nil
}

func appendRaw[T any](b []byte, values []T) []byte {
	return append(b, unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), 8*datapath.WordsOf[T](len(values)))...)
}
