package datapath

import "github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"

// Rehearsal runs actions as a worker would, on private copies of the connections
// that they touch. It sends nothing, and changes and counts nothing in the
// forwarder. Meters let every packet pass.
type Rehearsal interface {
	// Run returns what becomes of a frame that has the metadata of key, and has
	// been looked up again depth times. A frame that waits for other fragments has no fate.
	Run(key *flow.Key, frame []byte, depth int, actions []Action) ([]Fate, error)
	// Tracking reports whether any Run has asked for a connection, and whether the forwarder had one.
	Tracking() (asked, found bool)
	Close()
}

// Outcome is a kind of Fate.
type Outcome uint8

// The outcomes.
const (
	Sent Outcome = iota
	SentUp
	LookedUpAgain
	Dropped
)

// Fate is what becomes of a packet, or of one copy of it.
type Fate struct {
	Outcome Outcome
	Port    PortID     // if Sent
	Cookie  uint64     // if SentUp
	Reason  DropReason // if Dropped
	Key     *flow.Key  // if SentUp or LookedUpAgain
	Frame   []byte     // unless Dropped
}

// LoanRequest asks for the connections that an IP packet may belong to.
type LoanRequest struct {
	Zone   uint16
	IPv6   bool
	Packet []byte
}
