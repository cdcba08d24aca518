package datapath

import (
	"sync/atomic"
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/prefetch"
)

// Position counts the words that have passed through a ring. It has a cache
// line to itself.
type Position struct {
	atomic.Uint64
	_ [56]byte
}

// Kind tells the messages of a ring apart.
type Kind uint16

// kindPadding fills the end of a ring where the next message would not fit.
const kindPadding Kind = 0

// header is the first word of a message: its size in words, the port that caused it, and its kind.
type header uint64

func newHeader(kind Kind, port PortID, size uint64) uint64 {
	return size<<32 | uint64(port)<<16 | uint64(kind)
}

func (h header) size() uint64 { return uint64(h >> 32) }
func (h header) port() PortID { return PortID(uint16(h >> 16)) }
func (h header) kind() Kind   { return Kind(h) }

// Writer is the one producer of a ring of messages, each of which is contiguous.
type Writer struct {
	words []uint64 // a power of two
	head  *Position
	next  uint64
}

// NewWriter continues a ring where its last writer stopped.
func NewWriter(words []uint64, head *Position) Writer { return Writer{words, head, head.Load()} }

// Reserve appends a message of n words and returns them, or nil if that would
// overtake a reader at tail. Readers see the message after Publish.
func (w *Writer) Reserve(kind Kind, n int, tail uint64) []uint64 {
	return w.reserve(kind, NoPort, n, tail)
}

func (w *Writer) reserve(kind Kind, port PortID, n int, tail uint64) []uint64 {
	size, need := uint64(len(w.words)), uint64(n+1)
	at, padding := w.next&(size-1), uint64(0)
	if at+need > size {
		padding = size - at
	}
	if w.next+padding+need-tail > size {
		return nil
	}
	if padding != 0 {
		w.words[at], at = newHeader(kindPadding, NoPort, padding), 0
	}
	w.words[at] = newHeader(kind, port, need)
	w.next += padding + need
	return w.words[at+1 : at+need]
}

// Prefetch takes from the readers' cores some lines that will soon be written.
func (w *Writer) Prefetch() {
	const ahead = 64 // words
	prefetch.ToWrite(unsafe.Pointer(&w.words[(w.next+ahead)&uint64(len(w.words)-1)]), twoLines)
}

var twoLines = []uintptr{0, cacheLine}

// Position returns the place behind the last reserved message.
func (w *Writer) Position() uint64 { return w.next }

// Publish shows readers what was reserved, and reports whether there was anything.
func (w *Writer) Publish() bool {
	if w.head.Load() == w.next {
		return false
	}
	w.head.Store(w.next)
	return true
}

// Reader is one consumer of a ring.
type Reader struct {
	words      []uint64
	head, tail *Position
	next       uint64
	seen       uint64 // the head, when it was last read
}

// NewReader reads a ring from tail on.
func NewReader(words []uint64, head, tail *Position) Reader {
	next := tail.Load()
	return Reader{words, head, tail, next, next}
}

// Ready reports whether a message waits.
// It leaves the head's cache line to the writer while it knows of one.
func (r *Reader) Ready() bool {
	if r.next >= r.seen {
		r.seen = r.head.Load()
	}
	return r.next != r.seen
}

// Next returns the next message, which stays valid until Done. A message must be Ready.
func (r *Reader) Next() (Kind, []uint64) {
	for {
		at := r.next & uint64(len(r.words)-1)
		h := header(r.words[at])
		if r.next += h.size(); h.kind() != kindPadding {
			return h.kind(), r.words[at+1 : at+h.size()]
		}
	}
}

// Position returns the place behind the last message that was read.
func (r *Reader) Position() uint64 { return r.next }

// Done gives the writer the room of the messages that were read.
func (r *Reader) Done() { r.tail.Store(r.next) }

// WordsOf returns the number of words that hold n values of type T.
func WordsOf[T any](n int) int {
	var value T
	return (n*int(unsafe.Sizeof(value)) + 7) / 8
}

// Split views the start of a message as a T, and returns the words behind it.
func Split[T any](message []uint64) (*T, []uint64) {
	return (*T)(unsafe.Pointer(&message[0])), message[WordsOf[T](1):]
}

// SliceOf views words as n values of type T.
func SliceOf[T any](words []uint64, n int) []T {
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(words[:WordsOf[T](n)]))), n)
}
