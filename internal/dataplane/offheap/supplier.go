package offheap

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"
)

// The thread that owns a Stock cannot wake anyone without a system call, so the supplier polls.
const (
	shortestRest = 250 * time.Microsecond
	longestRest  = 8 * time.Millisecond
	// A block that was ordered and is not fetched for this long is freed.
	keepUnfetched = 10 * time.Second
)

// Supplier maps, faults in and unmaps memory on behalf of threads that must not
// stop for that. It has a goroutine while it has stocks. Its zero value is ready for use.
type Supplier struct {
	mu      sync.Mutex
	stocks  []*Stock
	running bool
}

// Stock is what passes between a Supplier and one thread. That thread never waits:
// it asks for memory, goes on without it, and asks again.
type Stock struct {
	supplier *Supplier
	orders   [8]order
	returned atomic.Uintptr // the first of a list of returnedBlocks

	// Memory that is used from the front, and is faulted in ahead of that use.
	array             []byte
	wanted, faultedIn atomic.Int64
}

// order is a request for one large block.
type order struct {
	state  atomic.Uint32
	size   atomic.Uintptr
	block  []byte
	filled time.Time
}

// The states of an order, in their sequence.
const (
	orderFree   = iota // the thread's to place
	orderPlaced        // the supplier's to fill
	orderFilled        // either's to take
	orderTaken
)

type returnedBlock struct{ next, size uintptr }

// NewStock returns a stock, which also faults in an array as Reach asks.
func (s *Supplier) NewStock(array []byte) *Stock {
	s.mu.Lock()
	defer s.mu.Unlock()
	stock := &Stock{supplier: s, array: array}
	stock.Reach(0)
	stock.serve()
	if s.stocks = append(s.stocks, stock); !s.running {
		s.running = true
		go s.run()
	}
	return stock
}

func (s *Supplier) run() {
	for rest, going := longestRest, true; going; {
		time.Sleep(rest)
		rest = min(2*rest, longestRest)
		s.mu.Lock()
		for _, stock := range s.stocks {
			if stock.serve() {
				rest = shortestRest
			}
		}
		s.running = len(s.stocks) > 0
		going = s.running
		s.mu.Unlock()
	}
}

// Close frees what the stock still has. It ignores nil.
func (k *Stock) Close() {
	if k == nil {
		return
	}
	s := k.supplier
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stocks = slices.DeleteFunc(s.stocks, func(other *Stock) bool { return other == k })
	k.freeReturned()
	for i := range k.orders {
		Free(k.orders[i].take())
	}
}

// Reach reports whether the first n bytes of the array are faulted in. Without a stock, they count as such.
func (k *Stock) Reach(n int) bool {
	if k == nil {
		return true
	}
	const ahead = 512 << 10
	if wanted := int64(min(n+ahead, len(k.array))); wanted > k.wanted.Load() {
		k.wanted.Store(wanted)
	}
	return int64(n) <= k.faultedIn.Load()
}

// fetch returns a block of that size if one is ready, and else orders it.
func (k *Stock) fetch(size uintptr) []byte {
	var free *order
	for i := range k.orders {
		if o := &k.orders[i]; o.state.Load() == orderFree {
			free = o
		} else if o.size.Load() == size {
			return o.take()
		}
	}
	if free != nil {
		free.size.Store(size)
		free.state.Store(orderPlaced)
	}
	return nil
}

// take ends an order that has been filled, and returns its block; or nil.
func (o *order) take() []byte {
	if !o.state.CompareAndSwap(orderFilled, orderTaken) {
		return nil
	}
	defer o.state.Store(orderFree)
	return o.block
}

func (k *Stock) giveBack(block []byte) {
	header := (*returnedBlock)(unsafe.Pointer(&block[0]))
	for header.size = uintptr(len(block)); ; {
		if header.next = k.returned.Load(); k.returned.CompareAndSwap(header.next, uintptr(unsafe.Pointer(header))) {
			return
		}
	}
}

// serve reports whether the stock had asked for anything.
func (k *Stock) serve() (busy bool) {
	if done, wanted := k.faultedIn.Load(), k.wanted.Load(); done < wanted {
		FaultIn(k.array[done:wanted])
		k.faultedIn.Store(wanted)
		busy = true
	}
	for i := range k.orders {
		if o := &k.orders[i]; o.state.Load() == orderPlaced {
			o.block = MakeDense[byte](int(o.size.Load()))
			FaultIn(o.block)
			o.filled, busy = time.Now(), true
			o.state.Store(orderFilled)
		} else if o.state.Load() == orderFilled && time.Since(o.filled) > keepUnfetched {
			Free(o.take())
		}
	}
	k.freeReturned()
	return busy
}

func (k *Stock) freeReturned() {
	for next := k.returned.Swap(0); next != 0; {
		header := *(*returnedBlock)(unsafe.Pointer(&bytesAt(next, 1)[0]))
		Free(bytesAt(next, header.size))
		next = header.next
	}
}
