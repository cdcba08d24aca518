package datapath

import (
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// Commands, which every worker reads from one ring, and the messages that each
// worker sends up. Each kind begins with the struct of its name.
const (
	KindInstall Kind = iota + 1 // followed by flow.Terms
	KindRemove
	KindRecycle
	KindAnswer
	KindGreet   // repeats the miss of every parked packet, in place of the unread ones; has no body
	KindExecute // a PacketMessage, for the kernel-port worker
	KindMeter
	KindFence  // does nothing, and has no body
	KindMiss   // followed by the used words of the key
	KindUpcall // a PacketMessage
	KindCapture
	KindSample
)

// ProgramRef is the index of a program's first word in Shared.Programs.
type ProgramRef uint32

// InstallMessage adds or replaces a megaflow.
type InstallMessage struct {
	Origin   uint64
	ID       FlowID
	Serial   uint32 // grows with each install, and is never zero
	Program  ProgramRef
	Terms    uint32
	Replaced FlowID // or zero
}

// InstallWords returns the size of an InstallMessage with its terms.
func InstallWords(terms int) int { return WordsOf[InstallMessage](1) + WordsOf[flow.Term](terms) }

// Match returns the terms behind the message.
func (m *InstallMessage) Match() []flow.Term {
	return SliceOf[flow.Term](m.Words()[WordsOf[InstallMessage](1):], int(m.Terms))
}

// Words views the message and the terms behind it.
func (m *InstallMessage) Words() []uint64 {
	return unsafe.Slice((*uint64)(unsafe.Pointer(m)), InstallWords(int(m.Terms)))
}

// RemoveMessage removes a megaflow.
type RemoveMessage struct{ ID FlowID }

// RecycleMessage says that a block has no megaflows left, and that nobody will ask what they counted.
type RecycleMessage struct{ Block BlockID }

// AnswerMessage releases a parked packet.
type AnswerMessage struct {
	Ticket  Ticket
	ID      FlowID // that counts the packet, or zero
	Program ProgramRef
}

// MeterMessage sets a meter. One with no bands lets everything pass.
type MeterMessage struct {
	Serial    uint64 // grows with each message, so that only the first worker applies it
	ID        MeterID
	PerPacket bool
	NumBands  uint8
	Bands     [MaxMeterBands]MeterBand
}

// MissMessage reports a parked packet.
type MissMessage struct {
	Ticket Ticket
	Length uint32
}

// PacketMessage is followed by the used words of a key, and then a frame.
type PacketMessage struct {
	Cookie             uint64 // of an upcall; or the ProgramRef to execute
	KeyWords, FrameLen uint32
}

// PacketWords returns the size of a PacketMessage with its key and frame.
func PacketWords(key []uint64, frame []byte) int {
	return WordsOf[PacketMessage](1) + len(key) + WordsOf[byte](len(frame))
}

// PutPacket fills a message of PacketWords.
func PutPacket(message []uint64, cookie uint64, key []uint64, frame []byte) {
	header, rest := Split[PacketMessage](message)
	*header = PacketMessage{cookie, uint32(len(key)), uint32(len(frame))}
	copy(AsBytes(rest[copy(rest, key):]), frame)
}

// GetPacket reads what PutPacket wrote. The frame aliases the message.
func GetPacket(message []uint64, key *flow.Key) (cookie uint64, frame []byte) {
	header, rest := Split[PacketMessage](message)
	GetKey(rest[:header.KeyWords], key)
	return header.Cookie, AsBytes(rest[header.KeyWords:])[:header.FrameLen]
}

// GetKey makes a key of its first words.
func GetKey(words []uint64, key *flow.Key) { clear(key.Words()[copy(key.Words()[:], words):]) }
