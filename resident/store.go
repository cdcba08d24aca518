package resident

import (
	"errors"
	"math/bits"
	"sync"

	"golang.org/x/sys/unix"
)

// ErrFull says that the memory for resident tables is spent.
var ErrFull = errors.New("resident tables have used all of their 4 GiB")

// Store hands out the chunks of Shared to the tables of one control process.
type Store struct {
	shared    *Shared
	mu        sync.Mutex // guards shared.taken
	inherited []int
}

// NewStore leaves alone the tables that an earlier process made, until FreeInherited.
func NewStore(shared *Shared) *Store {
	s := &Store{shared: shared}
	for chunk := range shared.taken {
		if shared.taken[chunk].Load() {
			s.inherited = append(s.inherited, chunk)
		}
	}
	return s
}

// FreeInherited frees the tables of earlier processes. No worker may search them any more.
func (s *Store) FreeInherited() {
	s.free(s.inherited)
	s.inherited = nil
}

func (s *Store) take() (chunk int, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for chunk := 1; chunk < maxChunks; chunk++ { // the first would hold the ref zero
		if !s.shared.taken[chunk].Swap(true) {
			return chunk, true
		}
	}
	return 0, false
}

func (s *Store) free(chunks []int) {
	for _, chunk := range chunks {
		advise(s.linesOf(chunk), unix.MADV_REMOVE)
		s.shared.taken[chunk].Store(false)
	}
}

func (s *Store) linesOf(chunk int) [][lineWords]uint64 {
	return s.shared.lines[chunk*chunkLines:][:chunkLines]
}

// heap allocates the blocks of one table. They are not zeroed.
type heap struct {
	*Shared
	store       *Store
	chunks      []int
	top, end    ref              // what is left of the newest chunk
	free        map[uint32][]ref // by size
	live, spare int              // lines in use, and in free
	published   bool
	retired     Garbage
	ownPrefixes map[ref][]ownPrefix           // of each node. Only edits need them
	levels      [len(address{}) * 8]*contents // scratch of editNode
	denseLevels int                           // of the trie that is being edited
}

type block struct {
	at    ref
	lines uint32
}

// Garbage is blocks that only the versions before some commit use.
type Garbage []block

// linesFor rounds large sizes up, so that there are few.
func linesFor(bytes uintptr) uint32 {
	const finest = 4 // bits
	lines := uint32((bytes + lineBytes - 1) / lineBytes)
	step := uint32(1) << max(0, bits.Len32(lines)-finest)
	return (lines + step - 1) &^ (step - 1)
}

func (h *heap) alloc(bytes uintptr) ref {
	lines := linesFor(bytes)
	h.live += int(lines)
	if free := h.free[lines]; len(free) > 0 {
		h.free[lines], h.spare = free[:len(free)-1], h.spare-int(lines)
		return free[len(free)-1]
	}
	if h.top+ref(lines) > h.end {
		h.grow()
	}
	h.top += ref(lines)
	return h.top - ref(lines)
}

func (h *heap) grow() {
	chunk, ok := h.store.take()
	if !ok {
		panic(failure{ErrFull})
	}
	// A small table stays within its first chunk, and should not pay for all of it.
	if h.chunks = append(h.chunks, chunk); len(h.chunks) > 1 {
		makeHuge(h.store.linesOf(chunk))
	}
	if len(h.chunks) == 2 && !h.published {
		makeHuge(h.store.linesOf(h.chunks[0]))
	}
	h.top, h.end = ref(chunk*chunkLines), ref((chunk+1)*chunkLines)
}

// retire gives up a block that workers may still read.
func (h *heap) retire(r ref, bytes uintptr) {
	b := block{r, linesFor(bytes)}
	if h.live -= int(b.lines); h.published {
		h.retired = append(h.retired, b)
	} else {
		h.release(b)
	}
}

func (h *heap) release(b block) {
	h.free[b.lines] = append(h.free[b.lines], b.at)
	h.spare += int(b.lines)
}

// failure is a panic that leaves an edit from any depth.
type failure struct{ error }

func catch(err *error) {
	switch caught := recover().(type) {
	case nil:
	case failure:
		*err = caught.error
	default:
		panic(caught)
	}
}
