package vhostuser

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"
)

// lasting lists the requests whose effect lasts, in an order in which a backend can take them.
var lasting = []Request{
	setOwner, setProtocolFeatures, setBackendReqFD, setFeatures, netSetMTU, setMemTable, addMemReg, setLogBase, setLogFD,
	setVringNum, setVringBase, setVringAddr, setVringCall, setVringErr, setVringKick, setVringEnable, setStatus,
}

// Bounds on what a guest can make us keep. Backends refuse more.
const (
	maxRings   = 512
	maxRegions = 512
)

// setup is the fewest messages that bring a new backend to where the guest's messages
// have brought the present one. It owns their files.
type setup struct {
	messages []Message
	// During a post-copy migration, the backend has state that no message restores.
	migrating bool
}

// ring returns the ring that a message is about, or -1.
func (m *Message) ring() int {
	switch {
	case len(m.Payload) < 8:
	case m.Request == setVringKick || m.Request == setVringCall || m.Request == setVringErr:
		return int(binary.NativeEndian.Uint64(m.Payload) & 0xff)
	case m.Request >= setVringNum && m.Request <= getVringBase || m.Request == setVringEnable:
		return int(min(binary.NativeEndian.Uint32(m.Payload), maxRings))
	}
	return -1
}

// region returns the guest's address and the size of the memory that a message adds or removes.
func (m *Message) region() []byte { return m.Payload[min(8, len(m.Payload)):min(24, len(m.Payload))] }

func (s *setup) forget(void func(*Message) bool) {
	s.messages = slices.DeleteFunc(s.messages, func(m Message) bool {
		if !void(&m) {
			return false
		}
		m.close()
		return true
	})
}

// note takes a message of the guest, and its files.
func (s *setup) note(m Message) {
	keep := slices.Contains(lasting, m.Request) && m.ring() < maxRings
	switch m.Request {
	case postcopyAdvise, postcopyEnd:
		s.migrating = m.Request == postcopyAdvise
	case resetOwner:
		s.forget(func(old *Message) bool {
			return slices.Index(lasting, old.Request) >= slices.Index(lasting, setFeatures)
		})
	case getVringBase: // which stops the ring
		s.forget(func(old *Message) bool {
			return old.ring() == m.ring() && slices.Contains([]Request{setVringAddr, setVringCall, setVringKick}, old.Request)
		})
	case setMemTable:
		if keep = len(m.Files) > 0; keep { // one without files only confirms a step of a migration
			s.forget(func(old *Message) bool { return old.Request == setMemTable || old.Request == addMemReg })
		}
	case addMemReg, remMemReg:
		if keep = keep && len(m.Files) > 0 && len(s.messages) < maxRegions+len(lasting)*maxRings; keep || m.Request == remMemReg {
			s.forget(func(old *Message) bool { return old.Request == addMemReg && bytes.Equal(old.region(), m.region()) })
		}
	default:
		s.forget(func(old *Message) bool { return old.Request == m.Request && old.ring() == m.ring() })
	}
	if m.flags = 0; keep {
		s.messages = append(s.messages, m)
	} else {
		m.close()
	}
}

// ordered puts the first pair of rings last, as a backend starts the device once it has those.
func (s *setup) ordered() []Message {
	slices.SortStableFunc(s.messages, func(a, b Message) int {
		return cmp.Or(slices.Index(lasting, a.Request)-slices.Index(lasting, b.Request), b.ring()-a.ring())
	})
	return s.messages
}

func (s *setup) close() { s.forget(func(*Message) bool { return true }) }
